"""Each term of the method against a plain version."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional

from cluster.training.ranks import Ranks
from data_service.core.facts import OBJECT
from data_service.core.growth import REMOVED, Snapshot
from tests.support import store_of
from tests.trainers.clkge import EVERYTHING, graph_of, small, snapshots
from tests.trainers.clkge.helpers import as_complex
from trainers.clkge.model.functions import N3
from trainers.clkge.model.snapshot_counts import SnapshotCounts
from trainers.clkge.model.touched_rows import FactsByRow
from trainers.clkge.training.learner import CLKGELearner
from trainers.ops.randomness import key_of


def learner_for(parts, settings, folder):
    graph = graph_of(parts)
    return CLKGELearner(settings, store_of(graph, folder), Ranks())


@pytest.mark.parametrize("old", [True, False])
@pytest.mark.parametrize("new", [True, False])
def test_transfer_on_a_case_worked_by_hand(tmp_path, old, new):
    parts = [
        Snapshot([("a", "p", "b"), ("b", "p", "b")]),
        Snapshot(
            [("a", "p", "c"), ("c", "p", "b"), ("a", "q", "b"), ("b", "p", "a"), ("x", "p", "y")]
        ),
    ]
    changes = {"model.scorer": "transe", "model.width": 2, "model.initial_scale": 1e-9}
    learner = learner_for(
        parts, small(changes, {"transfer": {"old": old, "new": new, "network": True}}), tmp_path
    )
    first = learner.build(0, {})
    a, b, p, p_inverse = 1.0, 10.0, 100.0, 1000.0
    first.entities.rows.data[:] = torch.tensor([[a], [b]])
    first.relations.rows.data[:] = torch.tensor([[p], [p_inverse]])
    first.entities.network.output.bias.data[:] = 0.5  # g(x) = x + 0.5 for entities.
    model = learner.build(1, first.state_dict())

    entities = [
        (1 * a + (b + p + 0.5)) / 2 if old else a,  # Eq. 1: in one fact before, and one usable now.
        (3 * b + (a + p_inverse + 0.5)) / 4 if old else b,
        ((a + p) + (b + p_inverse)) / 2 + 0.5 if new else 0,  # Eq. 3
        *(0, 0),  # x and y have no old neighbour.
    ]
    relations = [(2 * p + (a - b)) / 3, (2 * p_inverse + (b - a)) / 3] if old else [p, p_inverse]
    relations += [b - a, a - b] if new else [0, 0]  # Eq. 4
    assert model.entities.rows[:, 0].tolist() == pytest.approx(entities, abs=1e-3)
    assert model.relations.rows[:, 0].tolist() == pytest.approx(relations, abs=1e-3)
    assert model.entities.counts.tolist() == [4, 6, 2, 1, 1]


def test_a_removed_fact_no_longer_counts_for_its_rows(tmp_path):
    parts = [Snapshot([("a", "p", "b"), ("a", "p", "c")]), Snapshot(removed=[("a", "p", "b")])]
    learner = learner_for(parts, small(), tmp_path)
    model = learner.build(1, learner.build(0, {}).state_dict())
    assert model.entities.counts.tolist() == [1, 0, 1]
    assert model.relations.counts.tolist() == [1, 1]


def test_reconstruction_samples_hold_the_facts_of_one_row_each():
    facts = torch.tensor([[head, 0, tail] for head in range(5) for tail in range(head + 1)])
    by_tail = FactsByRow(facts, OBJECT)
    samples = torch.cat([by_tail.sample(key_of(step)) for step in range(10)])
    assert (samples[:, :, OBJECT] == samples[:, :1, OBJECT]).all()
    assert samples.flatten(0, 1).unique(dim=0).tolist() == facts.tolist()


def test_the_n3_penalty_has_the_gradient_of_its_value():
    rows = torch.randn(3, 4, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(N3.apply, (rows, torch.rand(3, dtype=torch.float64)))


def last_stage(settings, folder):
    """The last snapshot's model, moved away from where it started, with its batches."""
    torch.manual_seed(0)
    learner, weights = learner_for(snapshots(), settings, folder), {}
    for stage in range(4):
        before, model = weights, learner.build(stage, weights)
        for parameter in model.parameters():
            parameter.data += 0.1 * torch.randn_like(parameter)
        weights = model.state_dict()
    batches = learner.samplers(settings, learner.store)[3].batches_for_rank(learner.facts, 0, 1)
    return learner, model, before, list(batches)


def queries_of(rows):
    return [
        (*q, role) for h, r, t, _, role in rows.tolist() for q in ((h, 2 * r, t), (t, 2 * r + 1, h))
    ]


@pytest.mark.parametrize("kind", ["softmax", "logistic"])
@torch.no_grad()
def test_the_losses_equal_plain_loops(tmp_path, kind):
    loss = {"kind": kind, "weight": 0.7, "negatives_weight": 3}
    settings = small({"loss": loss, "retention": {"old_rivals": 0.9, "entities": 0.05}})
    learner, model, before, batches = last_stage(settings, tmp_path)
    batch = next(batch for batch in batches if REMOVED in batch.rows[:, 4])
    examples = learner.inputs(3, batch)
    entities, relations = model.entities.rows, model.relations.rows
    drawn = examples.entities.ids[examples.negatives].tolist()
    rows = learner.samplers(settings, learner.store)[3].select(learner.facts)
    snapshot, asked = queries_of(rows), queries_of(batch.rows)
    counts = functional.pad(before["entities.counts"], (0, 99)).tolist()
    relation_counts = functional.pad(before["relations.counts"], (0, 99)).tolist()

    def uses(entity):
        return sum(query[2] == entity for query in snapshot)

    def chance(entity):
        return 1 - (1 - 1 / len(entities)) ** 8 * (1 - uses(entity) / len(snapshot)) ** 16

    total = n3 = 0
    candidates = sorted({*drawn, *(query[2] for query in asked)})
    for index, (h, r, t, role) in enumerate(asked):
        scores = model.scores(torch.tensor([h]), torch.tensor([r]), len(entities))[0].tolist()
        if kind == "softmax":
            odds = {
                e: math.exp(scores[e])
                / (1 if e in (h, t) else chance(e))
                * (uses(e) + 0.5)
                / (uses(e) + counts[e] + 0.5)
                * (0.9 if counts[h] and relation_counts[r] and counts[e] else 1)
                for e in candidates
            }
            p = odds[t] / sum(odds.values())
        else:
            p = 1 / (1 + 3 * math.exp(-scores[t]))
            false = [
                e for e, used in zip(drawn, examples.uses_negative[index], strict=True) if used
            ]
            assert t not in false
            negatives = sum(3 * math.log1p(math.exp(scores[e]) / 3) for e in false) / 4
            total += (role != REMOVED) * negatives
        total -= math.log(1 - p if role == REMOVED else p)
        n3 += sum(
            (abs(as_complex(row.tolist())) ** 3).sum()
            for row in (entities[h], relations[r], entities[t])
        )

    held = sum(
        0.05 * counts[e] / chance(e) * (entities[e] - before["entities.rows"][e]).square().sum()
        for e in candidates
        if counts[e]
    )
    no_relations = replace(examples.relations, retention=0 * examples.relations.retention)
    losses = model(replace(examples, relations=no_relations))
    assert float(losses["facts"]) == pytest.approx(0.7 * total / 16, rel=1e-4)
    assert float(losses["n3"]) == pytest.approx(settings.loss.n3 * n3 / 16, rel=1e-4)
    assert float(losses["retention"]) == pytest.approx(
        float(held) / len(snapshot) * len(asked) / 16, rel=1e-4
    )


@pytest.mark.parametrize(("term", "strengths"), [("retention", (2, 3)), ("energy", (4, 2))])
@torch.no_grad()
def test_retention_on_touched_rows_is_equation_25_on_average(tmp_path, term, strengths):
    retention = {"entities": 2, "relations": 3, "energy": 4, "relation_share": 0.5, "tilt": 0}
    settings = small({"train.epochs": 40, "retention": retention})
    learner, model, before, batches = last_stage(settings, tmp_path)
    mean = np.mean([float(model(learner.inputs(3, batch))[term]) for batch in batches])
    whole = 0
    for strength, name in zip(strengths, ("entities", "relations"), strict=True):
        previous, rows = before[f"{name}.rows"], getattr(model, name).rows
        whole += (
            strength * before[f"{name}.counts"] @ (rows[: len(previous)] - previous).square().sum(1)
        )
    queries = 2 * settings.train.batch_size * len(batches) / 40
    assert mean == pytest.approx(float(whole) / queries, rel=0.05)


@pytest.mark.parametrize("drift", [True, False])
def test_each_loss_reaches_only_its_own_parameters_and_only_touched_rows(tmp_path, drift):
    learner, model, _, batches = last_stage(small(EVERYTHING, {"retention.drift": drift}), tmp_path)
    examples = learner.inputs(3, batches[0])
    names, parameters = zip(*model.named_parameters(), strict=True)
    reached = {}
    for name, loss in model(examples).items():
        gradients = torch.autograd.grad(loss, parameters, retain_graph=True, allow_unused=True)
        gradients = {
            n: gradient
            for n, gradient in zip(names, gradients, strict=True)
            if gradient is not None
        }
        reached[name] = {n.split(".")[1] for n in gradients if "." in n}
        if "entities.rows" in gradients:
            touched = gradients["entities.rows"].coalesce().indices()[0]
            assert touched.tolist() == examples.entities.ids.tolist()
    assert reached == {
        **dict.fromkeys(["facts", "n3", "retention", "energy"], {"rows"}),  # noqa: RUF024
        "energy_model": {"energy"},
        "network": {"network"},
    }


def test_bernoulli_sampling_corrupts_the_end_that_has_one_answer():
    facts = np.array([(0, 0, tail, 0, 0) for tail in (1, 2, 3)])  # tph = 3 and hpt = 1.
    settings, shards = small({"loss.sampling": "bernoulli"}), [facts[:2], facts[2:]]
    counts = SnapshotCounts(settings, shards, torch.zeros(4), torch.zeros(2), Ranks())
    assert counts.tail_corruption_chance().tolist() == [0.25, 0.75]
