"""A saved model's outlook, which answers by name: will it happen, how often, and is it rising?"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from cluster.common.errors import InputError, TidegraphError
from cluster.storage.errors import BadPlaceError
from cluster.training.ranks import Tensors
from data_service.core.facts import OBJECT, RELATION, SUBJECT, TIME, Facts
from data_service.readers.queries import EMPTY
from trainers.diffutkg.forecasting.new_events import NewEvents
from trainers.diffutkg.forecasting.outlook_questions import Question, Relations
from trainers.diffutkg.forecasting.questions import step_label
from trainers.diffutkg.metrics import OutlookMetrics
from trainers.diffutkg.outlooks.coverage import gaps_in
from trainers.diffutkg.outlooks.features import FeatureBuilder
from trainers.diffutkg.outlooks.neighbourhood import Lexicon
from trainers.diffutkg.outlooks.network import OutlookNetwork, windows_of
from trainers.diffutkg.outlooks.past import Cells, Chronicle, Grouping, Past
from trainers.diffutkg.outlooks.record import OutlookRecord
from trainers.diffutkg.outlooks.reports import COUNT, SourceReports, read_repeats
from trainers.diffutkg.outlooks.tallies import Tally
from trainers.diffutkg.verdict import outlook_doubts
from trainers.runs.saved_model import SavedModel

BUSIEST_CANDIDATES = 2048  # Beside an actor's partners, so many strangers are ranked for it.
TALLIES_KEPT = 8
WELL_COVERED = 0.95


class _Origin:
    """One past, with the tallies that were last asked for."""

    def __init__(self, builder: FeatureBuilder) -> None:
        self.builder, self.past = builder, builder.past
        self.tally = lru_cache(TALLIES_KEPT)(
            lambda chosen: builder.tally(Grouping.of(chosen, builder.past.relations))
        )

    @cached_property
    def singles(self) -> Tally:
        return self.builder.tally(Grouping.singles(self.past.relations))


class Outlook:
    """It keeps the past of the last origin, so that further questions about it are quick."""

    def __init__(
        self, saved: SavedModel, record: OutlookRecord, events: NewEvents, last_shard: Facts | None
    ) -> None:
        self.record, self._folder, self._graph = record, saved.folder, events.graph
        self.weights: Tensors = saved.companion_weights()
        graph, source = events.graph, events.source
        self._reports = SourceReports.of(source, graph.entities, graph.relations)
        gaps = gaps_in(source, graph.timeline) if source else record.gaps
        self._chronicle = Chronicle(graph, gaps, self._repeats, record.window, last_shard)
        scores = record.metrics.get("outlook")
        self._doubts = outlook_doubts(
            OutlookMetrics.parse(scores, saved.folder) if scores else None
        )
        self._last_origin: _Origin | None = None

    def ranked(
        self, question: Question, window: int, top: int, rising: bool, no_self: bool, evidence: int
    ) -> pa.Table:
        """The rows of one question. A pair's total comes before its relations."""
        origin = self._at(question.origin)
        tally, label = origin.tally(question.relations.ids), question.relations.label
        cells = _candidates(origin.builder, tally, question, no_self)
        cells = self._best(origin, tally, cells, window, top, rising)
        rows = _sorted(
            self._rows(origin, tally, cells, [label] * len(cells), window, evidence), rising
        )
        if EMPTY in (question.subject, question.object) or question.relations.ids:
            return rows
        groups = np.arange(origin.past.relations)
        cells = Cells(*np.broadcast_arrays(question.subject, groups, question.object))
        cells = self._best(origin, origin.singles, cells, window, top, rising)
        labels = [self._graph.relations[group] for group in cells.groups]
        by_relation = self._rows(origin, origin.singles, cells, labels, window, evidence)
        return pa.concat_tables([rows, _sorted(by_relation, rising)])

    def first_rows(
        self,
        questions: dict[int, Question],
        step: int,
        window: int,
        no_self: bool | None,
        evidence: int,
    ) -> pa.Table:
        """The first row of each numbered question about the origin `step`, under `query`."""
        alike: dict[Relations, list[int]] = defaultdict(list)
        for number, question in questions.items():
            alike[question.relations].append(number)
        origin, tables = self._at(step), []
        for relations, numbers in alike.items():
            tally = origin.tally(relations.ids)
            ends = {
                question: self._first_ends(origin, tally, question, window, no_self)
                for question in {questions[number] for number in numbers}
            }
            subjects, objects = np.array([ends[questions[number]] for number in numbers]).T
            cells, labels = Cells(subjects, 0 * subjects, objects), [relations.label] * len(numbers)
            rows = self._rows(origin, tally, cells, labels, window, evidence)
            tables.append(rows.add_column(0, "query", [numbers]))
        return pa.concat_tables(tables).sort_by("query")

    def warnings(self, step: int, window: int) -> list[str]:
        """The reasons to distrust the window that starts at `step`, beyond those of a forecast."""
        shares, scale = self._chronicle.known_before(step)[1], self._chronicle.scale
        lead, longest = step - self._chronicle.end_before(step), int(windows_of(scale)[-1])
        warnings = []
        if (covered := shares[-longest:].mean()) < WELL_COVERED:
            warnings.append(
                f"The files cover {covered:.0%} of the last {min(longest, len(shares)):,} steps. "
                "The rest counts as unknown, not as quiet."
            )
        if lead + window > longest:
            warnings.append(
                f"The window ends {lead + window:,} steps after the last known one. The outlook "
                f"was trained on up to {longest:,}, and its intervals may be too narrow."
            )
        return warnings + self._doubts

    def past(self, step: int) -> Past:
        return self._at(step).past

    def has_appeared(self, entity: int, step: int) -> bool:
        return bool(self._at(step).builder.around.activity[entity])

    @cached_property
    def _network(self) -> OutlookNetwork:
        return OutlookNetwork.of(self.weights)

    @cached_property
    def _lexicon(self) -> Lexicon:
        return Lexicon.of(self._graph.entities, self.weights["common_relations"].numpy())

    def _at(self, step: int) -> _Origin:
        origin = self._last_origin
        if origin is None or origin.past.origin != step:
            self._last_origin = origin = None  # Or two pasts would be in memory at once.
            builder = FeatureBuilder(self._chronicle.past(step), self._lexicon)
            self._last_origin = origin = _Origin(builder)
        return origin

    def _repeats(self, first: int, last: int) -> Facts:
        if self._reports:
            try:
                return self._reports.repeats(first, last)
            except BadPlaceError:  # An outage is raised, or wrong counts would outlast it.
                self._reports = None  # The store has gone since the model was loaded.
        return read_repeats(self._folder, self.record.repeats, first, last)

    def _first_ends(
        self, origin: _Origin, tally: Tally, question: Question, window: int, no_self: bool | None
    ) -> tuple[int, int]:
        if EMPTY not in (question.subject, question.object):
            return question.subject, question.object
        cells = _candidates(origin.builder, tally, question, hides_self(question, no_self))
        if not len(best := self._best(origin, tally, cells, window, 1, rising=False)):
            label = question.relations.label or "any relation"
            raise InputError(f"No pair can be ranked for {label}: name its subject and object.")
        return int(best.subjects[0]), int(best.objects[0])

    def _best(
        self, origin: _Origin, tally: Tally, cells: Cells, window: int, top: int, rising: bool
    ) -> Cells:
        if len(cells) <= top:
            return cells
        stated = self._network.predict(origin.builder, tally, cells, np.ones(window))
        expected = stated.mean.numpy()
        usual = window * tally.usual_rates[tally.rows(cells)]
        key = _rise(expected, usual) if rising else stated.probability().numpy()
        return cells[np.lexsort((-expected, -key))[:top]]

    def _rows(
        self,
        origin: _Origin,
        tally: Tally,
        cells: Cells,
        labels: Sequence[str | None],
        window: int,
        evidence: int,
    ) -> pa.Table:
        figures = self._figures(origin, tally, cells, window)
        if not tally.grouping.is_any:  # Some of a pair's relations are never likelier than all.
            of_pairs = self._figures(origin, origin.builder.pairs, cells.pairs(), window)
            figures = np.minimum(figures, of_pairs)
        probability, expected, low, high = figures
        usual = window * tally.usual_rates[tally.rows(cells)]
        names, timeline, step = self._graph.entities, self._graph.timeline, origin.past.origin
        columns = {
            "subject": pa.array([names[subject] for subject in cells.subjects], "str"),
            "relation": pa.array(labels, "str"),
            "object": pa.array([names[target] for target in cells.objects], "str"),
            "from": pa.repeat(step_label(step, timeline), len(cells)),
            "until": pa.repeat(step_label(step + window - 1, timeline), len(cells)),
            "probability": probability,
            "expected": expected,
            "low": low.astype(np.int64),
            "high": high.astype(np.int64),
            "usual": usual,
            "rise": _rise(expected, usual),
        }
        if evidence:
            columns["evidence"] = self._evidence(origin, tally, cells, evidence)
        return pa.table(columns)

    def _figures(self, origin: _Origin, tally: Tally, cells: Cells, window: int) -> np.ndarray:
        """[4, cells]: the probability, the expected count, and both ends of the interval."""
        stated = self._network.predict(origin.builder, tally, cells, np.ones(window))
        return torch.stack([stated.probability(), stated.mean, *stated.interval().T]).numpy()

    def _evidence(self, origin: _Origin, tally: Tally, cells: Cells, most: int) -> pa.ListArray:
        """Each cell's last events or, if it has none, its pair's, or else its mirror pair's."""
        pairs, is_lacking, found = origin.builder.pairs, np.ones(len(cells), bool), []
        for source, asked in (
            (tally, cells),
            (pairs, cells.pairs()),
            (pairs, cells.pairs().mirrored()),
        ):
            rows, events = source.events_of(asked[is_lacking], most)
            rows = np.flatnonzero(is_lacking)[rows]
            found.append((rows[::-1], events[::-1]))
            is_lacking[rows] = False
        rows, events = map(np.concatenate, zip(*found, strict=True))
        events = events[rows.argsort(kind="stable")].astype(np.int64)

        graph, timeline = self._graph, self._graph.timeline
        steps, positions = np.unique(events[:, TIME] + origin.past.first, return_inverse=True)
        label_type = pa.scalar(step_label(0, timeline)).type
        times = pa.array([step_label(step, timeline) for step in steps], label_type)
        events[:, TIME] = timeline.time_of(steps)[positions]
        fields = {
            "time": times.take(positions),
            "subject": pa.array([graph.entities[one] for one in events[:, SUBJECT]], "str"),
            "relation": pa.array([graph.relations[one] for one in events[:, RELATION]], "str"),
            "object": pa.array([graph.entities[one] for one in events[:, OBJECT]], "str"),
            "count": pa.array(events[:, COUNT]),
            "links": pa.array(self._links(events[:, :COUNT]), pa.list_(pa.string())),
        }
        offsets = np.append(0, np.bincount(rows, minlength=len(cells)).cumsum()).astype(np.int32)
        named = pa.StructArray.from_arrays(list(fields.values()), list(fields))
        return pa.ListArray.from_arrays(offsets, named)

    def _links(self, events: Facts) -> list[Any]:
        if reports := self._reports:
            try:
                return reports.links(events)
            except TidegraphError:
                pass  # The store has gone since the model was loaded, and its links with it.
        return [[]] * len(events)


def hides_self(question: Question, no_self: bool | None) -> bool:
    """By default, only the watch list leaves out what an actor does to itself."""
    return question.subject == question.object == EMPTY if no_self is None else no_self


def _candidates(builder: FeatureBuilder, tally: Tally, question: Question, no_self: bool) -> Cells:
    subject, target, met = question.subject, question.object, builder.pairs.cells
    if EMPTY not in (subject, target):
        return Cells(np.array([subject]), np.array([0]), np.array([target]))
    cells = tally.cells
    if (actor := max(subject, target)) != EMPTY:
        partners = met.objects[met.subjects == actor], met.subjects[met.objects == actor]
        others = np.unique(np.concatenate([*partners, builder.around.busiest[:BUSIEST_CANDIDATES]]))
        cells = Cells(np.full_like(others, actor), np.zeros_like(others), others)
        cells = cells if target == EMPTY else cells.mirrored()
    return cells[cells.subjects != cells.objects] if no_self else cells


def _rise(expected: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """The change, in units of a count's noise, so that the busiest pairs do not always lead."""
    return (expected - usual) / np.sqrt(usual + 1)


def _sorted(rows: pa.Table, rising: bool) -> pa.Table:
    key = "rise" if rising else "probability"
    return rows.sort_by([(key, "descending"), ("expected", "descending")])
