"""What the model may know about a batch of queries: only events before their time step."""

import threading
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from data_service.history.counts import Step
from data_service.history.index import History, PairCounts, Window
from data_service.tensors.padding import EXACT, Padding, Subset
from data_service.tensors.ragged import segment_sum, take, take_or
from trainers.diffutkg.features.candidates import Candidates
from trainers.diffutkg.features.names import NameWords
from trainers.diffutkg.features.pair_history import PairHistory, PairHistoryReader
from trainers.diffutkg.features.pair_table import PairTable
from trainers.diffutkg.features.propagation import Propagation
from trainers.diffutkg.features.shortlist import SAME_RELATION, prospects, relevant_partners
from trainers.diffutkg.features.sparse import SparseMatrix
from trainers.diffutkg.features.time_step import TimeStep, count_features
from trainers.diffutkg.settings import DiffuTKGSettings

COUNT_FEATURES = 5  # The count, three decayed counts and the recency.
SUMMARY_FEATURES = 2 * COUNT_FEATURES + 2
PAIR_FEATURES = 4 * COUNT_FEATURES


@dataclass(frozen=True)
class PriorInputs:
    """What the learned prior reads. Each row has a shortlist with K slots."""

    shortlist: Tensor  # [rows, K]: places among the candidates; any one where a slot is empty
    is_listed: Tensor  # [rows, K]: 1, or 0 where a slot is empty
    features: Tensor  # [rows, K, PAIR_FEATURES + spreads]
    last_relation: Tensor  # [rows, K]
    meetings: PairHistory | None
    token_slots: Tensor  # [rows, length]: the slot, of all rows × K, that a history token names
    token_is_listed: Tensor  # [rows, length]: whether it names one of the row's listed partners
    activity: Tensor  # [candidates, COUNT_FEATURES]
    profiles: SparseMatrix | None  # [candidates, relations]
    spreads: Propagation


@dataclass(frozen=True)
class QueryContext:
    subjects: Tensor
    relations: Tensor
    window: Window
    answers: PairCounts
    """F of Eq. 12: the earlier answers of each (s, r), with their counts."""
    summary: Tensor  # [rows, SUMMARY_FEATURES]
    candidates: Candidates
    evidence: PriorInputs | None


class TrainingInputs(NamedTuple):
    """What a training step adds to its queries."""

    answers: Tensor
    """A sample of the candidates must hold them."""
    key: Tensor
    padding: Padding = EXACT
    partner_bound: int = 0
    """From `History.partner_bound`, if the padding is fixed."""


class ContextBuilder:
    """Several threads may use one."""

    def __init__(self, history: History, words: NameWords, settings: DiffuTKGSettings) -> None:
        self.history, self.settings, self._words = history, settings, words
        self._everyone = Candidates.everyone(history.entity_count, words)
        self._read_meetings = PairHistoryReader(history, settings.prior.meetings)
        self._kept = threading.local()

    def __call__(
        self, subjects: Tensor, relations: Tensor, now: Step, training: TrainingInputs | None = None
    ) -> QueryContext:
        """The context of (subject, relation, ?, now). No row depends on the other rows."""
        history, prior, entities = self.history, self.settings.prior, self.history.entity_count
        padding, bound = (training.padding, training.partner_bound) if training else (EXACT, 0)
        window = history.window(subjects, now, self.settings.model.history_length)
        answers = history.answers(subjects, relations, now, padding, bound)
        own_activity = count_features(history.activity(subjects, now))
        summary = torch.cat([_summarize(answers, len(subjects)), own_activity], dim=1)

        certain, candidates, evidence = [subjects, window.objects], self._everyone, None
        if prior.learned:
            step = self._step(now, padding, keep=not training)
            asking, own = padding.distinct(subjects, entities)
            partners = history.partners(asking, now, padding, bound)
            best = relevant_partners(partners, own, answers, entities, prior.partners, padding)
            reverse = history.answers(subjects, relations ^ 1, now, padding, bound)
            shortlist = take_or(partners.entity, best, entities)
            known = _PastContacts(asking, own, partners, answers, reverse, shortlist)
            certain += [shortlist, *([step.busiest.ids] if prior.prospects else [])]
        if training and (draws := self.settings.loss.negatives):
            certain.append(training.answers)
            candidates = Candidates.sample(
                entities, self._words, certain, draws, training.key, padding
            )
        if prior.learned:
            evidence = self._evidence(
                subjects, relations, window, known, candidates, step, bool(training)
            )
        return QueryContext(subjects, relations, window, answers, summary, candidates, evidence)

    def has_appeared(self, now: int) -> Tensor:
        return self._step(now, EXACT, keep=True).activity(self._everyone)[:, 0] > 0

    def _evidence(
        self,
        subjects: Tensor,
        relations: Tensor,
        window: Window,
        known: "_PastContacts",
        candidates: Candidates,
        step: TimeStep,
        for_training: bool,
    ) -> PriorInputs:
        prior, padding, partners = self.settings.prior, step.padding, known.partners
        activity, graph = step.activity(candidates), step.graph(candidates)
        # Every answer is a partner, so these are all the columns that the three tables need.
        columns = Subset.of(take(candidates.place, partners.entity), candidates.size, padding)
        in_partners = PairTable(partners, known.own, candidates, columns)
        rows = torch.arange(len(subjects), device=subjects.device)
        in_answers = PairTable(known.answers, rows, candidates, columns)

        shortlist = known.shortlist
        places = take(candidates.place, shortlist)
        short, middle, long = take_or(partners.counts.decayed, in_partners[places], 0).unbind(2)
        lately = None
        if prior.short_term:
            same = take_or(known.answers.counts.decayed[:, 0], in_answers[places], 0)
            lately = short + SAME_RELATION * same + 0.02 * middle
        spreads = graph.spreads(subjects, relations, shortlist, middle + 0.1 * long, lately)
        if prior.prospects:
            excluded = torch.cat([subjects[:, None], shortlist], dim=1)
            further = prospects(
                spreads, candidates, step.busiest, excluded, prior.prospects, padding
            )
            shortlist = torch.cat([shortlist, further], dim=1)
            places = take(candidates.place, shortlist)

        # The partners that some shortlist names, each once however many queries its subject has.
        positions = in_partners[places]
        listed = Subset.of(positions, len(partners.query), padding)
        pair, met = take(listed.place, positions), partners.counts.at(listed.ids)
        askers = take_or(known.asking, take_or(partners.query, listed.ids, 0), 0)
        meetings = None
        if prior.meetings:
            events = self._read_meetings(askers, met, step.now, padding, for_training)
            meetings = PairHistory(pair, events)

        in_reverse = PairTable(known.reverse, rows, candidates, columns)
        features = [
            take_or(count_features(known.answers.counts), in_answers[places], 0),
            take_or(count_features(known.reverse.counts), in_reverse[places], 0),
            take_or(count_features(met), pair, 0),
            take_or(activity, places, 0),
            spreads.at(places),
        ]
        is_named, slots = (window.objects[:, :, None] == known.shortlist[:, None]).max(2)
        return PriorInputs(
            shortlist=places.clamp(max=candidates.size - 1),
            is_listed=(places < candidates.size).float(),
            features=torch.cat(features, dim=2),
            last_relation=take_or(self.history.last_relation(askers, met), pair, 0),
            meetings=meetings,
            token_slots=rows[:, None] * shortlist.shape[1] + slots,
            token_is_listed=is_named & window.present,
            activity=activity,
            profiles=graph.profiles(for_training) if prior.profiles else None,
            spreads=spreads,
        )

    def _step(self, now: Step, padding: Padding, keep: bool) -> TimeStep:
        """Ranking asks about one time step in several chunks, so each thread keeps its last."""
        if keep and (kept := getattr(self._kept, "step", None)) and kept.now == now:
            return kept
        recent = self.settings.prior.recent_events
        step = TimeStep(self.history, self._words, now, recent, padding)
        self._kept.step = step if keep else None
        return step


class _PastContacts(NamedTuple):
    """Whom the queries' subjects have met."""

    asking: Tensor  # The distinct subjects.
    own: Tensor  # [rows]: each query's subject among them
    partners: PairCounts  # (s, any, ?), of `asking`
    answers: PairCounts  # (s, r, ?)
    reverse: PairCounts  # (s, r⁻¹, ?)
    shortlist: Tensor  # [rows, prior.partners] entities


def _summarize(answers: PairCounts, rows: int) -> Tensor:
    """How often and how lately each (s, r) was answered, by how many, and how many just once."""
    counts = answers.counts
    terms = torch.column_stack([counts.count, counts.decayed, counts.count > 0, counts.count == 1])
    recency = terms.new_zeros(rows + 1)
    recency.scatter_reduce_(0, answers.query, counts.gap.rsqrt(), "amax")
    return torch.column_stack([segment_sum(answers.query, terms, rows).log1p(), recency[:rows]])
