"""Scoring queries with fixed weights: evaluation, calibration and the baseline."""
