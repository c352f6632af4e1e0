"""Whole runs on the small graph, with a real DeepSpeed engine and without Ray."""

import numpy as np

from tests.support import (
    fit_here,
    store_of,
)
from tests.trainers.clkge import graph_of, snapshots
from trainers.clkge.training.learner import CLKGELearner

GRAPH = graph_of(snapshots())


def fit(settings, folder, graph=GRAPH, stop_at=None):
    return fit_here(CLKGELearner, settings, store_of(graph, folder / "data"), folder, stop_at)


def as_complex(row):
    return np.array(row[0::2]) + 1j * np.array(row[1::2])
