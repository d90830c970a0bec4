"""Back-off n-gram models: counting, smoothing, look-up and ARPA files. Never imports JAX."""
