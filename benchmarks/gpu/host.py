"""The checks of a real host. Each says whether it passed, and what it found."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from benchmarks.gpu.steps import Steps, learner_on, waits_on_cuda
from benchmarks.support.bare import stored
from cluster.runtime.connection import ray_cluster
from cluster.storage.folder import Folder
from data_service.store.store import Store
from trainers import diffutkg
from trainers.diffutkg.scoring.predictor import Predictor
from trainers.runs.run_folder import RunFolder
from trainers.runs.saved_model import SavedModel
from trainers.training.learner import Learner
from trainers.training.loop import Loop
from trainers.training.plan import Plan
from trainers.training.spec import LearnerSpec

Outcome = tuple[bool, str]
Check = Callable[[], Outcome]
SCORED_FACTS, TOLERANCE = 256, 1e-2
LOSS_TOLERANCE = 0.05  # Compiled dropout draws other numbers.
AGREEING = 0.99  # Rounding may move a candidate at the very edge of a shortlist.
# The second epoch, when all is warm, is the one that is timed.
TWO_EPOCHS: dict[str, Any] = {"train.epochs": 2}
# The paper's model, made small. Its count of parameters stays odd.
SMALL_PAPER = {"model": {"width": 32, "feed_forward": 64, "history_length": 8}, **TWO_EPOCHS}
TIMED = [
    ("diffutkg", "default", TWO_EPOCHS),
    ("clkge", "default", {}),
    ("diffutkg", "paper", TWO_EPOCHS),
]


def checks(
    device: torch.device, stores: dict[str, Store], folder: Path
) -> Iterator[tuple[str, Check]]:
    """The most telling come first, and the slowest last, in case that time runs out."""

    def training(title: str, *recipe: Any) -> tuple[str, Check]:
        return title, lambda: trains(learner_on(device, *recipe), folder / title)

    for name, recipe, changes in TIMED:
        title, store = f"{name} {recipe}", stores[name]
        yield training(title, name, recipe, store, changes)
        yield f"{title}, against the CPU's scores", partial(agrees, name, folder / title, device)
        if device.type == "cuda":
            yield f"{title}, the host's waits", partial(never_waits, device, name, recipe, store)

    demo = stored("demo", "events", str(folder / "demo"))
    for stage, offload in ((1, False), (2, False), (3, False), (2, True)):
        title = f"ZeRO {stage}{' with offload' * offload}"
        changes = SMALL_PAPER | {"cluster.zero_stage": stage, "cluster.offload": offload}
        yield title, partial(trains_odd_model, device, demo, changes, folder / title)
    yield "through Ray", partial(trains_on_ray, device, stores["diffutkg"], folder / "ray")

    for name, recipe, changes in TIMED[:2]:  # `paper` is large products, which gain little.
        title, compiled = f"{name} {recipe}", changes | {"cluster.compile": True}
        yield training(f"{title}, compiled", name, recipe, stores[name], compiled)
        runs = folder / title, folder / f"{title}, compiled"
        yield f"{title}, compiled against plain", partial(learn_alike, name, *runs)


def trains(learner: Learner[Any, Any], folder: Path) -> Outcome:
    """In this process, with the product's loop and engine, and without the test set."""
    settings, store = learner.settings, learner.store
    run, lines = RunFolder(Folder.at(folder)), list[Any]()
    run.pin(settings, "the GPU check", store)
    plan = Plan(LearnerSpec.find(settings.learner), settings, store, run, skip_test=True)
    replace(Loop.without_ray(plan, learner), tell=lines.append).fit()
    if refused := [line for line in lines if "not compiled" in str(line)]:
        return False, refused[0]
    return _learned(SavedModel.open(run.model, learner.settings.learner))


def trains_odd_model(device: torch.device, store: Store, changes: Any, folder: Path) -> Outcome:
    """ZeRO divides its buckets in halves, so an odd count is the harder case."""
    learner = learner_on(device, "diffutkg", "paper", store, changes)
    count = sum(parameter.numel() for parameter in learner.build(0, {}).parameters())
    passed, found = trains(learner, folder)
    return passed and count % 2 == 1, f"{count:,} parameters, {found}"


def trains_on_ray(device: torch.device, store: Store, folder: Path) -> Outcome:
    place = {"cluster.device": "gpu" if device.type == "cuda" else "cpu", "cluster.workers": 1}
    with ray_cluster():
        diffutkg.train(data=store.folder.url, run=folder, overrides=TWO_EPOCHS | place)
    return _learned(SavedModel.open(RunFolder(Folder.at(folder)).model, "diffutkg"))


def learn_alike(name: str, *runs: Path) -> Outcome:
    """A wrongly compiled gradient may still lower the loss, but not as far."""
    models = (SavedModel.open(RunFolder(Folder.at(run)).model, name) for run in runs)
    plain, compiled = (saved.manifest.history[-1].loss for saved in models)
    return abs(compiled / plain - 1) < LOSS_TOLERANCE, f"last loss {compiled:.3f} and {plain:.3f}"


def agrees(name: str, run: Path, device: torch.device) -> Outcome:
    expected = _scores(name, run, torch.device("cpu"))
    is_close = (_scores(name, run, device) - expected).abs() < TOLERANCE
    of_all = float(is_close.double().mean())
    of_best = float(is_close.gather(1, expected.topk(10).indices).double().mean())
    return (
        min(of_all, of_best) >= AGREEING,
        f"{of_all:.2%} of all, and {of_best:.2%} of each query's top 10, are within {TOLERANCE}",
    )


def never_waits(device: torch.device, name: str, recipe: str, store: Store) -> Outcome:
    places = waits_on_cuda(Steps(learner_on(device, name, recipe, store)))
    return not places, ", ".join(sorted(set(places))) or "none"


def _learned(saved: SavedModel) -> Outcome:
    history, metrics = saved.manifest.history, saved.metrics
    first, *_, last = (epoch for epoch in history if not epoch.stage)
    return last.loss < first.loss, (
        f"an epoch in {last.seconds['train']:.2f} s ({last.queries_per_second:,.0f} "
        f"queries/s), all {len(history)} in {metrics.seconds.train:.1f} s, validation MRR "
        f"{metrics.valid.mrr:.3f}, {metrics.cluster.precision}"
    )


@torch.no_grad()
def _scores(name: str, run: Path, device: torch.device) -> torch.Tensor:
    saved = SavedModel.open(RunFolder(Folder.at(run)).model, name)
    learner: Any = learner_on(device, name, "default", saved.store, saved.manifest.settings)
    model = learner.build(len(saved.manifest.results) - 1, {}).to(device).eval()
    model.load_state_dict(saved.weights())
    facts = torch.from_numpy(learner.facts[-SCORED_FACTS:]).long().to(device)
    subjects, relations = facts[:, 0].contiguous(), 2 * facts[:, 1]
    if name == "clkge":
        return model.scores(subjects, relations, len(model.entities.rows)).cpu()
    now = int(learner.timeline.in_steps(learner.facts[-1:])[0, 3])
    predictor = Predictor(model, learner.histories.at(learner.timeline.time_of(now)))
    return predictor.scores(subjects, relations, now).cpu()
