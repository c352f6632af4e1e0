"""CLKGE: embeddings that follow a growing knowledge graph without being trained again."""

from trainers.clkge.api import evaluate, export, load, predict, train, update

__all__ = ["evaluate", "export", "load", "predict", "train", "update"]
