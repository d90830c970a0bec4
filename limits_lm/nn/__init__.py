"""The neural model: an encoder, a core and a head, any of which fits any other."""
