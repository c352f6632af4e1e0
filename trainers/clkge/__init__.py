"""CLKGE: embeddings that follow a growing knowledge graph without being trained again."""

from typing import TYPE_CHECKING, Any

from trainers.clkge.api import evaluate, export, load, predict, train, update

if TYPE_CHECKING:
    from trainers.clkge.model.scorers import Scorer

__all__ = ["Scorer", "evaluate", "export", "load", "predict", "train", "update"]


def __getattr__(name: str) -> Any:
    """`Scorer` is imported on first use, because torch would slow down `--help`."""
    if name != "Scorer":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from trainers.clkge.model.scorers import Scorer

    return Scorer
