"""DiffuTKG: forecasting who will do what to whom, by denoising the answer given the history."""

from trainers.diffutkg.api import evaluate, train

__all__ = ["evaluate", "train"]
