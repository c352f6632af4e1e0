"""What the outlook knows of the past, against plain loops, and that it knows nothing else."""

from itertools import product

import numpy as np
import pytest
import torch

from tests.support import sharded_store_of, store_of
from tests.trainers.diffutkg.outlooks.helpers import (
    ACTORS,
    LEXICON,
    builder_at,
    chronicle_of,
    graph_of,
    random_events,
)
from trainers.diffutkg.outlooks import past
from trainers.diffutkg.outlooks.examples import GROUPING_SHARES, ORIGIN_WEIGHTS, draw_examples
from trainers.diffutkg.outlooks.past import Cells, Grouping
from trainers.diffutkg.outlooks.scoring import cells_to_score
from trainers.diffutkg.outlooks.tallies import (
    CELL_FEATURES,
    HALF_LIVES,
    QUICK_TOTALS,
    TOTAL_FEATURES,
)

EVENTS = random_events(range(50))
PAIRS = np.array(list(product(range(len(ACTORS)), repeat=2)))
ALL_PAIRS = Cells(PAIRS[:, 0], 0 * PAIRS[:, 0], PAIRS[:, 1])


@pytest.fixture
def chronicle(tmp_path):
    return chronicle_of(store_of(graph_of(EVENTS), tmp_path / "whole"), EVENTS)


@pytest.mark.parametrize("relations", [(), (0,), (1, 2)])
def test_a_rate_is_the_decayed_count_over_the_decayed_covered_time(tmp_path, relations):
    events = EVENTS[(EVENTS[:, 3] < 20) | (EVENTS[:, 3] >= 30)]
    builder = builder_at(chronicle_of(store_of(graph_of(events), tmp_path), events, [(20, 30)]), 35)
    tally = builder.tally(Grouping.of(relations, 3))
    covered, rows = np.r_[0:20, 30:35], tally.rows(ALL_PAIRS)
    busyness = builder.past.busyness(0, 35)[covered]
    for row, (subject, target) in zip(rows, PAIRS, strict=True):
        times = np.array(
            [
                t
                for s, r, o, t in events.tolist()
                if (s, o) == (subject, target) and t < 35 and (r in relations or not relations)
            ]
        )
        rates = [(2 ** (times / h)).sum() / (2 ** (covered / h) @ busyness) for h in HALF_LIVES]
        assert tally.rates[row].tolist() == pytest.approx(rates, rel=1e-5, abs=1e-9)
        assert tally.usual_rates[row] == pytest.approx(len(times) / len(covered))


def test_nothing_from_the_origin_on_changes_the_cells_to_score_or_their_features(
    chronicle, tmp_path
):
    future = random_events(range(42, 60), seed=1)
    future[::2, 2] = len(ACTORS) - 1  # The hermit meets everyone.
    other = np.concatenate([EVENTS[EVENTS[:, 3] < 42], future])
    changed = chronicle_of(sharded_store_of(graph_of(other), tmp_path / "other", 100), other)
    assert len(changed.graph.store.parts) > 3
    one, two = builder_at(chronicle, 42), builder_at(changed, 42)
    for (tally, cells), (again, same) in zip(cells_to_score(one), cells_to_score(two), strict=True):
        assert len(cells)
        np.testing.assert_equal(vars(cells), vars(same))
        torch.testing.assert_close(one(tally, cells), two(again, same), rtol=0, atol=0)

    first, second = (
        draw_examples(c, LEXICON, [30, 40], 42, 500, [0]) for c in (chronicle, changed)
    )
    torch.testing.assert_close(vars(first), vars(second), rtol=0, atol=0)


def test_a_single_relation_reads_alike_under_either_grouping(chronicle):
    builder, second = (
        builder_at(chronicle, 40),
        Cells(PAIRS[:, 0], 0 * PAIRS[:, 0] + 1, PAIRS[:, 1]),
    )
    alone = builder(builder.tally(Grouping.of([1], 3)), ALL_PAIRS)
    torch.testing.assert_close(alone, builder(builder.tally(Grouping.singles(3)), second))


def test_the_weights_of_the_drawn_cells_add_up_to_all_cells(chronicle):
    builder, origin = builder_at(chronicle, 5), 5
    draws = [draw_examples(chronicle, LEXICON, [origin], 50, 60, [seed]) for seed in range(60)]
    # Rows of pairs are the only ones whose group has all of the graph's events.
    share_column = 4 * CELL_FEATURES + 6 * TOTAL_FEATURES + len(QUICK_TOTALS)
    cells, events = np.mean(
        [
            [float(weights.sum()), float(weights @ table.counts[:, 2])]
            for table in draws
            for weights in [table.weights * (table.features[:, share_column].abs() < 1e-3)]
        ],
        axis=0,
    ) / (ORIGIN_WEIGHTS[0] * GROUPING_SHARES[0] * 60 / len(builder.pairs.keys))
    assert cells == pytest.approx(len(builder.around.busiest) ** 2, rel=0.1)
    assert events == pytest.approx(np.isin(EVENTS[:, 3], range(5, 12)).sum(), rel=0.1)


def test_the_look_back_is_cut_to_the_events_that_may_be_held(chronicle, monkeypatch):
    monkeypatch.setattr(past, "MOST_EVENTS", 100)
    times = chronicle.graph.store.facts()[:, 3]
    held = chronicle.past(40)
    assert len(held.events) == np.isin(times, range(held.first, 40)).sum() <= 100
    assert np.isin(times, range(held.first - 1, 40)).sum() > 100


def test_a_weekly_cycle_is_found(tmp_path):
    events = EVENTS[(EVENTS[:, 3] % 7 != 3) | (EVENTS[:, 0] == 0)]
    cycle = chronicle_of(store_of(graph_of(events), tmp_path), events).past(49).cycle
    assert cycle[3] < 0.6 < 0.9 < np.delete(cycle, 3).min()
