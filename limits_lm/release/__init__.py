"""Bundles, model cards, reports and Google's checkpoint."""
