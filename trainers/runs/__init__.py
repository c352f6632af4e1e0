"""The run folder, and the models and checkpoints in it."""

from cluster.storage.verifying import verify
from trainers.runs.cleaning import clean

__all__ = ["clean", "verify"]
