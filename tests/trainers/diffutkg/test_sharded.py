"""A store of many shards trains, ranks, forecasts and updates as one that is a single shard."""

import shutil

import pytest
import torch

from cluster.storage.folder import Folder
from cluster.training.ranks import Ranks
from data_service.datasets.sources import open_data, select
from data_service.store import writing
from data_service.store.store import Store
from tests.support import NO_DROPOUT, TINY, Run, final_weights, fit_here, losses_of
from tests.trainers.diffutkg.forecasting.helpers import NAMES, add, events, update
from trainers import diffutkg
from trainers.config.recipes import flatten
from trainers.diffutkg.settings import DiffuTKGSettings
from trainers.diffutkg.training.learner import DiffuTKGLearner
from trainers.runs.saved_model import SavedModel

SHARD_EVENTS = 18
# Other half-lives than the baseline's, and windows so short that summaries leave events out.
CHANGES = {"prior.half_lives": [1, 3, 30], "prior.meetings": 2, "model.history_length": 3}
PATHS = {"prior.path_events": 50, "model.members": 2}
SETTINGS = DiffuTKGSettings.load("best", TINY | NO_DROPOUT | CHANGES | PATHS)
ASK = {"subject": NAMES[0], "relation": "visits", "top": 99}


@pytest.fixture(scope="module", autouse=True)
def small_shards():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(writing, "SHARD_EVENTS", SHARD_EVENTS)
        patch.setattr("trainers.diffutkg.scoring.baseline.RECENT_EVENTS", 40)
        yield


@pytest.fixture(scope="module")
def trained(alone, small_shards, tmp_path_factory):
    """A sharded run, and `whole`: the same weights with the same events as one shard."""
    folder = tmp_path_factory.mktemp("sharded")
    add(folder / "store", events(range(2, 26)))
    origin = open_data(folder / "store", "events")
    view = select(origin, "events", SETTINGS.data.model_copy(update={"valid_from": 0.6}))
    run, whole = Run(Folder.at(folder / "run")), Run(Folder.at(folder / "whole"))
    store = Store.create(run.own_store, view)
    fit_here(DiffuTKGLearner, SETTINGS, store, run)
    run.pin(SETTINGS, "store", store, origin)
    assert len(store.parts) >= 7

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(writing, "SHARD_EVENTS", 10**6)
        single = Store.create(whole.own_store, view)
    saved = SavedModel.find(run.model)
    SavedModel.publish(whole.model, single, saved.manifest, saved.weights())
    whole.pin(SETTINGS, "store", single, origin)
    return folder


@pytest.fixture
def folder(trained, tmp_path, monkeypatch):
    """A copy, in which nothing may read all facts of a sharded store at once."""
    shutil.copytree(trained, tmp_path, dirs_exist_ok=True)
    for config in tmp_path.glob("*/config.yaml"):
        config.write_text(config.read_text().replace(str(trained), str(tmp_path)))
    facts = Store.facts

    def guarded(store):
        assert len(store.parts) == 1
        return facts(store)

    monkeypatch.setattr(Store, "facts", guarded)
    return tmp_path


def numbers(metrics, *keys):
    flat = flatten({key: metrics[key] for key in keys})
    return {key: value for key, value in flat.items() if isinstance(value, int | float)}


def assert_same_forecast(run, reference, **question):
    found, expected = (diffutkg.forecast(r, **ASK | question) for r in (run, reference))
    assert found["entity"] == expected["entity"]
    probabilities = expected["probability"].to_pylist()
    assert found["probability"].to_pylist() == pytest.approx(probabilities, abs=1e-5)


def test_every_metric_is_that_of_the_whole_history(folder):
    keys = "valid", "test", "test_multi_step", "baseline", "uncertainty"
    expected = numbers(diffutkg.evaluate(folder / "whole"), *keys)
    assert numbers(Run(Folder.at(folder / "run")).metrics(), *keys) == pytest.approx(expected, 1e-4)
    assert numbers(diffutkg.evaluate(folder / "run"), *keys) == pytest.approx(expected, 1e-4)


def test_every_training_step_has_the_loss_that_the_whole_history_gives(folder):
    sharded, whole = (
        DiffuTKGLearner(SETTINGS, Store.find(Folder.at(folder / name / "data")), Ranks())
        for name in ("run", "whole")
    )
    model = whole.build(0, final_weights(Run(Folder.at(folder / "run"))))
    (stream,) = DiffuTKGLearner.streams(SETTINGS, sharded.store)
    for batch in list(stream.batches())[: stream.size.steps_per_epoch]:
        plain = type(batch)(**vars(batch) | {"shard": None})
        torch.testing.assert_close(model(sharded.inputs(0, batch)), model(whole.inputs(0, plain)))


def test_an_interrupted_run_ends_exactly_where_an_unbroken_one_does(folder):
    settings = DiffuTKGSettings.of(SETTINGS.flat() | {"train.checkpoint_seconds": 0})
    store, unbroken = Store.find(Folder.at(folder / "run/data")), Run(Folder.at(folder / "run"))
    for step in (11, 27):
        fit_here(DiffuTKGLearner, settings, store, folder / "broken", stop_at=(0, step))
    resumed = fit_here(DiffuTKGLearner, settings, store, folder / "broken")
    torch.testing.assert_close(final_weights(resumed), final_weights(unbroken), rtol=0, atol=0)
    assert losses_of(resumed) == losses_of(unbroken)


@pytest.mark.parametrize("at", [None, "2025-01-04", "2025-01-15", "2025-01-24"])
def test_a_forecast_is_the_same_also_after_late_events(folder, at):
    assert_same_forecast(folder / "run", folder / "whole", at=at)
    late = [
        [NAMES[0], "visits", "Newcomer", "2025-01-03"],
        [NAMES[3], "aids", NAMES[0], "2025-01-09"],
    ]
    add(folder / "store", [*late, *events([26])])
    assert_same_forecast(folder / "run", folder / "whole", at=at)


def test_a_loaded_model_reads_more_of_the_past_when_it_is_asked_about_others(folder):
    model, whole = diffutkg.load(folder / "run"), diffutkg.load(folder / "whole")
    for name in NAMES[:3]:
        found, expected = (m.forecast(**ASK | {"subject": name}) for m in (model, whole))
        probabilities = expected["probability"].to_pylist()
        assert found["probability"].to_pylist() == pytest.approx(probabilities, abs=1e-5)


def test_an_update_scores_the_same_and_keeps_the_summaries_that_still_hold(folder, monkeypatch):
    add(folder / "store", [[NAMES[0], "aids", "Newcomer", "2025-01-20"], *events(range(26, 31))])
    before = {file.name: file.stat().st_ino for file in (folder / "run/model/summaries").iterdir()}
    found = update(folder / "run")
    after = {file.name: file.stat().st_ino for file in (folder / "run/model/summaries").iterdir()}
    assert before.items() < after.items()

    monkeypatch.setattr(writing, "SHARD_EVENTS", 10**6)
    expected = update(folder / "whole")
    assert (found["new_events"], found["data"]) == (expected["new_events"], expected["data"])
    (online,), (expected_online,) = found["online"], expected["online"]
    keys = "mrr", "queries", "ece", "late", "with_newcomers"
    assert numbers(online, *keys) == pytest.approx(numbers(expected_online, *keys), 1e-4)
    assert update(folder / "run")["new_events"] == 0


def test_an_exported_model_forecasts_alone_from_its_own_summaries(folder, monkeypatch):
    add(folder / "store", events(range(26, 31)))
    diffutkg.export(folder / "run", folder / "bundle")
    shutil.rmtree(folder / "run")
    monkeypatch.delattr("data_service.history.shards.EventShards._compute")
    assert_same_forecast(folder / "bundle", folder / "whole")


def test_another_store_with_the_same_names_is_compared_event_by_event(folder):
    rows = events(range(2, 26))
    rows[-1][:3] = NAMES[0], "warns", NAMES[6]  # As many events as before, on every day.
    add(folder / "rebuilt", rows)
    assert update(folder / "run", data=folder / "rebuilt")["new_events"] == 1
