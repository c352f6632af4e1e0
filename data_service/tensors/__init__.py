"""Tensor operations on lists of varying length: selecting, padding and sorting."""
