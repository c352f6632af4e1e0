"""Checks a host with one GPU: ZeRO and offload train, both learners are timed, scores agree.

It ends with status 1 if a check fails. With --device cpu it only rehearses itself.

    python -m benchmarks.gpu [--events DATA] [--snapshots DATA] [--device gpu|cpu]
"""

import json
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
import typer

from benchmarks.bare import backward, stored
from cluster.connection import ray_cluster
from cluster.errors import TidegraphError
from cluster.ranks import Ranks
from cluster.storage import Folder
from trainers import clkge, diffutkg
from trainers.clkge.learner import CLKGELearner
from trainers.clkge.settings import CLKGESettings
from trainers.diffutkg.learner import DiffuTKGLearner
from trainers.diffutkg.settings import DiffuTKGSettings
from trainers.run_folder import RunFolder
from trainers.saved_model import SavedModel

Check = Callable[[], tuple[bool, str]]
LEARNERS: dict[str, tuple[Any, Any]] = {
    "diffutkg": (DiffuTKGLearner, DiffuTKGSettings),
    "clkge": (CLKGELearner, CLKGESettings),
}
SCORED_FACTS, TOLERANCE = 256, 1e-2
AGREEING = 0.99  # Rounding may move a candidate at the very edge of a shortlist.


def trains(train: Callable[..., dict[str, Any]], run: Path, changes: Any) -> tuple[bool, str]:
    """For two epochs. The second, when all is warm, is the one that is timed."""
    metrics = train(run=run, overrides={"train.epochs": 2, "cluster.workers": 1, **changes})
    *_, first, last = map(json.loads, (run / "history.jsonl").read_text().splitlines())
    return last["loss"] < first["loss"], (
        f"an epoch in {last['seconds']['train']:.1f} s, {last['queries_per_second']:,.0f} "
        f"queries/s, validation MRR {last['valid_mrr']:.3f}, {metrics['cluster']['precision']}"
    )


def opened(name: str, run: Path, device: torch.device) -> tuple[Any, Any]:
    saved = SavedModel.open(RunFolder(Folder.at(run)).model, name)
    kind, settings = LEARNERS[name]
    ranks = Ranks(device=device)
    learner = kind(settings.of(saved.manifest["settings"]), saved.store, saved.store.facts(), ranks)
    model = learner.build(len(saved.manifest["results"]) - 1, {}).to(device)
    model.load_state_dict(saved.weights())
    return learner, model.eval()


@torch.no_grad()
def scores(name: str, run: Path, device: torch.device) -> torch.Tensor:
    learner, model = opened(name, run, device)
    facts = torch.from_numpy(learner.facts[-SCORED_FACTS:]).long().to(device)
    subjects, relations = facts[:, 0].contiguous(), 2 * facts[:, 1]
    if name == "clkge":
        return model.scores(subjects, relations, len(model.entities.rows)).cpu()
    now = int(learner.timeline.in_steps(learner.facts[-1:])[0, 3])
    return learner.world.predictor(model).scores(subjects, relations, now).cpu()


def agrees(name: str, run: Path, device: torch.device) -> tuple[bool, str]:
    expected = scores(name, run, torch.device("cpu"))
    is_close = (scores(name, run, device) - expected).abs() < TOLERANCE
    of_all = float(is_close.double().mean())
    of_best = float(is_close.gather(1, expected.topk(10).indices).double().mean())
    return (
        min(of_all, of_best) >= AGREEING,
        f"{of_all:.2%} of all, and {of_best:.2%} of each query's top 10, are within {TOLERANCE}",
    )


def never_waits(run: Path, device: torch.device) -> tuple[bool, str]:
    """In the forward and backward passes. The lookups before them are counted, but may wait."""
    learner, model = opened("diffutkg", run, device)
    batch = next(learner.feeds(learner.settings, learner.store)[0].deal(learner.facts, 0, 1))
    model.train()(learner.inputs(0, batch))
    with warnings.catch_warnings(record=True, action="ignore") as waits:
        warnings.filterwarnings("always", "called a synchronizing")
        torch.cuda.set_sync_debug_mode("warn")
        inputs, in_lookups = learner.inputs(0, batch), len(waits)
        backward(model(inputs))
        torch.cuda.set_sync_debug_mode("default")
    in_passes = len(waits) - in_lookups
    return not in_passes, f"{in_passes} waits in the passes, {in_lookups} in the lookups"


def checks(folder: Path, events: str, snapshots: str, device: str) -> Iterator[tuple[str, Check]]:
    place, here = {"cluster.device": device}, torch.device("cuda" if device == "gpu" else "cpu")
    for stage, offload in ((1, False), (2, False), (3, False), (2, True)):  # Stage 0 follows.
        name = f"ZeRO {stage}{' with offload' * offload}"
        changes = place | {"cluster.zero_stage": stage, "cluster.offload": offload}
        yield name, partial(trains, diffutkg.train, folder / name, changes)

    events = stored(events, "events", str(folder)).folder.url
    for name, recipe, train in (
        ("diffutkg", "default", partial(diffutkg.train, data=events)),
        ("diffutkg", "paper", partial(diffutkg.train, data=events, config="paper")),
        ("clkge", "default", partial(clkge.train, data=snapshots)),
    ):
        run = folder / f"{name}-{recipe}"
        yield f"{name} {recipe}, ZeRO 0", partial(trains, train, run, place)
        yield "  its scores, against the CPU's", partial(agrees, name, run, here)
        if name == "diffutkg" and here.type == "cuda":
            yield "  the host in its step", partial(never_waits, run, here)


def main(events: str = "ICEWS14", snapshots: str = "FACT", device: str = "gpu") -> None:
    if device == "gpu" and not torch.cuda.is_available():
        sys.exit("torch finds no GPU. `make install TORCH=...` can install a CUDA build.")
    print(torch.cuda.get_device_name() if device == "gpu" else "A rehearsal, without a GPU.")
    failures = 0
    with TemporaryDirectory() as scratch, ray_cluster():
        for name, check in checks(Path(scratch), events, snapshots, device):
            try:
                passed, found = check()
            except (TidegraphError, RuntimeError) as error:  # The other checks still say something.
                passed, found = False, str(error)
            failures += not passed
            print(f"{'ok' if passed else 'FAILED':6} {name}: {found}", flush=True)
    sys.exit(failures > 0)


if __name__ == "__main__":
    typer.run(main)
