"""Text: reading, tokenising, vocabularies, spellings, prepared corpora and batches. Never imports JAX."""
