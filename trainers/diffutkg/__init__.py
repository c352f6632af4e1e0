"""DiffuTKG: forecasting who will do what to whom, by denoising the answer given the history."""

from trainers.diffutkg.api import (
    evaluate,
    export,
    forecast,
    forecast_file,
    load,
    outlook,
    outlook_file,
    rollback,
    train,
    update,
)
from trainers.diffutkg.following import follow
from trainers.diffutkg.forecasting.answer_files import about

__all__ = [
    "about",
    "evaluate",
    "export",
    "follow",
    "forecast",
    "forecast_file",
    "load",
    "outlook",
    "outlook_file",
    "rollback",
    "train",
    "update",
]
