"""Whole runs, with real DeepSpeed engines and without Ray."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

from cluster.common.errors import InputError
from cluster.storage.folder import Folder
from cluster.training.ranks import Ranks
from data_service.core.facts import with_inverses
from data_service.core.growth import FactLifetimes, Snapshot
from data_service.datasets.demo_graph import demo_snapshots
from tests.support import (
    Interrupted,
    Run,
    command,
    final_weights,
    fit_here,
    fit_on_ranks,
    fit_plan,
    losses_of,
    store_of,
    write_snapshots,
)
from tests.trainers.clkge import EVERYTHING, graph_of, small, snapshots
from trainers import clkge
from trainers.clkge.metrics import SnapshotResult, continual_metrics
from trainers.clkge.settings import CLKGESettings
from trainers.clkge.training.evaluation import FilteredEvaluator, Protocol
from trainers.clkge.training.learner import CLKGELearner
from trainers.ranking.metrics import summarize

pytestmark = pytest.mark.usefixtures("alone")
GRAPH = graph_of(snapshots())


def fit(settings, folder, graph=GRAPH, stop_at=None):
    return fit_here(CLKGELearner, settings, store_of(graph, folder / "data"), folder, stop_at)


@pytest.fixture(scope="module")
def finished(alone, tmp_path_factory):
    return fit(small(), tmp_path_factory.mktemp("finished"))


@pytest.fixture
def update_here(monkeypatch):
    """Runs an update's stage on this process's engine. Returns the arguments to break it with."""
    options = {}

    monkeypatch.setattr("trainers.clkge.updates.fit", lambda plan: fit_plan(plan, **options))
    return options


def test_the_three_protocols_agree_with_a_plain_loop(finished):
    model = CLKGELearner(
        small(), store_of(GRAPH, f"{finished.folder}/data"), GRAPH.facts, Ranks()
    ).build(3, {})
    model.load_state_dict(final_weights(finished))
    lifetimes = FactLifetimes(GRAPH.facts)
    directed, stated = (
        with_inverses(GRAPH.facts[rows]).tolist()
        for rows in (lifetimes.holds(3), lifetimes.stated(3))
    )
    alive = {query[0] for query in directed}
    assert GRAPH.entities.index("lone") not in alive

    for name in ("test", "test_lkge_filter", "test_all_entities"):
        ranks = {}
        for h, r, t, snapshot, _ in (query for query in directed if query[4] == 2):
            horizon = 3 if name == "test_all_entities" else snapshot
            roles = (0, 2) if name == "test_lkge_filter" else (0, 1, 2)
            true = {q[2] for q in stated if q[:2] == [h, r] and q[3] <= horizon and q[4] in roles}
            rivals = (set(range(GRAPH.snapshots.entities[horizon])) & alive) - true
            scores = model.scores(torch.tensor([h]), torch.tensor([r]), len(GRAPH.entities))[0]
            ranks.setdefault(snapshot, []).append(
                1 + sum(bool(scores[e] > scores[t]) for e in rivals)
            )
        union = 1 / np.concatenate(list(ranks.values()))
        assert finished.metrics()[name]["queries"] == len(union)
        assert finished.metrics()[name]["mrr"] == pytest.approx(union.mean())
        if name == "test":
            by_set = [np.mean(1 / np.array(ranks[at])) if at in ranks else None for at in range(4)]
            assert finished.metrics()["matrix"][-1] == pytest.approx(by_set)


def test_forward_and_backward_transfer_of_a_known_matrix():
    names = "test", "test_lkge_filter", "test_all_entities", "valid", "valid_all_entities"
    rest = dict.fromkeys(["entities", "relations", "training_rows"], 1)
    rest["union"] = dict.fromkeys(names, summarize(torch.ones(1)))
    rows = [
        ([0.5], None),
        ([0.4, None], None),
        ([0.3, None, 0.6], 0.1),
        ([0.2, None, 0.5, 0.7], 0.2),
    ]
    metrics = continual_metrics(
        [SnapshotResult(mrr_by_test_set=r, mrr_before_training=b, **rest) for r, b in rows]
    )
    assert metrics.forward_transfer == pytest.approx(0.15)
    assert metrics.backward_transfer == pytest.approx(((0.2 - 0.5) + (0.5 - 0.6)) / 2)


def test_tables_grow_on_two_workers_under_every_zero_stage_as_on_one(tmp_path):
    store = store_of(GRAPH, tmp_path / "store")
    recipes = {f"zero-{n}": small(EVERYTHING, {"cluster.zero_stage": n}) for n in range(4)}
    recipes["accumulating"] = small({"train.accumulation": 2})
    recipes["paper"] = small({"cluster.zero_stage": 3}, config="paper")
    fit_on_ranks(
        2, [(CLKGELearner, s, store, tmp_path / name) for name, s in recipes.items()], tmp_path
    )
    references = {
        "zero": small(EVERYTHING),
        "accumulating": small(),
        "paper": small(config="paper"),
    }
    references = {name: fit(s, tmp_path / f"one-{name}") for name, s in references.items()}
    for name in recipes:
        run, reference = Run(Folder.at(tmp_path / name)), references[name.split("-")[0]]
        assert losses_of(run) == pytest.approx(losses_of(reference), rel=2e-3, abs=1e-4), name
        found, expected = (final_weights(r)["entities.rows"] for r in (run, reference))
        torch.testing.assert_close(found, expected, rtol=0, atol=2e-3)
        assert run.metrics()["test"]["queries"] == reference.metrics()["test"]["queries"]


@pytest.mark.parametrize("config", ["default", "paper"])
def test_a_run_killed_in_snapshot_3_resumes_there_and_ends_the_same(tmp_path, config):
    settings = small({"train.checkpoint_seconds": 0}, config=config)
    unbroken = fit(settings, tmp_path / "unbroken")
    for stop_at in ((1, 2), (3, 12)):
        broken = fit(settings, tmp_path / "broken", stop_at=stop_at)
    done = broken.history()
    resumed = fit(settings, tmp_path / "broken")
    assert resumed.history()[: len(done)] == done  # With their timings: they were not run again.
    torch.testing.assert_close(final_weights(resumed), final_weights(unbroken), rtol=0, atol=0)
    for key in ("test", "matrix", "forward_transfer"):
        assert resumed.metrics()[key] == unbroken.metrics()[key]


def test_the_default_never_reads_an_earlier_snapshots_training_facts(tmp_path):
    settings, graph = small({"train.epochs": 1}), graph_of(snapshots()[:2])

    class Forgetful(CLKGELearner):
        def build(self, stage, carried):
            self.facts = self.facts[(self.facts[:, 3] >= stage) | (self.facts[:, 4] != 0)]
            return super().build(stage, carried)

    forgetful = fit_here(
        Forgetful, settings, store_of(graph, tmp_path / "store"), tmp_path / "blind"
    )
    usual = fit(settings, tmp_path / "usual", graph)
    torch.testing.assert_close(final_weights(forgetful), final_weights(usual), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("config", "changes", "rows"),
    [
        ("snapshot_only", {"model.scorer": "rotate"}, "added"),
        ("retraining", {"model.scorer": "transe"}, "all"),
        ("fine_tuning", {"train.clip": 1}, "new"),
        ("replay", {"memory.replay": 15, "cluster.precision": "bf16"}, "replay"),
        ("paper", {"memory.train_later": False, "model.scorer": "complex"}, "first"),
        ("paper", {"transfer.network": False, "cluster.precision": "bf16"}, "new"),
    ],
    ids=str,
)
def test_each_way_of_learning_trains_on_the_rows_that_it_should(tmp_path, config, changes, rows):
    metrics = fit(small(changes, config=config), tmp_path).metrics()
    added, removed = (np.bincount(GRAPH.facts[GRAPH.facts[:, 4] == role, 3]) for role in (0, 3))
    expected = {
        "added": added,
        "new": added + removed,
        "all": (added - removed).cumsum(),
        "replay": added + removed + [0, 15, 15, 15],
        "first": added * [1, 0, 0, 0],
    }
    assert [s["training_rows"] for s in metrics["snapshots"]] == expected[rows].tolist()
    assert clkge.evaluate(tmp_path)["test"] == metrics["test"]


def test_on_the_demo_the_default_forgets_less_than_fine_tuning(tmp_path):
    graph, narrow = demo_snapshots(), {"model.width": 64}
    default, plain = (
        fit(CLKGESettings.load(name, narrow), tmp_path / name, graph).metrics()
        for name in ("default", "fine_tuning")
    )
    assert default["test_all_entities"]["mrr"] > plain["test_all_entities"]["mrr"] > 0.1
    assert default["backward_transfer"] > plain["backward_transfer"]


def test_a_graph_may_start_empty_and_have_nothing_held_out(tmp_path):
    graph = graph_of([Snapshot(), Snapshot([("a", "p", "b")])])
    metrics = fit(small(EVERYTHING, {"train.epochs": 20}), tmp_path, graph).metrics()
    assert (metrics["test"]["queries"], metrics["test"]["mrr"]) == (0, None)
    assert clkge.predict(tmp_path, head="a", relation="p")[0]["entity"] == "b"


def test_updates_end_where_one_run_does_and_never_lose_the_last_model(
    finished, update_here, tmp_path
):
    parts, folder = snapshots(), tmp_path / "run"
    run = fit(
        small({"train.checkpoint_seconds": 0}), folder, graph_of([parts[0], parts[1], Snapshot()])
    )
    for leftover in ("data", "checkpoints"):  # An update needs the model alone.
        (run.folder / leftover).remove_all()
    new = write_snapshots([parts[3]], tmp_path / "new") / "0"
    before = clkge.predict(folder, head="e1", relation="r0")

    update_here["stop_at"] = (3, 12)
    with pytest.raises(Interrupted):
        clkge.update(folder, new, overrides=["train.checkpoint_seconds=0"])
    assert clkge.predict(folder, head="e1", relation="r0") == before
    update_here.clear()
    result = clkge.update(folder, new)

    assert (result["model_version"], result["facts_changed"]) == (2, (GRAPH.facts[:, 3] == 3).sum())
    torch.testing.assert_close(final_weights(run), final_weights(finished), rtol=0, atol=0)
    assert result["matrix"] == finished.metrics()["matrix"]
    assert losses_of(run) == losses_of(finished)
    assert run.checkpoints.names() == []

    again = clkge.update(folder, new)
    assert again == result | {"facts_changed": 0}
    with pytest.raises(InputError, match="has been updated"):
        run.check_can_take(small({"train.epochs": 9}), "", graph_of([*parts[:2], Snapshot()]))


def test_a_plain_file_adds_a_newcomer_and_a_removal_lowers_a_score(update_here, tmp_path):
    folder, lasting = tmp_path / "run", {"train.epochs": 10, "train.patience": 10}
    first = replace(snapshots()[0], valid=[])
    run = fit(small(lasting), folder, graph_of([first]))
    (tmp_path / "new.csv").write_text("head,relation,tail\n007,r0,e3\n")
    clkge.update(folder, tmp_path / "new.csv", overrides=["train.epochs=12"])
    assert clkge.predict(folder, head="007", relation="r0")[0]["entity"] == "e3"

    head, relation, tail = first.train[0]

    def answer():
        answers = clkge.predict(folder, head=head, relation=relation, top=99)
        return next(answer for answer in answers if answer["entity"] == tail)

    before = answer()
    clkge.update(
        folder, write_snapshots([Snapshot(removed=[first.train[0]])], tmp_path / "less") / "0"
    )
    assert (before["known"], answer()["known"]) == (True, False)
    assert answer()["score"] < before["score"]
    assert [epoch["stage"] for epoch in run.history()] == [0] * 10 + [1] * 12 + [2] * 10


def test_a_copy_of_the_model_alone_can_be_updated(finished, update_here, tmp_path):
    shutil.copytree(finished.model.url, tmp_path / "copy/model")
    (tmp_path / "new.tsv").write_text("e1\tr9\te2\n")
    assert clkge.update(tmp_path / "copy", tmp_path / "new.tsv")["model_version"] == 2
    assert "model version 2" in (tmp_path / "copy/report.html").read_text()


def test_a_held_out_fact_that_is_later_trained_on_is_filtered_but_not_asked():
    b, c = ("a", "p", "b"), ("a", "p", "c")
    graph = graph_of([Snapshot(test=[b, c]), Snapshot(train=[c])])
    judge = FilteredEvaluator(graph.facts, graph.layout, 1, Ranks())
    asked = judge.held_out(0, 2)
    assert asked[:, :3].tolist() == [[0, 0, 1]]
    ranks = judge.rank(lambda h, r, n: torch.arange(3.0).repeat(len(h), 1), asked, [Protocol(0)])
    assert ranks.flatten().tolist() == [1, 3]


@pytest.mark.parametrize(
    ("data", "overrides", "message"),
    [
        ("absent", [], "neither a file of triples nor a folder"),
        ("all", [], "Give one at a time"),
        ("all/1", ["model.width=8"], "model.width was fixed by training"),
    ],
)
def test_a_bad_update_is_refused(finished, tmp_path, data, overrides, message):
    write_snapshots(snapshots(), tmp_path / "all")
    with pytest.raises(InputError, match=message):
        clkge.update(finished.folder.url, tmp_path / data, overrides=overrides)


def test_predictions_are_by_name_in_both_directions(finished):
    model = clkge.load(finished.folder.url)
    holding = GRAPH.facts[FactLifetimes(GRAPH.facts).holds(3)].tolist()
    facts = {(GRAPH.entities[h], GRAPH.relations[r], GRAPH.entities[t]) for h, r, t, *_ in holding}
    for side, true in (
        ("head", {t for h, r, t in facts if (h, r) == ("e1", "r0")}),
        ("tail", {h for h, r, t in facts if (t, r) == ("e1", "r0")}),
    ):
        answers = model.predict(relation=" R0", top=999, **{side: "E1"})
        assert {a["entity"] for a in answers} == {name for h, _, t in facts for name in (h, t)}
        assert {a["entity"] for a in answers if a["known"]} == true
        assert [a["score"] for a in answers] == sorted((a["score"] for a in answers), reverse=True)
        fresh = model.predict(relation="r0", top=3, hide_known=True, **{side: "e1"})
        assert [a["entity"] for a in fresh] == [a["entity"] for a in answers if not a["known"]][:3]

    arguments = ("--run", finished.folder, "--tail", "e1", "--relation", "r0", "--top", 999)
    assert json.loads(command("trainers.clkge", "predict", *arguments, "--json").stdout) == answers


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ({"head": "colt"}, "no entity 'colt'. Did you mean 'cold'"),
        ({"head": "lone"}, "'lone' was removed"),
        ({"head": "e1", "tail": "e2"}, "not both"),
        ({}, "a head or a tail"),
        ({"head": "e1", "top": 0}, "at least 1"),
    ],
)
def test_a_bad_question_says_why(finished, query, message):
    with pytest.raises(InputError, match=message):
        clkge.predict(finished.folder.url, relation="r0", **query)


def test_exported_vectors_carry_their_names_and_give_the_models_scores(tmp_path):
    graph = graph_of(
        [Snapshot([("007", "p", "=1+1"), ("x", "q", "007")]), Snapshot(removed=[("x", "*", "*")])]
    )
    fit(small(), tmp_path / "run", graph)
    clkge.export(tmp_path / "run", tmp_path)
    entities, relations = (
        pq.read_table(tmp_path / f"{n}.parquet").to_pydict() for n in ("entities", "relations")
    )
    assert (entities["name"], relations["name"]) == (["007", "=1+1"], ["p"])
    assert (tmp_path / "metadata.tsv").read_text() == "007\n'=1+1\n"
    np.testing.assert_allclose(
        np.loadtxt(tmp_path / "vectors.tsv"), entities["embedding"], rtol=1e-5
    )
    head, tail, relation = np.array([*entities["embedding"], *relations["embedding"]]).view(complex)
    answers = clkge.predict(tmp_path / "run", head="007", relation="p")
    (score,) = (answer["score"] for answer in answers if answer["entity"] == "=1+1")
    assert (head * relation * tail.conj()).sum().real == pytest.approx(score, rel=1e-4)


def test_the_report_compares_forgetting_with_named_runs(finished, tmp_path):
    other = fit(small(config="fine_tuning"), tmp_path / "plain <b>")
    fit(small(), tmp_path / "elsewhere", graph_of(snapshots()[:1]))
    same = {
        "data": f"{finished.folder}/data",
        "run": finished.folder.url,
        "overrides": small().flat(),
    }
    clkge.train(**same, compare=[other.folder.url])
    page = Path(finished.folder.url, "report.html").read_text()
    assert "plain &lt;b&gt;" in page
    assert f">{other.metrics()['matrix'][3][0]:.4f}<" in page
    assert page.count("background: rgb") > 10
    with pytest.raises(InputError, match="elsewhere learned from other data"):
        clkge.train(**same, compare=[tmp_path / "elsewhere"])
