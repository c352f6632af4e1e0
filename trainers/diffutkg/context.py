"""What the model may know about a batch of queries: only events before their time step."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from data_service.history import History, Past, Window
from data_service.ragged import find, pick
from data_service.tally import Counts
from trainers.diffutkg.candidates import Candidates
from trainers.diffutkg.flow import Flow
from trainers.diffutkg.meetings import Meetings
from trainers.diffutkg.names import NameWords
from trainers.diffutkg.settings import DiffuTKGSettings
from trainers.diffutkg.shortlist import SAME_RELATION, clearly_best, relevant_partners
from trainers.diffutkg.spreads import Surroundings

COUNT_FEATURES = 5  # The count, three decayed counts and the recency.
SUMMARY_FEATURES = 2 * COUNT_FEATURES + 2
PAIR_FEATURES = 4 * COUNT_FEATURES
BUSIEST = 1024  # Prospects come from so many entities, which are then always candidates.


@dataclass(frozen=True)
class Evidence:
    """What the learned prior reads. P is the number of shortlisted (query, candidate) pairs."""

    query: Tensor  # [P]
    partner: Tensor  # [P]: a position among the candidates
    features: Tensor  # [P, PAIR_FEATURES + spreads]
    last_relation: Tensor  # [P]
    meetings: Meetings | None
    slots: Tensor  # [rows, length]: the pair that each history token belongs to, or P for none
    activity: Tensor  # [candidates, COUNT_FEATURES]
    profiles: Flow  # [candidates, relations]
    spreads: Tensor  # [spreads, candidates, rows]


@dataclass(frozen=True)
class Context:
    subjects: Tensor
    relations: Tensor
    now: int
    window: Window
    answers: Past
    """F of Eq. 12: the earlier answers of each (s, r), with their counts."""
    summary: Tensor  # [rows, SUMMARY_FEATURES]
    candidates: Candidates
    evidence: Evidence | None


class Sampling(NamedTuple):
    """To train against a sample of the entities, which must hold the answers."""

    answers: Tensor
    key: Tensor


class ContextBuilder:
    def __init__(self, history: History, words: NameWords, settings: DiffuTKGSettings) -> None:
        self.history, self.settings = history, settings
        self._everyone = Candidates.everyone(history.entity_count, words)
        self._moment: _Moment | None = None

    def __call__(
        self, subjects: Tensor, relations: Tensor, now: int, sampling: Sampling | None = None
    ) -> Context:
        """The context of (subject, relation, ?, now). No row depends on the other rows."""
        history, prior = self.history, self.settings.prior
        window = history.window(subjects, now, self.settings.model.history_length)
        answers = history.answers(subjects, relations, now)
        own_activity = count_features(history.activity(subjects, now))
        summary = torch.cat([_summarize(answers, len(subjects)), own_activity], dim=1)

        certain, candidates, evidence = [subjects, window.objects], self._everyone, None
        if prior.learned:
            past, same = relevant_partners(
                history, subjects, relations, now, answers, prior.partners
            )
            certain += [past.entity, *([self._at(now).busiest] if prior.prospects else [])]
        if sampling and (draws := self.settings.loss.negatives):
            candidates = candidates.sample([*certain, sampling.answers], draws, sampling.key)
        if prior.learned:
            evidence = self._evidence(subjects, relations, now, window, candidates, past, same)
        return Context(subjects, relations, now, window, answers, summary, candidates, evidence)

    def has_appeared(self, now: int) -> Tensor:
        return self._at(now).activity[:, 0] > 0

    def _evidence(
        self,
        subjects: Tensor,
        relations: Tensor,
        now: int,
        window: Window,
        candidates: Candidates,
        past: Past,
        same: Counts,
    ) -> Evidence:
        history, prior, moment = self.history, self.settings.prior, self._at(now)
        if candidates is self._everyone:
            activity, surroundings = moment.activity, moment.surroundings
        else:
            activity, surroundings = moment.activity_of(candidates), moment.around(candidates)
        query, partner, met = past.query, past.entity, past.counts
        lately = met.decayed[:, 0] + SAME_RELATION * same.decayed[:, 0] + 0.02 * met.decayed[:, 1]
        spreads = surroundings.spreads(
            subjects, relations, past, lately if prior.short_term else None
        )
        rows = torch.arange(len(subjects), device=subjects.device)[:, None]
        entities = history.entity_count
        slots, found = find(query * entities + partner, rows * entities + window.objects)

        if prior.prospects:
            asker, prospect = self._prospects(subjects, past, spreads, candidates, moment.busiest)
            met = met.followed_by(history.pairs(subjects[asker], prospect, now))
            same = same.followed_by(
                history.occurrences(subjects[asker], relations[asker], prospect, now)
            )
            query, partner = torch.cat([query, asker]), torch.cat([partner, prospect])
        subject = pick(subjects, query)
        reverse = history.occurrences(subject, pick(relations, query) ^ 1, partner, now)
        meetings = None
        if prior.meetings:
            meetings = Meetings.of(history, subject, partner, met, now, prior.meetings)
        partner = pick(candidates.place, partner)
        cells = partner * len(subjects) + query
        features = [
            *map(count_features, (same, reverse, met)),
            pick(activity, partner),
            spreads.flatten(1).gather(1, cells.expand(len(spreads), -1)).T,
        ]
        return Evidence(
            query,
            partner,
            torch.cat(features, 1),
            last_relation=history.last_relation(subject, met) * (met.count > 0),
            meetings=meetings,
            slots=slots.masked_fill(~(found & window.present), len(query)),
            activity=activity,
            profiles=surroundings.profiles,
            spreads=spreads,
        )

    def _prospects(
        self,
        subjects: Tensor,
        past: Past,
        spreads: Tensor,
        candidates: Candidates,
        busiest: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """The (query, entity) pairs that the most weight flows to, other than the partners."""
        starts = len(candidates.ids) * torch.arange(len(spreads), device=spreads.device)
        places = pick(candidates.place, busiest)[:, None] + starts
        promise = functional.embedding_bag(places, spreads.flatten(0, 1), mode="sum")
        rows = torch.arange(len(subjects), device=subjects.device)
        place, is_busy = find(busiest, torch.cat([subjects, past.entity]))
        cells = place * len(rows) + torch.cat([rows, past.query])
        promise.view(-1).index_fill_(0, cells[is_busy], 0)
        query, place = clearly_best(promise.T.contiguous(), self.settings.prior.prospects)
        return query, pick(busiest, place)

    def _at(self, now: int) -> "_Moment":
        if self._moment is None or self._moment.now != now:
            recent = self.settings.prior.recent_events
            self._moment = _Moment(self.history, self._everyone, now, recent)
        return self._moment


class _Moment:
    """What all queries of one time step share."""

    def __init__(self, history: History, everyone: Candidates, now: int, events: int) -> None:
        self.now, self._history, self._everyone = now, history, everyone
        self._recent = history.latest(now, events)
        self._freshness = torch.exp2((self._recent.times - now) / history.half_lives[:2, None])

    @cached_property
    def busiest(self) -> Tensor:
        fresh, entities = self._freshness[1], self._history.entity_count
        totals = fresh.new_zeros(entities).index_add_(0, self._recent.objects, fresh)
        return clearly_best(totals[None], BUSIEST)[1]

    @cached_property
    def activity(self) -> Tensor:
        return self.activity_of(self._everyone)

    @cached_property
    def surroundings(self) -> Surroundings:
        return self.around(self._everyone)

    def activity_of(self, candidates: Candidates) -> Tensor:
        return count_features(self._history.activity(candidates.ids, self.now))

    def around(self, candidates: Candidates) -> Surroundings:
        relations, words = self._history.relation_count, self._everyone.words
        return Surroundings(self._recent, self._freshness, relations, candidates, words)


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
