"""What the learned prior reads: features of all candidates, and more of each query's shortlist."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from data_service.history.index import History, PairCounts, Window
from data_service.tensors.padding import Subset
from data_service.tensors.ragged import take, take_or
from trainers.diffutkg.features.candidates import Candidates
from trainers.diffutkg.features.pair_history import PairHistory, PairHistoryReader
from trainers.diffutkg.features.pair_table import PairTable
from trainers.diffutkg.features.paths import GAINS
from trainers.diffutkg.features.propagation import (
    ENDS_IN_EVENT,
    SHORT,
    SHORT_TERM_FEATURES,
    PartnerWeights,
    Propagation,
)
from trainers.diffutkg.features.shortlist import SAME_RELATION, prospects, relevant_partners
from trainers.diffutkg.features.sparse import SparseMatrix
from trainers.diffutkg.features.time_step import COUNT_FEATURES, TimeStep, count_features
from trainers.diffutkg.settings import PriorSettings

PAIR_FEATURES = 4 * COUNT_FEATURES  # Of (s, r, o), (s, r⁻¹, o), (s, any, o) and (o, any, any).


def propagated_feature_count(settings: PriorSettings) -> int:
    count = len(ENDS_IN_EVENT) - (0 if settings.short_term else SHORT_TERM_FEATURES)
    return count + (len(GAINS) if settings.path_events else 0)


@dataclass(frozen=True)
class PriorInputs:
    """The learned prior's inputs for one batch. A token is an event of the subject's `Window`."""

    shortlist: Tensor  # [rows, slots]: places among the candidates; any one where a slot is empty
    is_listed: Tensor  # [rows, slots]: 1, or 0 where a slot is empty
    features: Tensor  # [rows, slots, PAIR_FEATURES + propagated features]
    last_relation: Tensor  # [rows, slots]: of the pair's last event, or 0 if there was none
    meetings: PairHistory | None
    token_slots: Tensor  # [rows, length]: the slot, of all rows × slots, of a token's object
    token_is_listed: Tensor  # [rows, length]: whether that object is a shortlisted partner
    activity: Tensor  # [candidates, COUNT_FEATURES]
    profiles: SparseMatrix | None  # [candidates, relations]; see `RecentGraph.profiles`
    propagation: Propagation


class PastPairs(NamedTuple):
    """The entities that a batch's subjects have met. The candidates are chosen after these."""

    distinct_subjects: Tensor
    subject_of_row: Tensor  # [rows]: positions in `distinct_subjects`
    partners: PairCounts  # (s, any, ?) for each distinct subject
    answers: PairCounts  # (s, r, ?) for each row
    inverse_answers: PairCounts  # (s, r⁻¹, ?) for each row
    best_partners: Tensor  # [rows, prior.partners] entities: the first part of the shortlist


class PriorInputBuilder:
    """Looks up `PriorInputs` in two parts: before and after the candidates are known."""

    def __init__(self, history: History, settings: PriorSettings) -> None:
        self._history = history
        self._settings = settings
        self._read_meetings = PairHistoryReader(history, settings.meetings)

    def past_pairs(
        self, subjects: Tensor, relations: Tensor, answers: PairCounts, step: TimeStep, bound: int
    ) -> PastPairs:
        """Find the subjects' partners. `bound` is from `History.partner_bound`."""
        history, entities, padding = self._history, self._history.entity_count, step.padding
        distinct_subjects, subject_of_row = padding.distinct(subjects, entities)
        partners = history.partners(distinct_subjects, step.now, padding, bound)
        best = relevant_partners(
            partners, subject_of_row, answers, entities, self._settings.partners, padding
        )
        inverse_relations = relations ^ 1
        return PastPairs(
            distinct_subjects=distinct_subjects,
            subject_of_row=subject_of_row,
            partners=partners,
            answers=answers,
            inverse_answers=history.answers(subjects, inverse_relations, step.now, padding, bound),
            best_partners=take_or(partners.entity, best, entities),
        )

    def build(
        self,
        subjects: Tensor,
        relations: Tensor,
        window: Window,
        past: PastPairs,
        candidates: Candidates,
        step: TimeStep,
        for_training: bool,
    ) -> PriorInputs:
        """Complete the shortlists, and describe each of their slots."""
        settings, padding, partners = self._settings, step.padding, past.partners
        activity = step.activity(candidates)
        graph = step.graph(candidates)
        # Every answer is a partner, so these are all the columns that the three tables need.
        columns = Subset.of(take(candidates.place, partners.entity), candidates.size, padding)
        partner_table = PairTable(partners, past.subject_of_row, candidates, columns)
        rows = torch.arange(len(subjects), device=subjects.device)
        answer_table = PairTable(past.answers, rows, candidates, columns)

        # Weight is propagated from the best partners, and then chooses the prospects.
        shortlist = past.best_partners
        places = take(candidates.place, shortlist)
        weights = self._partner_weights(past, partner_table, answer_table, places)
        propagation = graph.propagate(subjects, relations, shortlist, weights)
        if step.paths is not None:
            propagation = propagation.extended(
                step.paths.features(
                    past.distinct_subjects, partners, past.subject_of_row, relations, candidates
                )
            )
        if settings.prospects:
            excluded = torch.cat([subjects[:, None], shortlist], dim=1)
            best_others = prospects(
                propagation, candidates, step.busiest, excluded, settings.prospects, padding
            )
            shortlist = torch.cat([shortlist, best_others], dim=1)
            places = take(candidates.place, shortlist)

        # Read each shortlisted (subject, partner) pair once, however many queries share it.
        partner_positions = partner_table[places]  # [rows, slots]
        pairs = Subset.of(partner_positions, len(partners.query), padding)
        pair_of_slot = take(pairs.place, partner_positions)
        pair_counts = partners.counts.select(pairs.ids)
        pair_subjects = take_or(past.distinct_subjects, take_or(partners.query, pairs.ids, 0), 0)
        meetings = None
        if settings.meetings:
            bags = self._read_meetings(pair_subjects, pair_counts, step.now, padding, for_training)
            meetings = PairHistory(pair_of_slot, bags)

        inverse_table = PairTable(past.inverse_answers, rows, candidates, columns)
        features = [
            take_or(count_features(past.answers.counts), answer_table[places], 0),
            take_or(count_features(past.inverse_answers.counts), inverse_table[places], 0),
            take_or(count_features(pair_counts), pair_of_slot, 0),
            take_or(activity, places, 0),
            propagation.gather(places),
        ]
        # Each token's object is compared with each best partner: [rows, length, partners].
        has_slot, slots = (window.objects[:, :, None] == past.best_partners[:, None]).max(2)
        return PriorInputs(
            shortlist=places.clamp(max=candidates.size - 1),
            is_listed=(places < candidates.size).float(),
            features=torch.cat(features, dim=2),
            last_relation=take_or(
                self._history.last_relation(pair_subjects, pair_counts), pair_of_slot, 0
            ),
            meetings=meetings,
            token_slots=rows[:, None] * shortlist.shape[1] + slots,
            token_is_listed=has_slot & window.present,
            activity=activity,
            profiles=graph.profiles(for_training) if settings.profiles else None,
            propagation=propagation,
        )

    def _partner_weights(
        self, past: PastPairs, partner_table: PairTable, answer_table: PairTable, places: Tensor
    ) -> PartnerWeights:
        """Weigh the partners at [rows, n] places by their decayed counts with the subject.

        A little of the next longer half-life leaves a quiet subject's partners some weight.
        """
        decayed = take_or(past.partners.counts.decayed, partner_table[places], 0)
        short, middle, long = decayed.unbind(2)
        short_term = None
        if self._settings.short_term:
            same_relation = take_or(past.answers.counts.decayed[:, SHORT], answer_table[places], 0)
            short_term = short + SAME_RELATION * same_relation + 0.02 * middle
        return PartnerWeights(long_term=middle + 0.1 * long, short_term=short_term)
