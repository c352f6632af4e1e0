"""What a sweep decides without a cluster. test_jobs.py runs one."""

import csv
import math
from dataclasses import replace

import pyarrow.parquet as pq
import pytest
import yaml

from cluster.common.errors import InputError
from cluster.storage.folder import Folder
from tests.support import ROOT, small_events, store_of
from trainers.ranking.metrics import RankMetrics
from trainers.sweep.folder import SweepFolder
from trainers.sweep.preparation import open_source, prepare, selections
from trainers.sweep.report import write_results
from trainers.sweep.search import has_work, next_trial
from trainers.sweep.settings import Sweep
from trainers.sweep.trials import Trial, candidates_of
from trainers.sweep.winner import write_best_settings

RATE = "train.learning_rate"


@pytest.fixture
def load(tmp_path):
    def load(overrides=(), **tree):
        (tmp_path / "sweep.yaml").write_text(
            yaml.safe_dump({"learner": "diffutkg", **tree}, sort_keys=False)
        )
        return Sweep.load(str(tmp_path / "sweep.yaml"), overrides)

    return load


def test_trials_take_the_same_steps_on_any_number_of_workers(load):
    def scale(**settings):
        sweep = load(space={RATE: [0.1, 0.2]}, settings={"cluster.workers": 4, **settings})
        return sweep.trial_settings({RATE: 0.1}, 0).train.batch_scale

    assert (scale(), scale(**{"train.batch_scale": 4})) == (1, 4)


def scored(mrr):
    return RankMetrics(mrr=mrr, hits_at_1=0, hits_at_3=0, hits_at_10=0, queries=9)


def play(sweep, score=lambda values: 0.5, trials=()):
    trials = list(trials)
    while trial := next_trial(sweep, trials):
        trial.status, trial.queries = "finished", "q"
        trial.valid = scored(score(trial.values) + trial.seed / 100)
        trials.append(trial)
    return trials


@pytest.mark.parametrize("file", sorted((ROOT / "configs/sweeps").iterdir()), ids=lambda f: f.stem)
def test_every_shipped_sweep_has_distinct_valid_trials(file):
    sweep = Sweep.load(file.stem)
    trials = play(sweep)
    assert len({repr(sweep.trial_settings(t.values, t.seed)) for t in trials}) == len(trials) > 2


@pytest.mark.parametrize(
    ("tree", "message"),
    [
        ({"space": {"train.learnig_rate": [1]}}, "Did you mean 'train.learning_rate'"),
        ({"space": {RATE: {"grid": [0.1, -1]}}}, "greater than 0"),
        ({"space": {"model.width": {"uniform": [16, 64]}}, "budget": {"trials": 2}}, "integer"),
        ({"space": {RATE: {"log_unifrom": [1, 2]}}}, "Did you mean 'log_uniform'"),
        ({"space": {RATE: {"uniform": [2, 1]}}}, "lower end"),
        ({"space": {RATE: {"uniform": [1, 2]}}}, "budget"),
        ({"space": {RATE: [1]}, "budgit": {}}, "Did you mean 'budget'"),
        ({"variants": {"a": {}, "b": {"model.nope": 1}}}, "no setting 'model.nope'"),
        ({"space": {RATE: [1]}, "ablation": True, "asha": True}, "every cell"),
        ({"learner": "clkge", "space": {"memory.replay": [0, "all"]}, "asha": True}, "judged on"),
        ({}, "nothing to sweep"),
    ],
)
def test_a_bad_sweep_fails_before_its_first_trial(load, tree, message):
    with pytest.raises(InputError, match=message):
        load(**tree)


def test_the_space_is_covered_as_it_is_written(load):
    space = {
        "train": {"learning_rate": {"log-uniform": ["1e-4", "1e-2"]}},
        "model.layers": {"integer": [1, 3]},
        "model.heads": [2, 4],
        "model.dropout": {"choice": [0, 0.1]},
        "model.width": [8, 16],
    }
    sweep = load(["budget.trials=61", "model.width=32"], space=space, seeds=[3, 4])
    trials = play(sweep)
    assert [trial.seed for trial in trials] == [3, 4] * 30
    assert [trial.values["model.heads"] for trial in trials[:8:2]] == [2, 4, 2, 4]
    assert {trial.values["model.layers"] for trial in trials} == {1, 2, 3}
    assert 7 < sum(1e-4 <= trial.values[RATE] < 1e-3 for trial in trials[::2]) < 23
    assert sweep.trial_settings(trials[0].values, 3).model.width == 32
    assert play(sweep, trials=trials[:7]) == trials  # A resumed sweep goes on as it would have.
    assert len(play(load(space={"model.heads": {"choice": [1, 2]}}, budget={"trials": 9}))) == 2


def test_optuna_closes_in_where_random_search_does_not(load):
    def distance(search):
        sweep = load(space={RATE: {"log_uniform": [1e-6, 1]}}, search=search, budget={"trials": 30})
        trials = play(sweep, lambda values: 1 - abs(math.log10(values[RATE]) + 2) / 10)
        return sum(1 - trial.valid.mrr for trial in trials[15:])

    assert distance("optuna") < 0.7 * distance("random")


def test_time_runs_out_only_once_there_is_a_result(load):
    sweep = load(space={RATE: [1, 2, 3]})
    assert has_work(sweep, [], deadline=0)
    assert has_work(sweep, play(sweep)[:1], deadline=math.inf)
    assert not has_work(sweep, play(sweep)[:1], deadline=0)


def test_only_whole_candidates_on_the_same_queries_are_ranked_together():
    def trial(number, mrr, queries="a", status="finished"):
        return Trial(
            number, number // 2, 0, {}, queries, status, valid=scored(mrr), test=scored(1 - mrr)
        )

    trials = [trial(0, 0.1), trial(1, 0.3), trial(2, 0.3), trial(3, 0.3), trial(4, 0.9)]
    trials += [trial(5, 0.9, status="failed"), trial(6, 0.8, "b"), trial(7, 0.8, "b")]
    found = candidates_of(trials, seeds=2)
    assert [(c["candidate"], c["group"], c["rank"]) for c in found] == [
        (1, 0, 1),
        (0, 0, 2),
        (2, 0, None),
        (3, 1, 1),
    ]
    assert (found[1]["valid_mrr"], found[1]["valid_deviation"]) == pytest.approx((0.2, 0.02**0.5))


def test_views_are_prepared_once_and_compared_by_their_queries(load, tmp_path):
    data = store_of(small_events(), tmp_path / "store").folder.url
    space = {"data.since": [0, 2], "data.valid_from": [6, 7], RATE: [1, 2]}

    def prepared(**more):
        sweep = load(data=data, space=space, settings={"data.test_from": 8}, **more)
        source = open_source(sweep)
        return prepare(sweep, source, selections(sweep, source), Folder.at(tmp_path / "data"))

    queries = {(view.since, view.valid_from): one.queries for view, one in prepared().items()}
    assert len(list((tmp_path / "data").iterdir())) == 4
    assert queries[0, 6] == queries[2, 6] != queries[0, 7]
    with pytest.raises(InputError, match="different validation queries"):
        prepared(asha=True)


def test_another_sweep_is_refused_but_a_larger_budget_is_not(load, tmp_path):
    folder, tree = SweepFolder(Folder.at(tmp_path / "s")), {"space": {RATE: [1, 2]}}
    folder.pin(load(**tree), graph := small_events(), [], 0)
    folder.check_can_take(load(["budget.minutes=3", "cluster.workers=2"], **tree), graph)
    folder.check_can_take(Sweep.load(str(tmp_path / "s/sweep.yaml")), graph)
    with pytest.raises(InputError, match=r"train\.epochs is 4 there and 1 here"):
        folder.check_can_take(load(["train.epochs=1"], **tree), graph)
    with pytest.raises(InputError, match=r"model\.diffusion is True there and False here"):
        folder.check_can_take(load(["model.diffusion=false"], **tree), graph)


def test_names_stay_text_in_the_results(load, tmp_path):
    sweep = load(variants={"=1+1": {}, "<script>$a^$": {"model.layers": 1}}, seeds=[0, 1])
    trials = play(sweep)
    trials[0].milestones = {"1": 0.4}
    write_results(SweepFolder(Folder.at(tmp_path)), sweep, trials, synthetic=False)
    assert next(csv.DictReader((tmp_path / "trials.csv").open()))["variant"] == "'=1+1"
    assert pq.read_table(tmp_path / "trials.parquet")["variant"][0].as_py() == "=1+1"
    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page
    assert "0.5050 ± 0.0071" in page
    assert page.count('src="data:') == page.count("src=") == 2


def test_a_stopped_candidate_s_other_seeds_are_not_run(load):
    sweep = load(space={RATE: [1, 2]}, seeds=[5, 6], asha=True)
    first = next_trial(sweep, [])
    first.status = "stopped"
    assert [(t.candidate, t.seed) for t in play(sweep, trials=[first])] == [(0, 5), (1, 5), (1, 6)]


@pytest.mark.parametrize("order", ["variants", "axes"])
def test_a_grid_in_another_order_is_another_sweep(load, tmp_path, order):
    """Trials take the grid's cells by number, so the same cells in another order would be mixed."""
    tree = {
        "variants": {"a": {"model.layers": 1}, "b": {"model.layers": 2}},
        "space": {RATE: [1, 2], "model.heads": [2, 4]},
    }
    folder, graph = SweepFolder(Folder.at(tmp_path / "s")), small_events()
    folder.pin(load(**tree), graph, [], 0)
    folder.check_can_take(load(**tree), graph)

    key = "variants" if order == "variants" else "space"
    reordered = load(**tree | {key: dict(reversed(tree[key].items()))})
    with pytest.raises(InputError, match="holds another sweep: the order of the grid"):
        folder.check_can_take(reordered, graph)


def test_the_best_settings_are_the_leading_candidates_best_seed(load, tmp_path):
    sweep = load(space={RATE: [1, 3, 2]}, seeds=[4, 7, 5])
    trials = play(sweep, score=lambda values: values[RATE] / 10)
    best = write_best_settings(SweepFolder(Folder.at(tmp_path)), sweep, trials)
    written = yaml.safe_load((tmp_path / "best.yaml").read_text())
    assert (best.number, written["train"]["learning_rate"], written["seed"]) == (4, 3, 7)


def test_optuna_takes_a_stopped_trial_at_its_last_validation(load):
    sweep = load(space={RATE: {"log_uniform": [1e-6, 1]}}, search="optuna", budget={"trials": 13})
    finished = play(sweep, lambda values: 1 - abs(math.log10(values[RATE]) + 2) / 10)[:12]
    stopped = [
        replace(trial, status="stopped", valid=None, milestones={"1": 0.5, "2": trial.valid.mrr})
        for trial in finished
    ]
    assert next_trial(sweep, stopped).values == next_trial(sweep, finished).values
