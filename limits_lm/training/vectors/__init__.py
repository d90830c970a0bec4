"""Word vectors that are learned on their own, without a language model."""
