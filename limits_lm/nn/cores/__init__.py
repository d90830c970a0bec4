"""Cores turn a sequence of word vectors into hidden states. Importing a kind's module registers it."""

from limits_lm.nn.cores import gru, lstm, rnn, transformer, window

__all__ = ["gru", "lstm", "rnn", "transformer", "window"]
