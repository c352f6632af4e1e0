"""What the model may know about a batch of queries: only events before their time step."""

import threading
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from data_service.history.counts import Step
from data_service.history.index import History, PairCounts, Window
from data_service.tensors.padding import EXACT, Padding
from data_service.tensors.ragged import segment_sum
from trainers.diffutkg.features.candidates import Candidates
from trainers.diffutkg.features.names import NameWords
from trainers.diffutkg.features.prior_inputs import PriorInputBuilder, PriorInputs
from trainers.diffutkg.features.time_step import COUNT_FEATURES, TimeStep, count_features
from trainers.diffutkg.settings import DiffuTKGSettings

# Those of `_summarize_answers`, and then the count features of the subject's own events.
SUMMARY_FEATURES = (COUNT_FEATURES + 2) + COUNT_FEATURES


@dataclass(frozen=True)
class QueryContext:
    """A batch of (subject, relation, ?) queries of one time step, with all that was looked up."""

    subjects: Tensor  # [rows]
    relations: Tensor  # [rows]
    window: Window  # [rows, length]: the subject's history of Eq. 1
    answers: PairCounts  # F of Eq. 12: the earlier answers of each (s, r), with their counts
    summary: Tensor  # [rows, SUMMARY_FEATURES]
    candidates: Candidates
    prior_inputs: PriorInputs | None  # None unless `prior.learned`.

    @property
    def log_past_answers(self) -> Tensor:
        """Return the [rows] values of log(1 + the number of earlier (s, r, any) events)."""
        return self.summary[:, 0]


class TrainingInputs(NamedTuple):
    """What a training step adds to its queries."""

    answers: Tensor  # [rows]: the true objects, which a sample of the candidates must hold
    key: Tensor  # The random key of that sample.
    padding: Padding = EXACT
    partner_bound: int = 0  # From `History.partner_bound`, if the padding is fixed.


class QueryContextBuilder:
    """Looks up the `QueryContext` of batches in one history. Several threads may share it."""

    def __init__(self, history: History, words: NameWords, settings: DiffuTKGSettings) -> None:
        self.history = history
        self.settings = settings
        self._words = words
        self._all_entities = Candidates.all_entities(history.entity_count, words)
        self._prior_inputs = PriorInputBuilder(history, settings.prior)
        self._cache = threading.local()

    def __call__(
        self, subjects: Tensor, relations: Tensor, now: Step, training: TrainingInputs | None = None
    ) -> QueryContext:
        """Look up the context of (subject, relation, ?, now). No row depends on the other rows."""
        history, prior = self.history, self.settings.prior
        padding = training.padding if training else EXACT
        bound = training.partner_bound if training else 0
        window = history.window(subjects, now, self.settings.model.history_length)
        answers = history.answers(subjects, relations, now, padding, bound)
        subject_activity = count_features(history.activity(subjects, now))
        summary = torch.cat([_summarize_answers(answers, len(subjects)), subject_activity], dim=1)

        required = [subjects, window.objects]  # The model reads these, so they must be candidates.
        if not prior.learned:
            candidates = self._candidates(required, training)
            return QueryContext(subjects, relations, window, answers, summary, candidates, None)

        step = self._time_step(now, padding, cached=training is None)
        past = self._prior_inputs.past_pairs(subjects, relations, answers, step, bound)
        required.append(past.best_partners)
        if prior.prospects:
            required.append(step.busiest.ids)
        candidates = self._candidates(required, training)
        prior_inputs = self._prior_inputs.build(
            subjects, relations, window, past, candidates, step, for_training=training is not None
        )
        return QueryContext(subjects, relations, window, answers, summary, candidates, prior_inputs)

    def has_appeared(self, now: int) -> Tensor:
        """Return an [entities] mask of those that have had an event before `now`."""
        activity = self._time_step(now, EXACT, cached=True).activity(self._all_entities)
        log_counts = activity[:, 0]
        return log_counts > 0

    def _candidates(self, required: list[Tensor], training: TrainingInputs | None) -> Candidates:
        draws = self.settings.loss.negatives
        if training is None or not draws:
            return self._all_entities
        entities = self.history.entity_count
        required = [*required, training.answers]
        return Candidates.sample(
            entities, self._words, required, draws, training.key, training.padding
        )

    def _time_step(self, now: Step, padding: Padding, cached: bool) -> TimeStep:
        """Return the lookups that the queries at `now` share.

        Ranking asks about one time step in several chunks, so each thread caches its last one.
        Training cannot, because each of its batches has other candidates.
        """
        last_step: TimeStep | None = getattr(self._cache, "step", None)
        if cached and last_step is not None and last_step.now == now:
            return last_step
        step = TimeStep(self.history, self._words, now, self.settings.prior, padding)
        self._cache.step = step if cached else None
        return step


def _summarize_answers(answers: PairCounts, rows: int) -> Tensor:
    """Describe each query's past answers in [rows, COUNT_FEATURES + 2] features.

    They are the logarithms of the count, of the decayed counts, of the number of distinct answers
    and of the number that occurred just once, and then the recency of the last one.
    """
    counts = answers.counts
    terms = torch.column_stack([counts.count, counts.decayed, counts.count > 0, counts.count == 1])
    recency = terms.new_zeros(rows + 1)
    recency.scatter_reduce_(0, answers.query, counts.gap.rsqrt(), "amax")
    return torch.column_stack([segment_sum(answers.query, terms, rows).log1p(), recency[:rows]])
