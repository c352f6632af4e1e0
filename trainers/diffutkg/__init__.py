"""DiffuTKG: forecasting who will do what to whom, by denoising the answer given the history."""

from trainers.diffutkg.api import (
    about,
    evaluate,
    export,
    forecast,
    forecast_file,
    load,
    rollback,
    train,
    update,
)

__all__ = [
    "about",
    "evaluate",
    "export",
    "forecast",
    "forecast_file",
    "load",
    "rollback",
    "train",
    "update",
]
