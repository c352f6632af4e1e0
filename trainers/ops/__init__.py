"""Losses and tensor operations that both learners use."""
