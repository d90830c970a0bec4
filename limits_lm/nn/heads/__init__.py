"""Heads turn a hidden state into a distribution over the next word. Importing a kind's module registers it."""

from limits_lm.nn.heads import (
    absent,
    adaptive,
    adaptive_sampling,
    hierarchical,
    infrequent,
    objectives,
    softmax,
    speller,
    target_sampling,
    vectors,
)

__all__ = [
    "absent",
    "adaptive",
    "adaptive_sampling",
    "hierarchical",
    "infrequent",
    "objectives",
    "softmax",
    "speller",
    "target_sampling",
    "vectors",
]
