"""The past events that speak for a candidate, and the column of answers that shows them."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from data_service.core.layouts import Timeline
from data_service.history.index import Events, History, Window
from data_service.tensors.ragged import keys_with_prefix, segment_sum
from trainers.diffutkg.features.paths import FAINT
from trainers.diffutkg.features.propagation import LONG
from trainers.diffutkg.features.shortlist import SAME_RELATION
from trainers.diffutkg.forecasting.questions import step_label

EVENTS_CONSIDERED = 64  # The evidence is chosen from so many of a candidate's latest events.
CANDIDATES_AT_ONCE = 2**11  # Each is expanded into all its partners, which bounds the memory.
NO_PATH = -1


class Evidence(NamedTuple):
    """A flat list of events, with directed relations. All are [events]."""

    answers: Tensor
    """The position of the candidate that each speaks for."""
    subjects: Tensor
    relations: Tensor
    objects: Tensor
    times: Tensor
    via: Tensor
    """The actor in the middle of the event's path, or NO_PATH."""

    @classmethod
    def joined(cls, parts: list["Evidence"]) -> "Evidence":
        """In order of their answers. Those of one answer keep their order."""
        columns = [torch.cat(column) for column in zip(*parts, strict=True)]
        order = columns[0].argsort(stable=True)
        return cls._make(column[order] for column in columns)


def find_evidence(
    history: History,
    subjects: Tensor,
    relations: Tensor,
    candidates: Tensor,
    now: int,
    limit: int,
    path_events: int = 0,
) -> Evidence:
    """Return up to `limit` events or paths for each candidate, the strongest first.

    They are its meetings with the subject, which the prior reads directly. For a model with
    `path_events`, two-hop paths from the subject take the places that are left. A candidate with
    neither gets its meetings with others, which make it a likely object for anyone.
    """
    with_subject = history.meetings(candidates, subjects, now, EVENTS_CONSIDERED)
    parts = [_strongest(with_subject, history.half_lives, relations, candidates, now, limit)]
    found = parts[0].answers.bincount(minlength=len(candidates))
    if path_events:
        # A way from an actor back to itself would show one meeting twice.
        room = (limit - found).masked_fill(candidates == subjects, 0)
        if room.any():
            parts.append(_Paths(history, now, path_events).strongest(subjects, candidates, room))
            found += parts[-1].answers.bincount(minlength=len(candidates))
    own = history.window(candidates, now, EVENTS_CONSIDERED)
    own = own._replace(present=own.present & (found == 0)[:, None])
    parts.append(_strongest(own, history.half_lives, relations, candidates, now, limit))
    return Evidence.joined(parts)


def _strongest(
    window: Window, half_lives: Tensor, relations: Tensor, candidates: Tensor, now: int, limit: int
) -> Evidence:
    """Choose from each candidate's window: recent events, and those in the asked relation."""
    # The candidate is the subject of these events, so the relation that was asked is inverted.
    asked = (relations ^ 1)[:, None]
    is_same_relation = window.relations == asked
    # An actor's event with itself is in its window once in each direction.
    is_repeat = (window.objects == candidates[:, None]) & (window.relations % 2 != asked % 2)
    present = window.present & ~is_repeat
    recency = torch.exp2(-window.gaps[..., None] / half_lives).sum(2)
    strength = torch.where(present, (1 + SAME_RELATION * is_same_relation) * recency, -1)
    strongest = strength.argsort(dim=1, descending=True, stable=True)[:, :limit]
    answers, ranks = present.gather(1, strongest).nonzero().T
    at = answers, strongest[answers, ranks]
    events = candidates[answers], window.relations[at], window.objects[at], now - window.gaps[at]
    return Evidence(answers, *events, torch.full_like(answers, NO_PATH))


class _Paths:
    """Two-hop paths, weighted as the model's "partners of partners" in features/paths.py are.

    It reads only the subjects' own pairs and the graph's latest events. Those are all that the
    index of a later shard is sure to hold.
    """

    def __init__(self, history: History, now: int, path_events: int) -> None:
        self._history, self._now, entities = history, now, history.entity_count
        recent = history.latest(now, path_events)
        # An edge leads from an event's subject to its object, and edges are sorted by the latter.
        self._keys, edges = (recent.objects * entities + recent.subjects).unique(
            return_inverse=True
        )
        weights = torch.exp2((recent.times - now) / history.half_lives[LONG])
        ties = segment_sum(edges, weights, len(self._keys)).sqrt()
        totals = segment_sum(self._keys // entities, ties, entities) + FAINT
        lasts = torch.zeros_like(self._keys).scatter_reduce(
            0, edges, torch.arange(len(edges)), "amax"
        )
        self._last_events = Events._make(column[lasts] for column in recent)  # [edges]
        self._chances = ties / totals[self._last_events.subjects]

    def strongest(self, subjects: Tensor, candidates: Tensor, room: Tensor) -> Evidence:
        """Return up to `room` paths for each candidate, each as the last events of both hops."""
        history, now = self._history, self._now
        distinct, rows = subjects.unique(return_inverse=True)
        partners = history.partners(distinct, now)
        ties = torch.zeros(len(distinct), history.entity_count)  # No larger than their scores.
        ties[partners.query, partners.entity] = partners.counts.decayed[:, LONG].sqrt()
        ties.scatter_(1, distinct[:, None], 0)

        chosen = []
        for some in room.nonzero()[:, 0].split(CANDIDATES_AT_ONCE):
            owners, edges = keys_with_prefix(self._keys, candidates[some], history.entity_count)
            answers, via = some[owners], self._last_events.subjects[edges]
            strength = ties[rows[answers], via] * self._chances[edges]
            paths = ((strength > 0) & (via != candidates[answers])).nonzero()[:, 0]
            paths = paths[strength[paths].argsort(descending=True, stable=True)]
            answers, order = answers[paths].sort(stable=True)
            ranks = torch.arange(len(answers)) - torch.searchsorted(answers, answers)
            chosen.append(torch.stack([answers, edges[paths[order]]])[:, ranks < room[answers]])
        answers, edges = torch.cat(chosen, dim=1)

        second = Events._make(column[edges] for column in self._last_events)
        starts, via = subjects[answers], second.subjects
        last = history.meetings(starts, via, now, 1)
        first = Events(starts, last.relations[:, 0], via, now - last.gaps[:, 0])
        hops = zip((answers, *first, via), (answers, *second, via), strict=True)
        return Evidence._make(torch.stack(both, dim=1).flatten() for both in hops)


def evidence_column(
    evidence: Evidence,
    candidates: int,
    timeline: Timeline,
    entity_names: pa.Array,
    relation_names: pa.Array,
    has_paths: bool = False,
) -> pa.ListArray:
    """Make a list of named events for each candidate. Only with `has_paths` do they have `via`."""
    # An event under an inverse relation is shown the way round that it happened.
    is_inverse = evidence.relations % 2 == 1
    subjects = torch.where(is_inverse, evidence.objects, evidence.subjects)
    objects = torch.where(is_inverse, evidence.subjects, evidence.objects)

    steps, step_positions = np.unique(evidence.times.numpy(), return_inverse=True)
    label_type = pa.scalar(step_label(0, timeline)).type  # An empty list would not imply one.
    labels = pa.array([step_label(step, timeline) for step in steps], label_type)
    fields = {
        "time": labels.take(step_positions),
        "subject": entity_names.take(subjects.numpy()),
        "relation": relation_names.take((evidence.relations // 2).numpy()),
        "object": entity_names.take(objects.numpy()),
    }
    if has_paths:
        via = evidence.via.numpy()
        fields["via"] = entity_names.take(pa.array(via, mask=via == NO_PATH))
    offsets = np.append(0, evidence.answers.bincount(minlength=candidates).cumsum(0))
    named_events = pa.StructArray.from_arrays(list(fields.values()), list(fields))
    return pa.ListArray.from_arrays(offsets.astype(np.int32), named_events)
