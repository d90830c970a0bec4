"""Heads turn a hidden state into a distribution over the next word. Importing a kind's module registers it."""

from limits_lm.nn.heads import absent, adaptive, hierarchical, objectives, softmax, speller, vectors

__all__ = ["absent", "adaptive", "hierarchical", "objectives", "softmax", "speller", "vectors"]
