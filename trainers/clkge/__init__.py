"""CLKGE: embeddings that follow a growing knowledge graph without being trained again."""

from typing import TYPE_CHECKING, Any

from trainers.clkge.api import (
    about,
    evaluate,
    export,
    load,
    neighbours,
    predict,
    predict_file,
    train,
    update,
    vectors,
)

if TYPE_CHECKING:
    from trainers.clkge.model.scorers import Scorer

__all__ = [
    "Scorer",
    "about",
    "evaluate",
    "export",
    "load",
    "neighbours",
    "predict",
    "predict_file",
    "train",
    "update",
    "vectors",
]


def __getattr__(name: str) -> Any:
    """`Scorer` is imported on first use, because torch would slow down `--help`."""
    if name != "Scorer":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from trainers.clkge.model.scorers import Scorer

    return Scorer
