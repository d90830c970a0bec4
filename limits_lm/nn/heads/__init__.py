"""Heads turn a hidden state into a distribution over the next word."""
