"""The run folder, and the models and checkpoints in it."""

from cluster.storage.verifying import verify
from trainers.runs.cleaning import clean
from trainers.runs.overview import compare, list_runs

__all__ = ["clean", "compare", "list_runs", "verify"]
