"""The cells that the network trains on, at several origins, with what became of them.

There are far too many cells to take all, so each is drawn with a known chance and weighted by its
inverse. The loss then estimates that of all cells, those that never had an event included.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from trainers.diffutkg.outlooks.features import FEATURES, FeatureBuilder
from trainers.diffutkg.outlooks.neighbourhood import Lexicon
from trainers.diffutkg.outlooks.network import SEGMENTS, exposure_of, windows_of
from trainers.diffutkg.outlooks.past import Cells, Chronicle, Grouping, Outcomes
from trainers.diffutkg.outlooks.tallies import FORTNIGHT, SLOW, Tally

# How a grouping's rows are divided. The others go to cells that have had an event.
FIRST_EVENT_SHARE, EMPTY_SHARE = 0.1, 0.15
# How an origin's rows are divided, between any relation, single ones and sets of them.
GROUPING_SHARES = (0.4, 0.45, 0.15)
ORIGIN_WEIGHTS = (0.4, 1.6)  # Of the first and the last one, since graphs change.


@dataclass(frozen=True)
class ExampleTable:
    features: Tensor  # [rows, FEATURES], in float16
    log_base: Tensor  # [rows]
    counts: Tensor  # [rows, windows]
    weights: Tensor  # [rows]
    origins: Tensor  # [rows]: positions in `exposure`
    exposure: Tensor  # [origins, windows, SEGMENTS]; 0 for a window that ends too late

    def __len__(self) -> int:
        return len(self.weights)


def draw_examples(
    chronicle: Chronicle,
    lexicon: Lexicon,
    origins: Sequence[int],
    stop: int,
    rows: int,
    seed: Sequence[int],
) -> ExampleTable:
    """About `rows` examples, whose windows all end before the step `stop`."""
    windows = windows_of(chronicle.scale)
    exposure = np.zeros((len(origins), len(windows), SEGMENTS), np.float32)
    # The number of rows is random. Those that stay unused never take any memory.
    features, filled = torch.empty(2 * rows, FEATURES, dtype=torch.float16), 0
    parts = [(torch.zeros(0), torch.zeros(0), torch.zeros(0), torch.zeros(0).long())]
    origin_weights = np.linspace(*ORIGIN_WEIGHTS, len(origins))
    for number, origin in enumerate(origins):
        generator = np.random.default_rng([*seed, number])
        builder = FeatureBuilder(past := chronicle.past(origin), lexicon)
        length = min(windows[-1], stop - origin, chronicle.furthest(origin) - origin)
        by_step = exposure_of(past, chronicle.coverage.shares(origin, origin + length))
        # The first window that would end too late is cut short, and the others are left out.
        lengths = np.unique(windows.clip(max=length))
        exposure[number, : len(lengths)] = by_step.cumsum(0)[lengths - 1]
        future, bounds = chronicle.between(origin, origin + length), np.append(0, windows)

        groupings = _groupings(past.relations, generator)
        for grouping, share in zip(groupings, GROUPING_SHARES, strict=True):
            tally = builder.tally(grouping)
            outcomes = Outcomes(future, grouping, past.entities, bounds)
            cells, weights = _draw(builder, tally, outcomes, share * rows / len(origins), generator)
            inputs = builder(tally, cells)
            features[filled : filled + len(cells)] = inputs.features
            filled += len(cells)
            counts = torch.from_numpy(outcomes.of(cells).cumsum(1)).float()
            row_weights = torch.from_numpy(weights * origin_weights[number]).float()
            parts.append((inputs.log_base, counts, row_weights, torch.full((len(cells),), number)))
    log_base, counts, row_weights, numbers = map(torch.cat, zip(*parts, strict=True))
    return ExampleTable(
        features[:filled], log_base, counts, row_weights, numbers, torch.from_numpy(exposure)
    )


def _groupings(relations: int, generator: np.random.Generator) -> Iterator[Grouping]:
    yield Grouping.of([], relations)
    yield Grouping.singles(relations)
    sets = int(np.exp(generator.uniform(np.log(2), np.log(max(relations / 2, 3)))))
    yield Grouping(generator.permutation(relations) % sets)


def _draw(
    builder: FeatureBuilder,
    tally: Tally,
    outcomes: Outcomes,
    rows: float,
    generator: np.random.Generator,
) -> tuple[Cells, np.ndarray]:
    """Cells with a past, those whose first event is to come, and those that stay empty."""
    sizes = builder.past.entities, tally.grouping.count
    rates = tally.rates[:-1].numpy()
    importance = np.sqrt(rates[:, FORTNIGHT] + rates[:, SLOW])
    wanted = rows * (1 - FIRST_EVENT_SHARE - EMPTY_SHARE)
    known, known_weights = _sample(tally.keys, importance, wanted, generator)

    # An actor that has never appeared is in the vocabulary only because it will.
    coming = Cells.of_keys(np.setdiff1d(outcomes.keys, tally.keys, assume_unique=True), *sizes)
    coming = coming[
        (builder.around.activity[coming.subjects] > 0)
        & (builder.around.activity[coming.objects] > 0)
    ]
    first, first_weights = _sample(
        coming.keys(*sizes), np.ones(len(coming)), rows * FIRST_EVENT_SHARE, generator
    )

    drawn, drawn_weights = _propose(builder, tally, int(rows * EMPTY_SHARE) + 1, generator)
    is_empty = (tally.rows(drawn) == len(tally.keys)) & ~outcomes.of(drawn).any(1)
    keys = np.concatenate([known, first, drawn[is_empty].keys(*sizes)])
    weights = np.concatenate([known_weights, first_weights, drawn_weights[is_empty]])
    # Each grouping and origin then weighs as much as its share of the rows.
    return Cells.of_keys(keys, *sizes), weights * rows / max(len(tally.keys), 1)


def _sample(
    keys: np.ndarray, importance: np.ndarray, wanted: float, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    chances = np.minimum(wanted * importance / (importance.sum() or 1), 1)
    is_drawn = generator.random(len(keys)) < chances
    return keys[is_drawn], 1 / chances[is_drawn]


def _propose(
    builder: FeatureBuilder, tally: Tally, count: int, generator: np.random.Generator
) -> tuple[Cells, np.ndarray]:
    """Draw any cells, with their weights. Half are of pairs that have met, in either direction."""
    pairs, groups = builder.pairs, np.arange(tally.grouping.count)
    if not len(pairs.keys):
        return pairs.cells, np.zeros(0)
    of_actor = _normalized(builder.around.activity**0.75)
    group_rates = tally.by_group.rates[tally.by_group.rows(groups)]
    of_group = _normalized(group_rates**0.75 + 0.01 * group_rates.max() ** 0.75)
    of_pair = _normalized(np.sqrt(pairs.rates[:, SLOW].double().numpy()))

    strangers = generator.choice(len(of_actor), (2, count), p=of_actor)
    met = pairs.cells[generator.choice(len(of_pair), count, p=of_pair)]
    choices = np.array(
        [strangers, strangers, [met.subjects, met.objects], [met.objects, met.subjects]]
    )
    subjects, objects = choices[generator.integers(len(choices), size=count), :, np.arange(count)].T
    cells = Cells(subjects, generator.choice(len(groups), count, p=of_group), objects)

    as_met = of_pair[pairs.rows(cells.pairs())] + of_pair[pairs.rows(cells.pairs().mirrored())]
    chances = (of_actor[subjects] * of_actor[objects] / 2 + as_met / 4) * of_group[cells.groups]
    return cells, 1 / (count * chances)


def _normalized(weights: np.ndarray) -> np.ndarray:
    return weights.astype(float) / weights.sum(dtype=float)
