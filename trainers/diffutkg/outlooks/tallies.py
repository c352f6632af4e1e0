"""A past, summed by cell, by actor and by group of relations.

A *rate* is a decayed count of events, divided by the equally decayed time that the files cover. So
a gap in the files lowers no rate.
"""

import math
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from data_service.core.facts import RELATION, TIME, Facts
from data_service.tensors.ragged import expand_ranges, take
from trainers.diffutkg.outlooks.past import Cells, Grouping, Past, rows_of
from trainers.diffutkg.outlooks.reports import COUNT

HALF_LIVES = (0.5, 2, 4, 7, 14, 30, 60, math.inf)
"""In time steps. A table of rates has a column for each."""
TWO_STEPS, FOUR_STEPS, WEEK, FORTNIGHT, MONTH, SLOW, ALL_TIME = range(1, 8)
FEWER_HALF_LIVES = [TWO_STEPS, WEEK, MONTH, ALL_TIME]
RATE_UNIT = 100  # Rates enter the network as log(1 + the events in so many steps).
CELL_FEATURES = len(HALF_LIVES) + len(FEWER_HALF_LIVES) + 7
TOTAL_FEATURES = len(FEWER_HALF_LIVES) + 4
QUICK_TOTALS, ALL_TIME_TOTAL = [0, 1, 5], 3  # Among those: events lately, partners, all events.


class Totals:
    """The cells' sums by some key, such as their subject."""

    def __init__(self, keys: np.ndarray, values: Tensor, scale: float) -> None:
        self.keys, rows = np.unique(keys, return_inverse=True)
        sums = values.new_zeros(len(self.keys) + 1, TOTAL_FEATURES)
        sums.index_add_(0, torch.from_numpy(rows), values)
        self.rates = sums[:, ALL_TIME_TOTAL].numpy()  # [keys + 1], over all time
        self.features = torch.from_numpy(log_rates(sums.numpy(), scale))

    def rows(self, keys: np.ndarray) -> np.ndarray:
        return rows_of(self.keys, keys)


class Tally:
    """Each cell that has had an event. Every table has one more row, for all other cells."""

    def __init__(self, past: Past, grouping: Grouping) -> None:
        self.past, self.grouping = past, grouping
        self._sizes = past.entities, grouping.count
        chosen = np.flatnonzero((grouping.of_relation >= 0).take(past.events[:, RELATION]))
        keys = Cells.of_events(past.events.take(chosen, axis=0), grouping).keys(*self._sizes)
        order = keys.argsort(kind="stable")  # Each cell's events stay in order of time.
        keys, self._event_rows = keys[order], chosen[order]
        events = past.events.take(self._event_rows, axis=0)
        times, counts_before = events[:, TIME], np.append(0, events[:, COUNT].cumsum())

        # A *visit* is a time step in which a cell has any event.
        is_new_cell = np.diff(keys, prepend=-1) != 0
        visit_starts = np.flatnonzero(is_new_cell | (np.diff(times, prepend=-1) != 0))
        self._visit_times = torch.from_numpy(times[visit_starts]).long()
        visit_bounds = np.append(visit_starts, len(keys))
        self._visit_relations = torch.from_numpy(np.diff(visit_bounds)).float()
        self._visit_events = torch.from_numpy(np.diff(counts_before[visit_bounds])).float()
        first_visits = np.flatnonzero(is_new_cell[visit_starts])
        self._bounds = torch.from_numpy(np.append(first_visits, [len(visit_starts)] * 2))
        self._event_bounds = visit_bounds[self._bounds.numpy()]
        self.keys = keys[is_new_cell]
        self.cells = Cells.of_keys(self.keys, *self._sizes)

        self.kernel = _rate_kernel(past)
        self.rates = self._sum(self.kernel, self._visit_events)  # [cells + 1, half-lives]

    def rows(self, cells: Cells) -> np.ndarray:
        return rows_of(self.keys, cells.keys(*self._sizes))

    def events_of(self, cells: Cells, last: int | None = None) -> tuple[np.ndarray, Facts]:
        """The cells' events, or the `last` ones of each, with the position of each one's cell."""
        rows = self.rows(cells)
        starts, stops = self._event_bounds[rows], self._event_bounds[rows + 1]
        if last is not None:
            starts = np.maximum(starts, stops - last)
        owners, positions = expand_ranges(torch.from_numpy(starts), torch.from_numpy(stops))
        return owners.numpy(), self.past.events.take(self._event_rows[positions.numpy()], axis=0)

    def counts_between(self, bounds: np.ndarray) -> Tensor:
        """[cells + 1, spans]. Span i holds the past's steps from `bounds[i]` up to the next."""
        if len(bounds) < 2:
            return torch.zeros(len(self.keys) + 1, 0)
        steps = np.arange(len(self.past.shares))[:, None]
        is_inside = (steps >= bounds[:-1]) & (steps < bounds[1:])
        return self._sum(torch.from_numpy(is_inside).float(), self._visit_events)

    @cached_property
    def usual_rates(self) -> np.ndarray:
        """[cells + 1]: the events of a covered step, on average over the recent ones."""
        shares, recent = self.past.shares, self.past.recent_steps
        counts = self.counts_between(np.array([len(shares) - recent, len(shares)]))[:, 0]
        return counts.double().numpy() / shares[-recent:].sum()

    @cached_property
    def features(self) -> Tensor:
        """[cells + 1, CELL_FEATURES]: how often, how evenly and how lately each has had events."""
        past, kernel, (firsts, lasts) = self.past, self.kernel, self._first_and_last_visits
        visit_rates = self._sum(kernel[:, FEWER_HALF_LIVES], None)
        distinct_rates = self._sum(kernel[:, [TWO_STEPS, MONTH]], self._visit_relations)
        square_rates = self._sum(kernel[:, [MONTH]], self._visit_events.square())
        rates = torch.cat([self.rates, visit_rates, distinct_rates, square_rates], dim=1)
        rates = torch.from_numpy(log_rates(rates.numpy(), past.scale))

        covered_since = torch.from_numpy(past.shares[::-1].cumsum()[::-1] / past.scale).float()
        nearness = (1 + covered_since).rsqrt()  # [steps]. It is 0 for what has never happened.
        visits = torch.stack([firsts, lasts, lasts - 1, lasts - 2], dim=1)
        times = take(self._visit_times, visits.clamp(min=0))
        recency = take(nearness, times) * (visits >= firsts[:, None])
        return torch.cat([rates, functional.pad(recency, (0, 0, 0, 1))], dim=1)

    @cached_property
    def by_subject(self) -> Totals:
        """Its keys are `actor_keys`."""
        return self._totals(self.actor_keys(self.cells.subjects, self.cells.groups))

    @cached_property
    def by_object(self) -> Totals:
        return self._totals(self.actor_keys(self.cells.objects, self.cells.groups))

    @cached_property
    def by_group(self) -> Totals:
        return self._totals(self.cells.groups)

    def actor_keys(self, actors: np.ndarray, groups: np.ndarray) -> np.ndarray:
        return actors * self.grouping.count + groups

    def _totals(self, keys: np.ndarray) -> Totals:
        return Totals(keys, self._summands, self.past.scale)

    @cached_property
    def _summands(self) -> Tensor:
        """[cells, TOTAL_FEATURES]. They sum to the rates of events, partners and new partners."""
        kernel = self.kernel[:, [FORTNIGHT, ALL_TIME]]
        firsts, lasts = (take(self._visit_times, one) for one in self._first_and_last_visits)
        newness = take(self.kernel[:, [FOUR_STEPS, MONTH]], firsts)
        return torch.cat([self.rates[:-1, FEWER_HALF_LIVES], take(kernel, lasts), newness], dim=1)

    @property
    def _first_and_last_visits(self) -> tuple[Tensor, Tensor]:
        return self._bounds[:-2], self._bounds[1:-1] - 1

    def _sum(self, kernel: Tensor, weights: Tensor | None) -> Tensor:
        """Sum the [steps, n] `kernel` over each cell's visits, into [cells + 1, n]."""
        return functional.embedding_bag(
            self._visit_times,
            kernel.contiguous(),
            self._bounds[:-1],
            mode="sum",
            per_sample_weights=weights,
        )


def _rate_kernel(past: Past) -> Tensor:
    """[steps, half-lives]: what an event in each step adds to each rate."""
    ages = np.arange(len(past.shares))[::-1]
    decay = np.exp2(-ages[:, None] / (np.array(HALF_LIVES) * past.scale))
    exposure = past.shares * past.busyness(past.first, past.end)
    kernel = decay / (exposure @ decay)
    return torch.from_numpy(np.where(kernel > 1e-12, kernel, 0)).float()  # Denormals are slow.


def log_rates(rates: np.ndarray, scale: float) -> np.ndarray:
    return np.log1p(rates.astype(np.float32) * (RATE_UNIT * scale))
