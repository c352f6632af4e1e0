"""Training time until the last snapshot's validation MRR is 0.22: CLKGE, and PyKEEN's ComplEx.

CLKGE learns the snapshots in turn. PyKEEN starts afresh at each, on all facts so far. Each side
takes, at every snapshot, the least training that gets the last one there. Building and training
are timed, in plain torch on one core; one judge ranks for both, untimed. With --search, PyKEEN's
set-ups race on the last snapshot instead.

    pip install '.[benchmarks]'
    python -m benchmarks.against_pykeen [DATA] [--search]
"""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import count
from tempfile import TemporaryDirectory
from typing import Annotated, Any, NamedTuple

import numpy as np
import torch
import typer
from pykeen.models import ComplEx
from pykeen.training import LCWATrainingLoop, SLCWATrainingLoop
from pykeen.training.callbacks import TrainingCallback
from pykeen.triples import CoreTriplesFactory

from benchmarks.support.bare import BareLoop, alone, stored
from cluster.training.ranks import Ranks
from data_service.core.facts import with_inverses
from data_service.core.growth import ROLE, SNAPSHOT, TRAIN, VALID
from data_service.store.graph_state import GraphState
from data_service.store.store import Store
from trainers.clkge.settings import CLKGESettings
from trainers.clkge.training.learner import CLKGELearner
from trainers.ranking.filtered import KnownAnswers, rank_answers
from trainers.ranking.metrics import summarize

GOAL, VALID_FACTS, CHECKS_AN_EPOCH = 0.22, 2000, 10


class SetUp(NamedTuple):
    """With inverse relations, cross-entropy, Adagrad at a constant rate and no regulariser."""

    width: int
    learning_rate: float
    batch_size: int
    negatives: int = 0
    """For each fact; 0 scores all entities."""


BEST = SetUp(16, 0.3, 512)
SEARCHED = [BEST, SetUp(16, 0.1, 256), SetUp(32, 0.3, 512), SetUp(32, 0.1, 256)]
SEARCHED += [SetUp(64, 0.3, 512), SetUp(64, 0.1, 256)]
SEARCHED += [SetUp(64, 0.3, 1024, negatives=16), SetUp(16, 0.3, 512, negatives=16)]
QUICK: dict[str, float] = {"model.width": 16, "loss.negatives": 16, "loss.n3": 0}
QUICK |= {"train.learning_rate": 0.3, "train.batch_size": 512}


class Reached(NamedTuple):
    seconds: float
    epochs: float
    mrr: float


class _EnoughError(Exception):
    pass


class Referee:
    """Ranks a sample of the last snapshot's validation facts, for both sides alike."""

    def __init__(self, store: Store) -> None:
        self.last = store.snapshots.count - 1
        self._entities, self._directed = len(store.entities), 2 * len(store.relations)
        valid = GraphState(store, self.last).held_out(self.last, VALID)
        sample = np.random.default_rng(0).permutation(valid)[:VALID_FACTS]
        self._queries = torch.from_numpy(with_inverses(sample[:, :3]))
        heads, relations, tails = torch.from_numpy(with_inverses(store.facts()[:, :3])).T
        self._known = KnownAnswers(heads * self._directed + relations, tails, self._entities)

    @torch.no_grad()
    def mrr(self, scores: Callable[[torch.Tensor, torch.Tensor, int], torch.Tensor]) -> float:
        ranks = []
        for queries in self._queries.split(256):
            heads, relations, tails = queries.T
            known = self._known.of(heads * self._directed + relations)
            ranks.append(rank_answers(scores(heads, relations, self._entities), tails, [known]))
        return summarize(torch.cat(ranks)[:, 1]).mrr or 0.0


def continual(store: Store, changes: dict[str, Any]) -> Reached:
    referee = Referee(store)
    # torch imports much for its first optimizer. PyKEEN's is built before its clock starts, too.
    torch.optim.Adagrad([torch.zeros(1)])
    for epochs in count(1):
        settings = CLKGESettings.load("default", changes | {"train.epochs": epochs})
        learner, spent = CLKGELearner(settings, store, Ranks()), 0.0
        torch.manual_seed(0)
        weights: dict[str, torch.Tensor] = {}
        sums: list[torch.Tensor] = []
        for stage in range(referee.last + 1):
            started, model = time.perf_counter(), learner.build(stage, weights)
            loop = BareLoop(learner, model, stage)
            states = [loop.optimizer.state[parameter]["sum"] for parameter in model.parameters()]
            for grown, earlier in zip(states, sums, strict=False):
                grown[: len(earlier)] = earlier
            for batch in (batches := loop.batches()):
                progress = (batch.step + 0.5) / len(batches)
                loop.optimizer.param_groups[0]["lr"] = settings.train.rate_at(progress)
                loop.step(batch)
            weights, sums = model.state_dict(), states
            spent += time.perf_counter() - started
        if (mrr := referee.mrr(model.scores)) >= GOAL or epochs == 5:
            break
    return Reached(spent, epochs, mrr)


def afresh(
    store: Store, set_up: SetUp, snapshot: int, epochs: float = 5, limit: float = np.inf
) -> Reached:
    """For `epochs`, for `limit` seconds or, on the last snapshot, until the goal."""
    facts, sizes, referee = store.facts(), store.snapshots, Referee(store)
    known = facts[(facts[:, SNAPSHOT] <= snapshot) & (facts[:, ROLE] == TRAIN)]
    triples = CoreTriplesFactory(
        torch.from_numpy(with_inverses(known[:, :3])).long(),
        sizes.entities[snapshot],
        2 * sizes.relations[snapshot],
    )
    small = partial(torch.nn.init.normal_, std=0.03)
    model = ComplEx(
        triples_factory=triples,
        embedding_dim=set_up.width,
        entity_initializer=small,
        relation_initializer=small,
        regularizer=None,
        loss="crossentropy",
        random_seed=0,
    )
    options = {
        "model": model,
        "triples_factory": triples,
        "optimizer": torch.optim.Adagrad(model.parameters(), lr=set_up.learning_rate),
        "automatic_memory_optimization": False,
    }
    if set_up.negatives:
        sampling = {"num_negs_per_pos": set_up.negatives, "corruption_scheme": ["tail"]}
        loop, rows = SLCWATrainingLoop(**options, negative_sampler_kwargs=sampling), 2 * len(known)
    else:
        loop, rows = LCWATrainingLoop(**options), len(triples.mapped_triples[:, :2].unique(dim=0))
    steps_per_epoch = -(-rows // set_up.batch_size)
    steps, started, reached = count(1), time.perf_counter(), Reached(0, 0, 0)

    class Watch(TrainingCallback):
        def post_batch(self, *_: Any, **__: Any) -> None:
            nonlocal started, reached
            step, paused = next(steps), time.perf_counter()
            reached = Reached(paused - started, step / steps_per_epoch, reached.mrr)
            if snapshot == referee.last and step % max(steps_per_epoch // CHECKS_AN_EPOCH, 1) == 0:
                mrr = referee.mrr(lambda h, r, _: model.score_t(torch.stack([h, r], 1)))
                reached, started = reached._replace(mrr=mrr), started + time.perf_counter() - paused
            if reached.mrr >= GOAL or reached.epochs >= epochs or reached.seconds >= limit:
                raise _EnoughError

    with suppress(_EnoughError):
        loop.train(triples, 100, set_up.batch_size, use_tqdm=False, callbacks=Watch())
    return reached


def retrained(store: Store) -> Reached:
    last = afresh(store, BEST, final := store.snapshots.count - 1)
    earlier = sum(afresh(store, BEST, at, last.epochs).seconds for at in range(final))
    return last._replace(seconds=last.seconds + earlier)


def main(data: Annotated[str, typer.Argument()] = "FACT", search: bool = False) -> None:
    with TemporaryDirectory() as scratch:
        store, limit = stored(data, "snapshots", scratch), np.inf
        if search:
            for set_up in SEARCHED:
                found, _ = alone(afresh, store, set_up, store.snapshots.count - 1, 5, limit)
                limit = min(limit, found.seconds) if found.mrr >= GOAL else limit
                print(set_up, found, flush=True)
            return
        sides = {
            "PyKEEN": alone(retrained, store),
            "default": alone(continual, store, {}),
            "quick": alone(continual, store, QUICK),
        }
    slow, _ = sides["PyKEEN"]
    print("| | Seconds | Epochs a snapshot | MRR | Speed-up | Peak GB |")
    for name, ((spent, epochs, mrr), gigabytes) in sides.items():
        ratio = f"{slow.seconds / spent:.1f}" if min(mrr, slow.mrr) >= GOAL else "goal missed"
        print(f"| {name} | {spent:.1f} | {epochs:.1f} | {mrr:.3f} | {ratio} | {gigabytes:.1f} |")


if __name__ == "__main__":
    typer.run(main)
