"""One scorer interface, and everything that is done with a trained model above it."""
