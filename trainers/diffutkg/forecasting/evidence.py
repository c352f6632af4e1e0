"""The past events that speak for a candidate, and the column of answers that shows them."""

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from data_service.core.layouts import Timeline
from data_service.history.index import History, Window
from trainers.diffutkg.features.shortlist import SAME_RELATION
from trainers.diffutkg.forecasting.questions import step_label

EVENTS_CONSIDERED = 64  # The evidence is chosen from so many of a candidate's latest events.


def supporting_events(
    history: History, subjects: Tensor, relations: Tensor, candidates: Tensor, now: int, limit: int
) -> Window:
    """Return each candidate's strongest events, as a [candidates, limit] window of its own.

    They are its meetings with the subject, which the prior reads directly. If it has had none,
    they are its meetings with others, which make it a likely object of the relation for anyone.
    """
    with_subject = history.meetings(candidates, subjects, now, EVENTS_CONSIDERED)
    with_anyone = history.window(candidates, now, EVENTS_CONSIDERED)
    has_met = with_subject.present[:, :1]
    window = Window._make(
        torch.where(has_met, preferred, fallback)
        for preferred, fallback in zip(with_subject, with_anyone, strict=True)
    )
    # The candidate is the subject of these events, so the relation that was asked is inverted.
    asked = (relations ^ 1)[:, None]
    is_same_relation = window.relations == asked
    # An actor's event with itself is in its window once in each direction.
    is_repeat = (window.objects == candidates[:, None]) & (window.relations % 2 != asked % 2)
    window = window._replace(present=window.present & ~is_repeat)
    recency = torch.exp2(-window.gaps[..., None] / history.half_lives).sum(2)
    strength = torch.where(window.present, (1 + SAME_RELATION * is_same_relation) * recency, -1)
    strongest = strength.argsort(dim=1, descending=True, stable=True)[:, :limit]
    return Window._make(column.gather(1, strongest) for column in window)


def evidence_column(
    events: Window,
    candidates: Tensor,
    now: int,
    timeline: Timeline,
    entity_names: pa.Array,
    relation_names: pa.Array,
) -> pa.ListArray:
    """Turn `supporting_events` into a list of named events for each candidate."""
    present = events.present
    candidate_ids = candidates[:, None].expand_as(present)[present]
    partners = events.objects[present]
    relations = events.relations[present]
    # An event under an inverse relation is shown the way round that it happened.
    is_inverse = relations % 2 == 1
    subjects = torch.where(is_inverse, partners, candidate_ids)
    objects = torch.where(is_inverse, candidate_ids, partners)

    steps, step_positions = np.unique(now - events.gaps[present].numpy(), return_inverse=True)
    label_type = pa.scalar(step_label(now, timeline)).type  # An empty list would not imply one.
    labels = pa.array([step_label(step, timeline) for step in steps], label_type)
    named_events = pa.StructArray.from_arrays(
        [
            labels.take(step_positions),
            entity_names.take(subjects.numpy()),
            relation_names.take((relations // 2).numpy()),
            entity_names.take(objects.numpy()),
        ],
        names=["time", "subject", "relation", "object"],
    )
    offsets = np.append(0, present.sum(1).cumsum(0)).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, named_events)
