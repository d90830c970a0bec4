"""Encoders turn words into vectors. Importing a kind's module registers it."""

from limits_lm.nn.encoders import char_cnn, combined, table

__all__ = ["char_cnn", "combined", "table"]
