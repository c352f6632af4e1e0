"""A command must find its default folder in every later release. The digests are from 0.2.0."""

from dataclasses import replace

import pytest
from pydantic import create_model

from data_service.datasets.sources import open_data
from trainers.config.earlier_defaults import earlier_readings
from trainers.runs.naming import digest_of
from trainers.sweep.folder import SweepFolder
from trainers.sweep.settings import Sweep
from trainers.training.spec import LearnerSpec

RELEASED = {
    ("diffutkg", "default"): "edba6679",
    ("diffutkg", "gdelt"): "552756f5",
    ("diffutkg", "large"): "3dd31677",
    ("diffutkg", "paper"): "7c432e71",
    ("diffutkg", "wide"): "01fc96d3",
    ("clkge", "default"): "68580fcc",
    ("clkge", "fine_tuning"): "5660eeb8",
    ("clkge", "large"): "47c18928",
    ("clkge", "paper"): "ee3ae69c",
    ("clkge", "replay"): "d87d367a",
    ("clkge", "retraining"): "ffceb517",
    ("clkge", "snapshot_only"): "38b4258e",
}


@pytest.fixture(scope="module")
def demos():
    return {kind: open_data("demo", kind) for kind in ("events", "snapshots")}


def with_new_setting(settings, section):
    """The class as a later release might have it: with `<section>.novelty`, 0 by default."""
    field = settings.model_fields[section]
    extended = create_model("Extended", __base__=field.annotation, novelty=(float, 0))
    default = ... if field.is_required() else extended()
    return create_model("Later", __base__=settings, **{section: (extended, default)})


@pytest.mark.parametrize(("learner", "recipe"), RELEASED)
def test_a_released_command_still_leads_to_its_folder(demos, learner, recipe):
    spec = LearnerSpec.find(learner)
    readings = [spec.settings.load(recipe), *earlier_readings(spec.settings, recipe, {})]
    assert RELEASED[learner, recipe] in [digest_of(one, demos[spec.kind]) for one in readings]


@pytest.mark.parametrize("section", ["model", "train", "cluster"])
@pytest.mark.parametrize("learner", ["diffutkg", "clkge"])
def test_a_new_setting_changes_the_folder_only_when_it_is_used(demos, learner, section):
    spec = LearnerSpec.find(learner)
    later, data = with_new_setting(spec.settings, section), demos[spec.kind]
    today = digest_of(spec.settings.load(), data)
    assert digest_of(later.load(), data) == today
    assert digest_of(later.load("default", {f"{section}.novelty": 1}), data) != today


@pytest.mark.parametrize(("name", "digest"), [("demo", "b7ac82e1"), ("clkge_scorer", "e049e27b")])
def test_a_sweep_keeps_its_folder_when_a_recipe_spells_out_a_new_default(
    demos, monkeypatch, name, digest
):
    sweep = Sweep.load(name, {"data": "demo"})
    data = demos[sweep.spec.kind]
    released = next(sweep.earlier_readings())
    assert SweepFolder.by_default(name, released, data).folder.name == f"{name}-{digest}"
    today = SweepFolder.by_default(name, sweep, data)

    later = replace(sweep.spec, settings=with_new_setting(sweep.spec.settings, "model"))
    monkeypatch.setattr(LearnerSpec, "find", lambda name: later)
    spelled_out = Sweep.load(name, {"data": "demo", "model.novelty": 0})
    assert SweepFolder.by_default(name, spelled_out, data) == today


def test_a_new_key_of_a_sweep_changes_its_folder_only_when_it_is_used(demos):
    later, today = create_model("Later", __base__=Sweep, prune=(bool, False)), Sweep.load("demo")
    usual, unused, used = (
        SweepFolder.by_default("demo", sweep, demos["events"])
        for sweep in (today, later(**dict(today)), later(**dict(today), prune=True))
    )
    assert usual == unused != used
