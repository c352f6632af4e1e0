"""How fast a run answers, and whether the evidence that it gives is what its answers rest on.

python -m benchmarks.forecasts RUN
"""

import subprocess
import sys
from functools import partial
from statistics import median

import numpy as np
import torch

from benchmarks.support.measuring import seconds
from data_service.core.facts import OBJECT, SUBJECT
from data_service.history.shards import Shard
from trainers import diffutkg
from trainers.diffutkg.forecasting.forecaster import Forecaster
from trainers.diffutkg.scoring.predictor import Predictor

QUERIES, CAUSES = 10_000, 150


def speed(url: str, model: Forecaster) -> None:
    graph = model.graph
    asked = [
        {"subject": graph.entities[s], "relation": graph.relations[r]}
        for s, r, *_ in graph.store.events_of(graph.store.parts[-1])[-QUERIES:]
    ]
    flags = [f"--{role}={name}" for role, name in asked[0].items()]
    command = [sys.executable, "-m", "trainers.diffutkg", "forecast", "--run", url, *flags]
    run = partial(subprocess.run, command, check=True, capture_output=True)
    print(f"the command        {median(seconds(run) for _ in range(3)):.1f} s")
    single = median(seconds(partial(model.forecast, **one)) for one in asked[:200])
    print(f"a loaded model     {1000 * single:.1f} ms")
    batch = median(seconds(partial(model.forecast_many, asked)) for _ in range(3))
    print(f"a batch            {len(asked) / batch:,.0f} queries/s")


def causes(model: Forecaster) -> None:
    """Takes events out of the history, and sees how far a candidate's log-probability falls."""
    graph, now, chance = model.graph, model.next_step, np.random.default_rng(0)
    facts = np.concatenate(list(graph.chunks()))
    row_of = {tuple(fact): row for row, fact in enumerate(facts.tolist())}

    def score(subject: int, relation: int, candidate: int, removed: np.ndarray) -> float:
        context = model.builder.context(Shard(0, np.delete(facts, removed, 0), None))
        query = torch.tensor([subject]), torch.tensor([2 * relation]), now
        return float(Predictor(model.model, context).scores(*query).log_softmax(1)[0, candidate])

    falls = []
    for subject, relation, _, _ in chance.permutation(facts[-QUERIES:])[:CAUSES].tolist():
        answers = model.forecast(
            subject=graph.entities[subject], relation=graph.relations[relation]
        )
        answer = answers.to_pylist()[chance.integers(len(answers))]
        candidate, entity = model.entities.id_of(answer["entity"]), model.entities.id_of
        given = [
            row_of[
                entity(e["subject"]),
                model.relations.id_of(e["relation"]),
                entity(e["object"]),
                e["time"],
            ]
            for e in answer["evidence"]
        ]
        removals = [np.array([], int), np.array(given, int)]
        for actor in (subject, candidate):  # As many of their latest other events.
            own = np.flatnonzero((facts[:, [SUBJECT, OBJECT]] == actor).any(1))
            removals.append(chance.permutation(np.setdiff1d(own, given)[-64:])[: len(given)])
        whole, *without = (score(subject, relation, candidate, rows) for rows in removals)
        falls.append([whole - less for less in without])
    evidence, *others = np.array(falls).T
    print(
        f"without its evidence, a top-10 candidate's log-probability falls by {evidence.mean():.3f}"
    )
    for name, fall in zip(("subject", "candidate"), others, strict=True):
        less = np.mean(fall < evidence)
        print(f"without other events of the {name}: {fall.mean():.3f}; less in {less:.0%}")


if __name__ == "__main__":
    loaded = diffutkg.load(sys.argv[1])
    speed(sys.argv[1], loaded)
    causes(loaded)
