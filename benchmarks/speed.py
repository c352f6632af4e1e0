"""Both recipes against torch's own Transformer, and the cost of a longer history. One core.

python -m benchmarks.speed [DATA]
"""

import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.support.bare import ROUNDS, BareLoop, alone, rate, rows_in, stored
from benchmarks.support.generated import event_store
from benchmarks.support.measuring import seconds
from data_service.batching.batches import Batch
from data_service.store.store import Store
from tests.trainers.diffutkg.model.plain_denoiser import PlainDenoiser
from trainers.diffutkg.scoring.predictor import Predictor
from trainers.diffutkg.settings import DiffuTKGSettings
from trainers.diffutkg.training.learner import DiffuTKGLearner

FEWEST_STEPS = 6
STEPS = {"reference": FEWEST_STEPS, "paper": FEWEST_STEPS, "default": 60}
ENTITIES, DAYS, EVENTS_A_DAY = 7_000, 300, 250  # About those of ICEWS14.


class Speed(NamedTuple):
    training: float
    inference: float
    flops_a_query: float
    first_scores: list[list[float]]


def measure(name: str, store: Store) -> Speed:
    settings = DiffuTKGSettings.load("paper" if name == "reference" else name)
    loop = BareLoop.of(DiffuTKGLearner, settings, store)
    learner, batches = loop.learner, loop.batches(STEPS[name])
    assert isinstance(learner, DiffuTKGLearner)
    model = learner.build(0, {})
    if name == "reference":
        model.register_module("denoiser", PlainDenoiser(model.denoiser))
    predictor = Predictor(model.eval(), learner.histories.at(learner.timeline.origin))

    def scores(batch: Batch) -> torch.Tensor:
        subjects, relations, _, times = torch.from_numpy(batch.rows).T.contiguous()
        return predictor.scores(subjects, relations, int(times[0]))

    first, inference = scores(batches[0])[:16].tolist(), rate(scores, batches)
    loop = BareLoop(learner, model.train())
    training, counted = loop.rate(batches), batches[:FEWEST_STEPS]
    # It counts matrix products, but not those inside the CPU's fused attention.
    with FlopCounterMode(display=False) as counter:
        for batch in counted:
            loop.step(batch)
    return Speed(training, inference, counter.get_total_flops() / rows_in(counted), first)


def product_rate(size: int = 2048) -> float:
    """FLOP/s of one large fp32 matrix product."""
    matrix = torch.randn(size, size)
    return 2 * size**3 / min(seconds(lambda: matrix @ matrix) for _ in range(5))


def training_rate(store: Store) -> float:
    loop = BareLoop.of(DiffuTKGLearner, DiffuTKGSettings.load(), store)
    return loop.rate(loop.batches(STEPS["default"]))


def in_turns(cases: dict[str, tuple[Any, ...]]) -> dict[str, list[tuple[Any, float]]]:
    """`alone` of each case, round after round."""
    rounds = [[alone(*case) for case in cases.values()] for _ in range(ROUNDS)]
    return {name: [found[at] for found in rounds] for at, name in enumerate(cases)}


def typical(rounds: list[tuple[Speed, float]]) -> tuple[Speed, float]:
    speeds, gigabytes = zip(*rounds, strict=True)
    training, inference = median(s.training for s in speeds), median(s.inference for s in speeds)
    return speeds[0]._replace(training=training, inference=inference), max(gigabytes)


def compare_recipes(store: Store) -> None:
    peak, _ = alone(product_rate)
    rounds = in_turns({name: (measure, name, store) for name in STEPS})
    found = {name: typical(of_recipe) for name, of_recipe in rounds.items()}
    reference = found["reference"][0]
    print(f"A matrix product runs at {peak / 1e9:.0f} GFLOP/s.")
    print("| | Training, queries/s | Inference | MFLOP a query | Share of that rate | Peak GB |")
    for name, (speed, gigabytes) in found.items():
        print(
            f"| {name} | {speed.training:,.0f} ({speed.training / reference.training:.1f}×) "
            f"| {speed.inference:,.0f} ({speed.inference / reference.inference:.1f}×) "
            f"| {speed.flops_a_query / 1e6:.1f} "
            f"| {speed.flops_a_query * speed.training / peak:.0%} | {gigabytes:.1f} |"
        )
    fast, plain = (torch.tensor(speed.first_scores) for speed in (found["paper"][0], reference))
    print(f"The scores of paper and the reference differ by {(fast - plain).abs().max():.0e}.")


def compare_sizes(scratch: Path) -> None:
    sizes = {"usual": (1, 1), "ten times the days": (10, 1), "ten times as many a day": (1, 10)}
    usual, cases = None, {}
    for name, (longer, denser) in sizes.items():
        store = event_store(scratch / name, ENTITIES, [EVENTS_A_DAY * denser] * (DAYS * longer))
        cases[name] = training_rate, store
    print("| Generated events | Microseconds a query | Ratio | Peak GB |")
    for name, rounds in in_turns(cases).items():
        speed, gigabytes = map(median, zip(*rounds, strict=True))
        usual = usual or speed
        print(f"| {name} | {1e6 / speed:.0f} | {usual / speed:.2f} | {gigabytes:.1f} |")


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        compare_recipes(stored((sys.argv[1:] or ["ICEWS14"])[0], "events", temporary))
        compare_sizes(Path(temporary))
