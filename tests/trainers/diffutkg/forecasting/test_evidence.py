"""Which events are shown for a candidate, and in which order."""

import numpy as np
import pyarrow as pa
import torch

from data_service.core.layouts import Timeline
from data_service.history.index import History
from trainers.diffutkg.forecasting.answer_files import evidence_as_text
from trainers.diffutkg.forecasting.evidence import (
    evidence_column,
    supporting_events,
)


def test_meetings_in_the_asked_relation_come_first_and_strangers_show_their_own_events():
    facts = np.array([[0, 0, 1, 1], [1, 0, 0, 2], [0, 1, 1, 3], [2, 1, 1, 4], [0, 0, 1, 5]])
    history, now = History(facts, 4, 2, (100.0,)), 5
    subjects = relations = torch.zeros(3, dtype=torch.int64)  # Whom does a visit?
    candidates = torch.tensor([1, 2, 3])
    events = supporting_events(history, subjects, relations, candidates, now, limit=2)
    timeline = Timeline(origin=0, step=1, valid_from=9, test_from=9)
    names = pa.array(["a", "b", "c", "d"]), pa.array(["visits", "warns"])
    column = evidence_column(events, candidates, now, timeline, *names)
    assert evidence_as_text(pa.chunked_array([column])).to_pylist() == [
        "1 | a | visits | b; 3 | a | warns | b",
        "4 | c | warns | b",
        "",
    ]


def test_an_event_of_an_actor_with_itself_is_listed_once():
    history = History(np.array([[0, 0, 0, 1], [0, 1, 0, 2]]), 1, 2, (100.0,))
    actor = torch.zeros(2, dtype=torch.int64)
    events = supporting_events(history, actor, torch.tensor([0, 3]), actor, now=3, limit=4)
    assert events.present.sum(1).tolist() == [2, 2]
    assert (events.relations[:, :2] // 2).tolist() == [[0, 1], [1, 0]]  # The asked one is first.
