"""Tuning either learner with Ray Tune. Every trial is an ordinary run."""

from trainers.sweep.api import tune

__all__ = ["tune"]
