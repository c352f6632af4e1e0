"""A saved model that answers by name, in this process and on the CPU."""

import json
import time
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from cluster.common.errors import InputError
from cluster.common.shell import say
from cluster.training.ranks import Ranks
from data_service.core.facts import Facts, in_order
from data_service.history.shards import EventShards, assemble
from data_service.readers.vocabulary import Vocabulary
from trainers.diffutkg.forecasting.caveats import EventSteps
from trainers.diffutkg.forecasting.evidence import evidence_column, supporting_events
from trainers.diffutkg.forecasting.new_events import NewEvents
from trainers.diffutkg.forecasting.questions import (
    EncodedQueries,
    QueryTable,
    parse_step,
    step_label,
)
from trainers.diffutkg.metrics import ForecastResult
from trainers.diffutkg.model.network import DiffuTKG
from trainers.diffutkg.scoring.builder import ModelBuilder, needs_of
from trainers.diffutkg.scoring.calibration import Calibration
from trainers.diffutkg.scoring.predictor import Predictor
from trainers.diffutkg.settings import DiffuTKGSettings
from trainers.diffutkg.training.learner import DiffuTKGLearner
from trainers.runs.saved_model import SavedModel

# The prior's propagated weights then stay under 32 MB. glibc maps larger tensors anew each time.
SCORES_AT_ONCE = 2**20
FEW_SUBJECTS = 16


class _Indexed(NamedTuple):
    """A predictor, with what its index is good for."""

    shard: int
    subjects: np.ndarray | None
    """None for all."""
    predictor: Predictor

    def covers(self, shard: int, subjects: np.ndarray) -> bool:
        has_subjects = self.subjects is None or bool(np.isin(subjects, self.subjects).all())
        return shard == self.shard and has_subjects


class Forecaster:
    """One version of a model, with the events that it forecasts from. `diffutkg.load` makes one."""

    def __init__(self, saved: SavedModel, events: NewEvents) -> None:
        self.saved = saved
        self.graph = events.graph
        self.timeline = self.graph.timeline
        self.entities = Vocabulary(self.graph.entities, "entity", joined=events.joined)
        self.relations = Vocabulary(self.graph.relations, "relation")
        self._settings = DiffuTKGSettings.of(saved.manifest.settings)
        self._store_warning = events.warning
        self.weights = saved.weights()
        self._steps = EventSteps(self.graph.times().times, self.timeline)
        self.next_step = self._steps.last + 1
        self._shards = EventShards(saved.store, needs_of(self._settings), self.graph.withdrawn)
        self._indexed: _Indexed | None = None
        # These are read now, because `clean` may delete this version's files while it is in use.
        self._untrained = saved.store.untrained_entities
        self._last_shard: Facts | None = self._shards.events(len(self._shards) - 1)

    def forecast(
        self,
        *,
        relation: str,
        subject: str | None = None,
        object: str | None = None,
        at: Any = None,
        top: int = 10,
        coverage: float | None = None,
        evidence: int = 3,
    ) -> pa.Table:
        """Return the answers to (subject, relation, ?) or (?, relation, object), best first.

        Columns: `rank`, `entity`, `probability`, `chance_new` and `evidence`. With `coverage`, the
        rows are the prediction set. `about(table)` gives the dates and warnings.
        """
        asks_subject = subject is None
        entity = object if asks_subject else subject
        if entity is None or (subject is not None and object is not None):
            raise InputError("Give either the subject or the object. The other one is forecast.")
        entity_id = self.entities.id_of(entity)
        relation_id = self.relations.id_of(relation)
        directed_relation = 2 * relation_id + 1 if asks_subject else 2 * relation_id
        now = self._target_step(at)
        query = EncodedQueries(
            np.array([entity_id]), np.array([directed_relation]), np.array([now])
        )
        table = self.answer(query, top, coverage, evidence)

        entity_name = self.entities.names[entity_id]
        about = {
            "subject": None if asks_subject else entity_name,
            "relation": self.relations.names[relation_id],
            "object": entity_name if asks_subject else None,
            **self._dates_and_warnings(entity_id, now),
            "chance_new": table["chance_new"][0].as_py(),
        }
        answers = table.drop_columns(["query", "time"])
        return answers.replace_schema_metadata({"about": json.dumps(about)})

    def forecast_many(
        self,
        queries: Any,
        *,
        at: Any = None,
        top: int = 10,
        coverage: float | None = None,
        evidence: int = 0,
    ) -> pa.Table:
        """Answer a file or a table of `subject`, `relation`, `object` and perhaps `time`.

        The result has the columns of `forecast`, with `query` (the row, from 0) and `time`.
        Warnings are printed.
        """
        return self.answer(self.read(queries, at), top, coverage, evidence)

    def read(self, queries: Any, at: Any = None) -> EncodedQueries:
        """Encode the queries, and print the warnings for their earliest and their latest step."""
        default_step = self._target_step(at)
        table = QueryTable.of(queries)
        encoded = table.encode(self.entities, self.relations, self.timeline, default_step)
        earliest, latest = int(encoded.steps.min()), int(encoded.steps.max())
        for warning in dict.fromkeys(self._warnings(earliest) + self._warnings(latest)):
            say(f"Warning: {warning}")
        return encoded

    def answer(
        self, queries: EncodedQueries, top: int, coverage: float | None, evidence: int
    ) -> pa.Table:
        """Answer encoded queries. The result is sorted by query, and then by rank."""
        _check_options(top, coverage, evidence)
        earliest = int(queries.steps.min())
        if earliest <= self._steps.first:
            raise InputError(f"No event lies before {self._label(earliest)}.")
        chunk_size = max(1, SCORES_AT_ONCE // len(self.entities.names))
        table = pa.concat_tables(
            self._answer_chunk(queries, rows, top, coverage, evidence)
            for rows in _chunks_by_step(queries.steps, chunk_size)
        )
        return table.take(np.argsort(table["query"], kind="stable"))

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the index and the model: a task builds them quicker than it receives them."""
        state = vars(self) | {
            "calibration": self.calibration,
            "_indexed": None,
            "_last_shard": None,
        }
        return {name: value for name, value in state.items() if name not in ("builder", "model")}

    @cached_property
    def calibration(self) -> Calibration:
        return calibration_of(self.saved)

    @cached_property
    def builder(self) -> ModelBuilder:
        return ModelBuilder(self._settings, self.graph, self._untrained)

    @cached_property
    def model(self) -> DiffuTKG:
        return self.builder.model(self.weights).eval()

    def _predictor(self, now: int, subjects: np.ndarray) -> Predictor:
        """Return a predictor for these subjects at the step `now`, and keep it for the next call.

        A first question about a few subjects reads only their part of the past, which is all that
        a command needs. A model that is asked again about others then reads the whole summary.
        """
        number, indexed = self._shards.number_at(self.timeline.time_of(now)), self._indexed
        if indexed and indexed.covers(number, subjects):
            return indexed.predictor
        chosen: np.ndarray | None = np.unique(subjects)
        if indexed or not number or len(np.unique(subjects)) > FEW_SUBJECTS:
            chosen = None
        self._indexed = indexed = None  # Or two indexes would be in memory at once.
        events = self._last_shard
        if events is None or number < len(self._shards) - 1:
            events = self._shards.events(number)
        if len(self.graph.new):
            events = in_order(np.concatenate([events, self.graph.new]))
        shard = assemble(number, events, list(self._shards.opening_parts(number, chosen)))
        predictor = Predictor(self.model, self.builder.context(shard), always_candidates=0)
        self._indexed = _Indexed(number, chosen, predictor)
        return predictor

    @cached_property
    def _entity_names(self) -> pa.Array:
        return pa.array(self.entities.names, "str")

    @cached_property
    def _relation_names(self) -> pa.Array:
        return pa.array(self.relations.names, "str")

    def _answer_chunk(
        self,
        queries: EncodedQueries,
        rows: np.ndarray,
        top: int,
        coverage: float | None,
        evidence: int,
    ) -> pa.Table:
        """Answer the queries at `rows`, which all ask about one time step."""
        now = int(queries.steps[rows[0]])
        subjects = torch.from_numpy(queries.entities[rows])
        relations = torch.from_numpy(queries.relations[rows])
        predictor = self._predictor(now, queries.entities)
        prediction = predictor(subjects, relations, now)
        probabilities = self.calibration.probabilities(prediction.scores)
        chance_new = self.calibration.chance_of_new(prediction.seen_logits)

        cutoffs = self._cutoffs(probabilities, coverage)
        width = int((probabilities >= cutoffs).count_nonzero(1).max()) if coverage else top
        best_probabilities, best_entities = probabilities.topk(min(width, probabilities.shape[1]))
        query, rank = (best_probabilities >= cutoffs).nonzero().T  # One entry for each answer.
        answers = best_entities[query, rank]
        columns = {
            "query": rows[query.numpy()],
            "rank": rank.numpy() + 1,
            "entity": self._entity_names.take(answers.numpy()),
            "probability": best_probabilities[query, rank].double().numpy(),
            "time": pa.repeat(self._label(now), len(query)),
            "chance_new": chance_new[query].double().numpy(),
        }
        if evidence:
            events = supporting_events(
                predictor.history, subjects[query], relations[query], answers, now, evidence
            )
            columns["evidence"] = evidence_column(
                events, answers, now, self.timeline, self._entity_names, self._relation_names
            )
        return pa.table(columns)

    def _cutoffs(self, probabilities: Tensor, coverage: float | None) -> Tensor:
        """Return [queries, 1]: the least probability at which a candidate is listed."""
        # An entity of probability 0 is no candidate: no earlier event names it.
        above_zero = torch.full((len(probabilities), 1), torch.finfo(probabilities.dtype).tiny)
        if not coverage:
            return above_zero
        best = probabilities.amax(1, keepdim=True)  # It is in the set, whatever the threshold.
        return above_zero.maximum(best.clamp(max=self.calibration.threshold(coverage)))

    def _dates_and_warnings(self, entity_id: int, now: int) -> dict[str, Any]:
        warnings = self._warnings(now)
        history = self._predictor(now, np.array([entity_id])).history
        if not history.activity(torch.tensor([entity_id]), now).count:
            warnings.append(f"{self.entities.names[entity_id]} has no earlier event.")
        return {
            "time": self._label(now),
            "last_event": self._label(self._steps.last_before(now)),
            "model_version": self.saved.version,
            "model_age_seconds": round(time.time() - self.saved.published),
            "learned_until": self._label(self._steps.last_learned),
            "synthetic": self.graph.synthetic,
            "warnings": warnings,
        }

    def _warnings(self, now: int) -> list[str]:
        about_store = [self._store_warning] if self._store_warning else []
        return about_store + self._steps.warnings(now)

    def _target_step(self, moment: Any) -> int:
        return self.next_step if moment is None else parse_step(moment, self.timeline)

    def _label(self, step: int) -> str | int:
        return step_label(step, self.timeline)


def calibration_of(saved: SavedModel) -> Calibration:
    """Return the model's stored calibration, or fit one if the model predates them."""
    if stored := ForecastResult.of(saved.manifest.results[-1]).calibration:
        return Calibration(**stored)
    say("This model has no calibration yet. Fitting one; `export` or `update` would keep it.")
    settings = DiffuTKGSettings.of(saved.manifest.settings)
    learner = DiffuTKGLearner(settings, saved.store, Ranks())
    return learner.evaluator.calibrate(learner.builder.model(saved.weights()).eval())


def _check_options(top: int, coverage: float | None, evidence: int) -> None:
    if top < 1 or evidence < 0:
        raise InputError("--top must be 1 or more, and --evidence 0 or more.")
    if coverage is not None and not 0 < coverage < 1:
        raise InputError(f"--coverage {coverage:g} must lie between 0 and 1, such as 0.8.")


def _chunks_by_step(steps: np.ndarray, size: int) -> Iterator[np.ndarray]:
    """Yield the positions of up to `size` queries that ask about the same time step."""
    order = np.argsort(steps, kind="stable")
    step_starts = np.flatnonzero(np.diff(steps[order])) + 1
    for rows in np.split(order, step_starts):
        for start in range(0, len(rows), size):
            yield rows[start : start + size]
