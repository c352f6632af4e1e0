"""Answering questions by name from a saved model."""
