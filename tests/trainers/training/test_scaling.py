"""How a run chooses the size of its steps, and keeps to it."""

import pytest

from cluster.common.errors import InputError
from tests.support import TINY, fit_here, losses_of, small_events, store_of
from trainers.diffutkg.settings import DiffuTKGSettings
from trainers.diffutkg.spec import SPEC
from trainers.diffutkg.training.learner import DiffuTKGLearner
from trainers.training import launch
from trainers.training.plan import plan_run
from trainers.training.scaling import describe_scale, with_scale_for


class Started(Exception):
    pass


@pytest.fixture
def start_on(tmp_path, monkeypatch):
    """Runs the command until its workers would start, and returns the scale that they get."""
    store = store_of(small_events(), tmp_path / "store")
    monkeypatch.setenv("TIDEGRAPH_STORAGE", str(tmp_path))

    def start(workers, config="default", **changes):
        def fit(plan, watch):
            raise Started(with_scale_for(plan, workers))

        monkeypatch.setattr(launch, "fit", fit)
        with pytest.raises(Started) as started:
            launch.execute(plan_run(SPEC, config, {"train": changes}, store.folder.url, None))
        return started.value.args[0]

    return start


def test_a_run_keeps_the_scale_of_its_first_workers(start_on):
    first, again = start_on(4), start_on(2)
    assert first.run == again.run
    assert first.settings.train.batch_scale == again.settings.train.batch_scale == 4
    with pytest.raises(InputError, match="batch_scale is 4 there and 1 here"):
        start_on(4, batch_scale=1)


def test_a_run_from_before_the_setting_goes_on_unscaled(start_on):
    folder = start_on(4).run.folder
    folder.write("config.yaml", folder.read("config.yaml").replace(b"  batch_scale: 4\n", b""))
    assert start_on(4).settings.train.batch_scale == 1


def test_the_papers_recipe_and_batches_that_the_user_joins_are_not_scaled(start_on):
    assert start_on(4, "paper").settings.train.batch_scale == 1
    assert start_on(4, joined_batches=4).settings.train.batch_scale == 1


@pytest.mark.parametrize(
    ("most", "steps", "scale"), [(8, 80, 8), (8, 79, 4), (6, 59, 3), (7, 69, 1), (8, 0, 1)]
)
def test_a_short_epoch_is_scaled_less(most, steps, scale):
    changes = {"train.batch_scale": most, "train.fewest_steps": 10}
    assert DiffuTKGSettings.load("default", changes).train.scale_for(steps) == scale


def test_a_scaled_run_is_one_of_joined_batches_with_higher_rates(alone, tmp_path):
    store = store_of(small_events(), tmp_path / "store")
    scaled, by_hand = (
        DiffuTKGSettings.load(
            "default", TINY | {"train": {"epochs": 2, "batch_size": 5, **changes}}
        )
        for changes in (
            {"batch_scale": 4, "fewest_steps": 6},
            {"joined_batches": 4, "learning_rate": 0.012, "weight_decay": 0.1},
        )
    )
    found = fit_here(DiffuTKGLearner, scaled, store, tmp_path / "scaled")
    assert losses_of(found) == losses_of(fit_here(DiffuTKGLearner, by_hand, store, tmp_path / "b"))
    said = describe_scale(scaled.train, DiffuTKGLearner.streams(scaled, store), workers=4)
    assert "4 batches of 5, at a learning rate of 0.012" in said
