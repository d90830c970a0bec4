"""Heads turn a hidden state into a distribution over the next word. Importing a kind's module registers it."""

from limits_lm.nn.heads import adaptive, hierarchical, objectives, softmax, speller, vectors

__all__ = ["adaptive", "hierarchical", "objectives", "softmax", "speller", "vectors"]
