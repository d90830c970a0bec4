"""The measurements behind the docs. `tables` and `speed` record them, and `render` puts them in the pages."""
