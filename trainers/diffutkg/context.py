"""What the model may know about a batch of queries: only events before their time step."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from data_service.history import History, Past, Window
from data_service.ragged import find, members
from data_service.tally import Counts
from trainers.diffutkg.names import NameWords
from trainers.diffutkg.settings import DiffuTKGSettings

COUNT_FEATURES = 5  # The count, three decayed counts and the recency.
SUMMARY_FEATURES = 2 * COUNT_FEATURES + 2
SPREADS = 5
PARTNER_FEATURES = 4 * COUNT_FEATURES + SPREADS


@dataclass(frozen=True)
class Evidence:
    """What the learned prior reads. P is the number of (query, past partner) pairs."""

    query: Tensor  # [P]
    partner: Tensor  # [P]
    features: Tensor  # [P, PARTNER_FEATURES]
    last_relation: Tensor  # [P]
    slots: Tensor  # [rows, length]: the pair that each history token belongs to, or P for none
    activity: Tensor  # [entities, COUNT_FEATURES]
    spreads: list[Tensor]  # SPREADS × [entities, rows]


@dataclass(frozen=True)
class Context:
    subjects: Tensor
    relations: Tensor
    now: int
    window: Window
    answers: Past
    """F of Eq. 12: the earlier answers of each (s, r), with their counts."""
    summary: Tensor  # [rows, SUMMARY_FEATURES]
    evidence: Evidence | None


class _Moment(NamedTuple):
    """What all queries of one time step share."""

    now: int
    activity: Tensor
    by_relation: "_Flow"
    by_event: "_Flow"


class ContextBuilder:
    def __init__(self, history: History, words: NameWords, settings: DiffuTKGSettings) -> None:
        self.history, self.settings = history, settings
        ones = torch.ones_like(words.rarity)
        self._to_words = _Flow(words.entity, words.word, ones, words.vocabulary)
        self._to_names = _Flow(words.word, words.entity, words.rarity, history.entity_count)
        self._moment: _Moment | None = None

    def __call__(self, subjects: Tensor, relations: Tensor, now: int) -> Context:
        """The context of (subject, relation, ?, now). No row depends on the other rows."""
        window = self.history.window(subjects, now, self.settings.model.history_length)
        answers = self.history.answers(subjects, relations, now)
        own_activity = count_features(self.history.activity(subjects, now))
        summary = torch.cat([_summarize(answers, len(subjects)), own_activity], dim=1)
        learned = self.settings.prior.learned
        evidence = self._evidence(subjects, relations, now, window, answers) if learned else None
        return Context(subjects, relations, now, window, answers, summary, evidence)

    def _evidence(
        self, subjects: Tensor, relations: Tensor, now: int, window: Window, answers: Past
    ) -> Evidence:
        history, entities = self.history, self.history.entity_count
        query, partner = self._shortlist(subjects, now, answers)
        met = history.pairs(subjects[query], partner, now)
        same = history.occurrences(subjects[query], relations[query], partner, now)
        relevance = met.decayed.sum(1) + 4 * same.decayed.sum(1)
        kept = _best_of_each(query, relevance, self.settings.prior.partners)
        query, partner, met, same = query[kept], partner[kept], met[kept], same[kept]
        reverse = history.occurrences(subjects[query], relations[query] ^ 1, partner, now)

        activity = self._at(now).activity
        spreads = self._spreads(subjects, relations, now, Past(query, partner, met))
        features = [
            *map(count_features, (same, reverse, met)),
            activity[partner],
            torch.stack([spread[partner, query] for spread in spreads], dim=1),
        ]
        rows = torch.arange(len(subjects), device=subjects.device)[:, None]
        slots, found = find(query * entities + partner, rows * entities + window.objects)
        slots = slots.masked_fill(~(found & window.present), len(query))
        last_relation = history.last_relation(subjects[query], met)
        return Evidence(
            query, partner, torch.cat(features, 1), last_relation, slots, activity, spreads
        )

    def _shortlist(self, subjects: Tensor, now: int, answers: Past) -> tuple[Tensor, Tensor]:
        """Sorted (query, partner) pairs among which the most relevant are sure to be.

        A hub has thousands of partners and many queries. Its closest partners are found once;
        any other can only get ahead of them by having answered the query's own relation.
        """
        distinct, own = subjects.unique(return_inverse=True)
        past, entities = self.history.partners(distinct, now), self.history.entity_count
        best = _best_of_each(past.query, past.counts.decayed.sum(1), self.settings.prior.partners)
        query, at = members(past.query[best], own, 1)
        closest = query * entities + past.entity[best[at]]
        keys = torch.cat([closest, answers.query * entities + answers.entity]).unique()
        return keys // entities, keys % entities

    def has_appeared(self, now: int) -> Tensor:
        return self._at(now).activity[:, 0] > 0

    def _at(self, now: int) -> _Moment:
        moment = self._moment
        if moment is None or moment.now != now:
            history, entities = self.history, self.history.entity_count
            recent = history.latest(now, self.settings.prior.recent_events)
            freshness = torch.exp2((recent.times - now) / history.half_lives[1])
            everyone = torch.arange(entities, device=freshness.device)
            moment = self._moment = _Moment(
                now,
                count_features(history.activity(everyone, now)),
                _Flow(recent.relations, recent.objects, freshness, entities),
                _Flow(recent.subjects, recent.objects, freshness, entities),
            )
        return moment

    def _spreads(self, subjects: Tensor, relations: Tensor, now: int, past: Past) -> list[Tensor]:
        """Weight that flows from each query to all entities, by recent events and shared words."""
        history, entities = self.history, self.history.entity_count
        rows = torch.arange(len(subjects), device=subjects.device)
        to_words, to_names, (_, _, by_relation, by_event) = (
            self._to_words,
            self._to_names,
            self._at(now),
        )

        def columns(height: int, at: Tensor, query: Tensor, weights: Tensor | float) -> Tensor:
            start = torch.zeros(height, len(rows), device=rows.device)
            start[at, query] = weights
            return start

        closeness = past.counts.decayed[:, 1] + 0.1 * past.counts.decayed[:, 2]
        total = closeness.new_zeros(len(rows)).index_add_(0, past.query, closeness)
        partners = columns(entities, past.entity, past.query, closeness / (total[past.query] + 0.1))
        namesakes = to_names(to_words(columns(entities, subjects, rows, 1.0)))
        flows = [
            by_relation(columns(history.relation_count, relations, rows, 1.0)),  # (any, r, o)
            by_event(partners),  # The partners' partners.
            by_event(namesakes),  # Compatriots' and colleagues' partners.
            to_names(to_words(partners)),  # The partners' namesakes.
            namesakes,
        ]
        return [flow.mul_(10).log1p_() for flow in flows]


class _Flow:
    """A sparse [targets, sources] matrix, to multiply dense [sources, rows] columns by."""

    def __init__(self, source: Tensor, target: Tensor, weight: Tensor, targets: int) -> None:
        target, order = target.sort(stable=True)
        self._source, self._weight = source[order], weight[order]
        self._offsets = torch.searchsorted(target, torch.arange(targets, device=target.device))

    def __call__(self, columns: Tensor) -> Tensor:
        return functional.embedding_bag(
            self._source, columns, self._offsets, mode="sum", per_sample_weights=self._weight
        )


def count_features(counts: Counts) -> Tensor:
    """[n, COUNT_FEATURES], all 0 for something that never happened."""
    return torch.column_stack([counts.count.log1p(), counts.decayed.log1p(), counts.gap.rsqrt()])


def _summarize(answers: Past, rows: int) -> Tensor:
    """How often and how lately each (s, r) was answered, by how many, and how many just once."""
    counts = answers.counts
    terms = torch.column_stack([counts.count, counts.decayed, counts.count > 0, counts.count == 1])
    sums = terms.new_zeros(rows, terms.shape[1]).index_add_(0, answers.query, terms)
    recency = sums.new_zeros(rows).scatter_reduce_(0, answers.query, counts.gap.rsqrt(), "amax")
    return torch.column_stack([sums.log1p(), recency])


def _best_of_each(query: Tensor, relevance: Tensor, most: int) -> Tensor:
    """The ascending positions of each query's `most` most relevant pairs. `query` is sorted."""
    # The bits of a non-negative float32 sort as its value does, so one integer sort is enough.
    order = ((query << 32) - relevance.view(torch.int32)).argsort(stable=True)
    place = torch.arange(len(query), device=query.device) - torch.searchsorted(query, query)
    chosen = torch.zeros_like(query, dtype=torch.bool)
    chosen[order] = place < most
    return chosen.nonzero().squeeze(1)
