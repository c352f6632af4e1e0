"""An exported model, away from its run and its store."""

import shutil

import pyarrow.parquet as pq

from tests.trainers.diffutkg.forecasting.helpers import ASK, NAMES, add, events, update
from trainers import diffutkg


def test_a_bundle_forecasts_when_the_store_and_the_run_are_gone(places, tmp_path):
    store, run = places
    add(store, events([17], [*NAMES, "Police_(Mali)"]))
    expected = diffutkg.forecast(run, **ASK)
    diffutkg.export(run, tmp_path / "bundle")
    shutil.rmtree(store)
    shutil.rmtree(run)
    assert diffutkg.forecast(tmp_path / "bundle", **ASK).to_pydict() == expected.to_pydict()
    embeddings = pq.read_table(tmp_path / "bundle/entities.parquet")
    assert set(embeddings["name"].to_pylist()) == {*NAMES, "Police_(Mali)"}


def test_a_bundle_is_updated_at_its_recipes_rate(places, tmp_path):
    store, run = places
    bundle = tmp_path / "bundle"
    diffutkg.export(run, bundle)
    add(store, events([17, 18]))
    assert update(bundle, data=store)["new_events"]
    trained, updated = (diffutkg.load(url).saved.manifest.settings for url in (run, bundle))
    assert updated["update.learning_rate"] == trained["update.learning_rate"] == 0.0006
