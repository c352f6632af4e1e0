"""Asking a published model by name: predictions, neighbours and vectors."""
