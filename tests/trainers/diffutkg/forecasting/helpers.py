"""A small store of dated events, and updates of a run that follows it."""

import numpy as np

from cluster.storage.folder import Folder
from data_service import ingest
from tests.data_service.feeds import write
from tests.support import (
    Run,
    fit_plan,
)
from trainers.diffutkg.updates import update_run

NAMES = [f"{kind}_({land})" for kind in ("Police", "Court") for land in ("Benin", "Togo", "Chad")]
NAMES += ["=cmd|<b>", "NA"]
HEADER = ["subject", "relation", "object", "time"]
ASK = {"subject": "police (benin)", "relation": "VISITS"}


def events(days, names=NAMES, hour="23:59:59"):
    """Eight events a day. Most have the name after their subject's as their object."""
    rows = []
    for day in days:
        generator = np.random.default_rng(day)
        for subject in generator.integers(len(names), size=8):
            target = (subject + (1 if generator.random() < 0.7 else generator.integers(5))) % len(
                names
            )
            relation = ("visits", "warns")[generator.integers(2)]
            rows.append([names[subject], relation, names[target], f"2025-01-{day:02d} {hour}"])
    return rows


def add(store, rows):
    return ingest(
        write(store.parent / f"{len(list(store.parent.iterdir()))}.tsv", [HEADER, *rows]), store
    )


def update(run, stop_at=None, data=None, **changes):
    changes = {f"update.{key}": value for key, value in changes.items()}
    return update_run(Run(Folder.at(run)), data, changes, lambda plan: fit_plan(plan, stop_at))
