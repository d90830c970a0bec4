"""Training: the step, row-sparse updates, devices and hosts, and the loop."""
