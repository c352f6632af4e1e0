"""A saved model that answers by name, in this process and on the CPU."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from cluster.common.errors import InputError
from cluster.common.shell import say
from cluster.storage.errors import StorageError
from cluster.training.ranks import Ranks
from data_service.core.facts import Facts, in_order
from data_service.history.shards import EventShards, assemble
from data_service.lookup.refreshing import Refreshable, of_one_version
from data_service.readers.vocabulary import Vocabulary
from trainers.diffutkg.forecasting.answer_files import QUESTION, warnings_column, with_about
from trainers.diffutkg.forecasting.caveats import About
from trainers.diffutkg.forecasting.evidence import evidence_column, find_evidence
from trainers.diffutkg.forecasting.new_events import (
    NewEvents,
    events_to_forecast_from,
    followed_store,
)
from trainers.diffutkg.forecasting.outlook import Outlook
from trainers.diffutkg.forecasting.outlook_answers import OutlookAnswers
from trainers.diffutkg.forecasting.questions import (
    EncodedQueries,
    EncodedQuery,
    encode,
    read_queries,
    steps_in,
)
from trainers.diffutkg.metrics import ForecastResult
from trainers.diffutkg.model.network import DiffuTKG
from trainers.diffutkg.outlooks.record import outlook_of
from trainers.diffutkg.scoring.builder import ModelBuilder, needs_of
from trainers.diffutkg.scoring.calibration import Calibration
from trainers.diffutkg.scoring.predictor import Predictor
from trainers.diffutkg.settings import DiffuTKGSettings
from trainers.diffutkg.training.learner import DiffuTKGLearner
from trainers.runs.run_folder import RunFolder
from trainers.runs.saved_model import SavedModel

# The prior's propagated weights then stay under 32 MB. glibc maps larger tensors anew each time.
SCORES_AT_ONCE = 2**20
FEW_SUBJECTS = 16
NO_CANDIDATE = "No other actor has had an event before that time."
OF_MANY = ["query", *QUESTION, "warnings"]
"""The columns of `answer` that a single forecast has in its `about`."""


class _Indexed(NamedTuple):
    """A predictor, with what its index is good for."""

    shard: int
    subjects: np.ndarray | None
    """None for all."""
    predictor: Predictor

    def covers(self, shard: int, subjects: np.ndarray) -> bool:
        has_subjects = self.subjects is None or bool(np.isin(subjects, self.subjects).all())
        return shard == self.shard and has_subjects


class Forecaster(Refreshable):
    """One version of a model, with the events that it forecasts from. `diffutkg.load` makes one."""

    def __init__(self, saved: SavedModel, events: NewEvents) -> None:
        self.saved = saved
        self.graph = events.graph
        self.timeline = self.graph.timeline
        self.entities = Vocabulary(self.graph.entities, "entity", joined=events.joined)
        self.relations = Vocabulary(self.graph.relations, "relation")
        self._settings = DiffuTKGSettings.of(saved.manifest.settings)
        self.weights = saved.weights()
        self._about = About(saved, events)
        self.next_step = self._about.next_step
        self._shards = EventShards(saved.store, needs_of(self._settings), self.graph.withdrawn)
        self._indexed: _Indexed | None = None
        # These are read now, because `clean` may delete this version's files while it is in use.
        self._untrained = saved.store.untrained_entities
        self._last_shard: Facts | None = self._shards.events(len(self._shards) - 1)
        record = outlook_of(saved)
        self.saved_outlook = Outlook(saved, record, events, self._last_shard) if record else None
        self.source, self._given_store = events.source, events.given

    @of_one_version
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
        no_self: bool = False,
    ) -> pa.Table:
        """Return the answers to (subject, relation, ?) or (?, relation, object), best first.

        Columns: `rank`, `entity`, `probability`, `chance_new` and `evidence`. With `coverage`, the
        rows are the prediction set. `about(table)` gives the dates and warnings.
        """
        query = self.encode_one(relation=relation, subject=subject, object=object, at=at)
        table = self.answer(EncodedQueries.of([query]), top, coverage, evidence, no_self)
        if not len(table):
            raise InputError(NO_CANDIDATE)
        (about,) = self.about_each([query])
        about["chance_new"] = table["chance_new"][0].as_py()
        return with_about(table.drop_columns(OF_MANY), about)

    @of_one_version
    def forecast_many(
        self,
        queries: Any,
        *,
        at: Any = None,
        top: int = 10,
        coverage: float | None = None,
        evidence: int = 0,
        no_self: bool = False,
        skip_unknown: bool = False,
    ) -> pa.Table:
        """Answer a file or a table of `subject`, `relation`, `object` and perhaps `time`.

        The result has the columns of `forecast`, with `query` (the row, from 0), the question and
        its `warnings`. Those are printed too, and so are the names that are skipped.
        """
        encoded, about = self.read(queries, at, skip_unknown)
        return with_about(self.answer(encoded, top, coverage, evidence, no_self), about)

    @of_one_version
    def outlook(
        self,
        *,
        subject: str | None = None,
        object: str | None = None,
        relation: str | Sequence[str] | None = None,
        within: int | str | None = None,
        at: Any = None,
        top: int = 10,
        rising: bool = False,
        evidence: int = 3,
        no_self: bool | None = None,
    ) -> pa.Table:
        """Say whether and how often something will happen in the window that starts `at`.

        The relations count together, and none means any. An end that is left out is ranked. With
        both ends and no relation, the pair's total comes before its `top` relations.
        `about(table)` gives the question, the dates and the warnings. See docs/outlook.md.
        """
        return self._outlooks().one(
            subject, object, relation, within, at, top, rising, evidence, no_self
        )

    @of_one_version
    def outlook_many(
        self,
        queries: Any,
        *,
        within: int | str | None = None,
        at: Any = None,
        evidence: int = 3,
        no_self: bool | None = None,
        skip_unknown: bool = False,
    ) -> pa.Table:
        """For each row of a file or table, the first row of its `outlook`.

        The result also has `query` (the row, from 0) and `warnings`.
        """
        return self._outlooks().many(queries, within, at, evidence, no_self, skip_unknown)

    def is_outdated(self) -> bool:
        if self.saved.versions.latest() != self.saved.version:
            return True
        if self.source:
            return self.source.versions.latest() != self.source.version
        return bool(self._about.store_warning) and self._store_is_back()

    def encode_one(
        self, *, relation: str, subject: str | None, object: str | None, at: Any
    ) -> EncodedQuery:
        """Encode the question of `forecast`."""
        asks_subject = subject is None
        entity = object if asks_subject else subject
        if entity is None or (subject is not None and object is not None):
            raise InputError("Give either the subject or the object. The other one is forecast.")
        entity_id, relation_id = self.entities.id_of(entity), self.relations.id_of(relation)
        return EncodedQuery(entity_id, 2 * relation_id + asks_subject, self._about.target_step(at))

    def about_each(self, queries: Sequence[EncodedQuery]) -> list[dict[str, Any]]:
        """The question, dates and warnings of each query. All must ask about one time step."""
        (now,), entities = {query.step for query in queries}, [query.entity for query in queries]
        history = self._predictor(now, np.array(entities)).history
        counts = history.activity(torch.tensor(entities), now).count.tolist()
        dates, abouts = self.dates(now), []
        for query, count in zip(queries, counts, strict=True):
            name, asks_subject = self.entities.names[query.entity], query.relation % 2 == 1
            question = {
                "subject": None if asks_subject else name,
                "relation": self.relations.names[query.relation // 2],
                "object": name if asks_subject else None,
            }
            unseen = [] if count else [self._about.no_event(query.entity)]
            abouts.append(question | dates | {"warnings": dates["warnings"] + unseen})
        return abouts

    def dates(self, now: int) -> dict[str, Any]:
        """The dates, the model and the warnings of any forecast for the step `now`."""
        return {
            "time": self._about.label(now),
            "last_event": self._about.label(self._about.steps.last_before(now)),
            **self._about.model(self._about.steps.last_learned),
            "warnings": self._about.forecast_warnings(now),
        }

    def read(
        self, queries: Any, at: Any = None, skip_unknown: bool = False
    ) -> tuple[EncodedQueries, dict[str, Any]]:
        """Encode the queries of `forecast_many`, and say what `about` will."""
        default_step, table = self._about.target_step(at), read_queries(queries)
        steps = steps_in(table, self.timeline, self.next_step, default_step)
        encoded = encode(table, self.entities, self.relations, steps, skip_unknown)
        return encoded, self._about.many(table, encoded.steps, self._about.forecast_warnings)

    def answer(
        self,
        queries: EncodedQueries,
        top: int,
        coverage: float | None,
        evidence: int,
        no_self: bool = False,
    ) -> pa.Table:
        """Answer encoded queries. The result is sorted by query, and then by rank."""
        _check_options(top, coverage, evidence)
        self._about.require_past(int(queries.steps.min()))
        chunk_size = max(1, SCORES_AT_ONCE // len(self.entities.names))
        table = pa.concat_tables(
            self._answer_chunk(queries, rows, top, coverage, evidence, no_self)
            for rows in _chunks_by_step(queries.steps, chunk_size)
        )
        return table.take(np.argsort(table["query"], kind="stable"))

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the index and the model: a task builds them quicker than it receives them."""
        state = vars(self) | {
            "calibration": self.calibration,
            "_indexed": None,
            "_last_shard": None,
            "saved_outlook": None,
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

    def _newest(self) -> "Forecaster":
        run = RunFolder(self.saved.folder.parent)
        saved = SavedModel.open(run.model, DiffuTKGSettings.learner)
        return Forecaster(saved, events_to_forecast_from(run, saved, self._given_store))

    def _store_is_back(self) -> bool:
        try:
            followed_store(RunFolder(self.saved.folder.parent), self.saved, None)
        except (InputError, StorageError):
            return False
        return True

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
        no_self: bool,
    ) -> pa.Table:
        """Answer the queries at `rows`, which all ask about one time step."""
        now = int(queries.steps[rows[0]])
        subjects = torch.from_numpy(queries.entities[rows])
        relations = torch.from_numpy(queries.relations[rows])
        predictor = self._predictor(now, queries.entities)
        prediction = predictor(subjects, relations, now)
        probabilities = self.calibration.probabilities(prediction.scores)
        if no_self:
            probabilities = probabilities.scatter(1, subjects[:, None], 0)
        chance_new = self.calibration.chance_of_new(prediction.seen_logits)

        cutoffs = self._cutoffs(probabilities, coverage)
        width = int((probabilities >= cutoffs).count_nonzero(1).max()) if coverage else top
        best_probabilities, best_entities = probabilities.topk(min(width, probabilities.shape[1]))
        query, rank = (best_probabilities >= cutoffs).nonzero().T  # One entry for each answer.
        answers = best_entities[query, rank]
        columns = {
            "query": queries.numbers[rows][query.numpy()],
            "rank": rank.numpy() + 1,
            "entity": self._entity_names.take(answers.numpy()),
            "probability": best_probabilities[query, rank].double().numpy(),
            "time": pa.repeat(self._about.label(now), len(query)),
            "chance_new": chance_new[query].double().numpy(),
        }
        if evidence:
            path_events = self._settings.prior.path_events
            asked = subjects[query], relations[query]
            events = find_evidence(predictor.history, *asked, answers, now, evidence, path_events)
            names = self._entity_names, self._relation_names
            columns["evidence"] = evidence_column(
                events, len(answers), self.timeline, *names, has_paths=path_events > 0
            )
        named, asks_subject = subjects[query].numpy(), relations[query].numpy() % 2 == 1
        columns["subject"] = self._entity_names.take(pa.array(named, mask=asks_subject))
        columns["relation"] = self._relation_names.take(relations[query].numpy() // 2)
        columns["object"] = self._entity_names.take(pa.array(named, mask=~asks_subject))
        of_step, has_appeared = (
            self._about.forecast_warnings(now),
            predictor.history.activity(subjects, now).count,
        )
        texts = [
            " ".join(of_step if count else [*of_step, self._about.no_event(subject)])
            for subject, count in zip(subjects.tolist(), has_appeared.tolist(), strict=True)
        ]
        return pa.table(columns | {"warnings": warnings_column(texts, query.numpy())})

    def _cutoffs(self, probabilities: Tensor, coverage: float | None) -> Tensor:
        """Return [queries, 1]: the least probability at which a candidate is listed."""
        # An entity of probability 0 is no candidate: no earlier event names it.
        above_zero = torch.full((len(probabilities), 1), torch.finfo(probabilities.dtype).tiny)
        if not coverage:
            return above_zero
        best = probabilities.amax(1, keepdim=True)  # It is in the set, whatever the threshold.
        return above_zero.maximum(best.clamp(max=self.calibration.threshold(coverage)))

    def _outlooks(self) -> OutlookAnswers:
        if (outlook := self.saved_outlook) is None:
            setting = "" if self._settings.outlook.enabled else " outlook.enabled=true"
            raise InputError(
                "This model has no outlook. "
                f"`python -m trainers.diffutkg update --run URL{setting}` gives it one."
            )
        return OutlookAnswers(outlook, self.entities, self.relations, self._about)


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
