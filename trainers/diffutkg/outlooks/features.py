"""What the network reads about a cell, all of it from one past."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from data_service.tensors.ragged import take
from trainers.diffutkg.outlooks.neighbourhood import PAIR_FEATURES, SLOTS, Lexicon, Neighbourhoods
from trainers.diffutkg.outlooks.past import Cells, Grouping, Past
from trainers.diffutkg.outlooks.tallies import (
    ALL_TIME_TOTAL,
    CELL_FEATURES,
    FORTNIGHT,
    QUICK_TOTALS,
    SLOW,
    TOTAL_FEATURES,
    Tally,
    Totals,
)

FEATURES = 4 * CELL_FEATURES + 6 * TOTAL_FEATURES + 3 + 6 + PAIR_FEATURES + SLOTS
GRAVITY_WEIGHT = 0.1


class Inputs(NamedTuple):
    features: Tensor  # [cells, FEATURES]
    log_base: Tensor  # [cells]: a first guess of the rate, which the network corrects


class FeatureBuilder:
    """Describes cells under any grouping, from the tallies that they share."""

    def __init__(self, past: Past, lexicon: Lexicon) -> None:
        self.past = past
        self.pairs = Tally(past, Grouping.of([], past.relations))
        self.around = Neighbourhoods(self.pairs, lexicon)

    def tally(self, grouping: Grouping) -> Tally:
        return self.pairs if grouping.is_any else Tally(self.past, grouping)

    def __call__(self, tally: Tally, cells: Cells) -> Inputs:
        pairs, subjects, objects = self.pairs, cells.subjects, cells.objects
        rows, pair_rows = tally.rows(cells), pairs.rows(cells.pairs())
        of_subject, subject_rate = _look_up(
            tally.by_subject, tally.actor_keys(subjects, cells.groups)
        )
        of_object, object_rate = _look_up(tally.by_object, tally.actor_keys(objects, cells.groups))
        of_group, group_rate = _look_up(tally.by_group, cells.groups)
        as_subject, subject_total = _look_up(pairs.by_subject, subjects)
        as_object, object_total = _look_up(pairs.by_object, objects)

        # One imagined event keeps each of these above 0.
        one_event = 1 / self.past.shares.sum()
        graph_rate = pairs.by_group.rates[0] + one_event
        group_share = (group_rate + one_event) / graph_rate
        subject_share = (subject_rate + one_event * group_share) / (subject_total + one_event)
        object_share = (object_rate + one_event * group_share) / (object_total + one_event)
        likely_share = np.minimum(subject_share * object_share / group_share, 1)
        # How often the two would meet, if every actor chose its partners by their activity alone.
        gravity = (subject_total + one_event) * (object_total + one_event) / graph_rate
        pair_rate = pairs.rates[:, SLOW].numpy()[pair_rows]
        own_rates = tally.rates.numpy()
        base = (own_rates[rows, FORTNIGHT] + own_rates[rows, SLOW]) / 2
        base = base + GRAVITY_WEIGHT * likely_share * (pair_rate + GRAVITY_WEIGHT * gravity)

        logs = np.log([group_share, subject_share, object_share, likely_share, base])
        singles = np.column_stack([*logs, subjects == objects])
        features = [
            _rows(tally.features, rows),
            _rows(tally.features, tally.rows(cells.mirrored())),
            _rows(pairs.features, pair_rows),
            _rows(pairs.features, pairs.rows(cells.pairs().mirrored())),
            *(of_subject, of_object, as_subject, as_object),
            _look_up(pairs.by_object, subjects)[0],
            _look_up(pairs.by_subject, objects)[0],
            # Only ratios describe a group. Its level would tell the network which date it is.
            of_group[:, QUICK_TOTALS] - of_group[:, [ALL_TIME_TOTAL]],
            torch.from_numpy(singles).float(),
            torch.from_numpy(self.around.describe(cells)),
            torch.from_numpy(self.around.composition(tally.grouping)[cells.groups]),
        ]
        return Inputs(torch.cat(features, dim=1), torch.from_numpy(logs[-1]).float())


def _look_up(totals: Totals, keys: np.ndarray) -> tuple[Tensor, np.ndarray]:
    rows = totals.rows(keys)
    return _rows(totals.features, rows), totals.rates[rows]


def _rows(table: Tensor, rows: np.ndarray) -> Tensor:
    return take(table, torch.from_numpy(rows))
