"""A model whose store is corrected or cleaned, and the upkeep of its run."""

import json
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import data_service
from cluster.common.errors import InputError
from cluster.storage.folder import Folder
from cluster.storage.lease import sole_writer
from data_service import merge, retract
from data_service.core.clock import time_label
from tests.data_service.feeds import named_facts, write
from tests.support import ROOT, Run, command, flip_bit
from tests.trainers.diffutkg.forecasting.helpers import ASK, NAMES, add, events, update
from trainers import diffutkg, runs
from trainers.diffutkg.features.context import QueryContextBuilder


def answers(run, **question):
    table = diffutkg.forecast(run, **ASK, top=99, **question)
    return dict(zip(table["entity"].to_pylist(), table["probability"].to_pylist(), strict=True))


def test_a_retracted_typo_is_no_longer_forecast_and_its_update_learns_nothing(places):
    store, run = places
    add(store, [*events([17]), [NAMES[0], "visits", "Typo", "2025-01-17"]])
    update(run)
    assert "Typo" in answers(run)
    wrong = [["subject", "relation", "object"], [NAMES[0], "visits", "Typo"]]
    retract(store, facts=write(store.with_name("wrong.tsv"), wrong))
    corrected = answers(run)
    assert "Typo" not in corrected

    result = update(run)
    assert (result["new_events"], result["withdrawn_events"], result["model_version"]) == (0, 1, 3)
    assert answers(run) == pytest.approx(corrected)
    assert named_facts(store) == named_facts_of_model(run)
    assert update(run)["model_version"] == 3


def named_facts_of_model(run):
    store = diffutkg.load(run).saved.store
    return sorted(
        (store.entities[s], store.relations[r], store.entities[o], time_label(t, store.clock))
        for s, r, o, t in store.facts().tolist()
    )


def test_a_merged_name_is_asked_and_answered_as_the_name_that_it_joined(places):
    store, run = places
    before = diffutkg.evaluate(run)["test"]
    merge(store, aliases=write(store.with_name("aliases"), [[NAMES[1], NAMES[2]]]))
    assert NAMES[1] not in answers(run)
    asked = diffutkg.forecast(run, subject=NAMES[1], relation="visits")
    assert diffutkg.about(asked)["subject"] == NAMES[2]
    assert update(run)["withdrawn_events"] > 0
    assert named_facts(store) == named_facts_of_model(run)
    assert diffutkg.evaluate(run)["test"] == before


def test_online_scoring_goes_on_after_a_far_date_is_rolled_back(places):
    store, run = places
    far = write(store.with_name("far.tsv"), [[NAMES[0], "visits", NAMES[1], "2204-01-17"]])
    data_service.ingest(far, store, keep_far_dates=True)
    update(run)
    data_service.rollback(store)
    assert diffutkg.about(diffutkg.forecast(run, **ASK))["time"] == "2025-01-17"
    add(store, events([17]))
    last = update(run)["online"][-1]
    assert (last["first"], last["queries"] > 0) == ("2025-01-17", True)


def test_a_run_is_found_and_updated_after_its_stores_version_is_cleaned_away(places):
    store, run = places
    add(store, events([17]))
    data_service.clean(store, keep=1)
    again = diffutkg.train(config=str(run / "config.yaml"), data=store, run=run)
    assert again["test"] == Run(Folder.at(run)).metrics()["test"]
    assert update(run)["online"][0]["first"] == "2025-01-17"


def test_manifests_do_not_grow_and_clean_keeps_the_record_and_the_first_model(places):
    store, run = places
    for day in range(17, 25):
        add(store, events([day]))
        result = update(run)
    days = [f"2025-01-{day}" for day in range(17, 25)]
    assert [record["first"] for record in result["online"]] == days
    assert [epoch["stage"] for epoch in Run(Folder.at(run)).history()][-8:] == list(range(1, 9))
    sizes = [file.stat().st_size for file in sorted((run / "model/manifests").iterdir())]
    assert sizes[-1] < 1.1 * sizes[3]

    loaded, before, scores = diffutkg.load(run), answers(run), diffutkg.evaluate(run)["test"]
    with sole_writer(Folder.at(run)), pytest.raises(InputError, match="being written"):
        runs.clean(run)
    done = command("trainers.runs", "clean", run, "--keep", 2, "--json")
    assert json.loads(done.stdout)["kept_versions"] == [1, 8, 9]
    assert len(list((run / "model/weights").iterdir())) == 3
    assert (answers(run), diffutkg.evaluate(run)["test"]) == (before, scores)
    assert diffutkg.rollback(run)["online"] == result["online"][:-1]
    assert runs.verify(run)["problems"] == []

    runs.clean(run, keep=1)  # This deletes the version that was loaded.
    assert loaded.forecast(**ASK, top=99)["entity"].to_pylist() == list(before)


def test_a_released_model_is_updated_cleaned_and_rolled_back(alone, tmp_path):
    folder = shutil.copytree(ROOT / "tests/stored/format-2", tmp_path / "stored")
    store, run = folder / "store", folder / "run"
    earlier = Run(Folder.at(run)).metrics()["online"]
    for day in (20, 21):
        add(store, [["e1", "visits (042)", "e2", f"2021-01-{day}"]])
        result = update(run, data=store)
    assert result["online"][:-2] == earlier
    runs.clean(run, keep=1)
    data_service.clean(store, keep=1)
    assert "online" not in diffutkg.rollback(run, to=1)


@pytest.mark.parametrize("kind", ["weights", "manifests", "facts"])
def test_a_damaged_model_is_named_in_one_line(places, kind):
    _, run = places
    file = max((run / "model" / kind).iterdir())
    flip_bit(file, 8 * (file.stat().st_size - 40))
    with pytest.raises(InputError, match=rf"^[^\n]*{file.name} is damaged[^\n]*$"):
        diffutkg.forecast(run, **ASK)
    (problem,) = runs.verify(run)["problems"]
    assert file.name in problem


def test_a_thread_never_gets_another_threads_time_step(places):
    model = diffutkg.load(places[1])

    def ask(day):
        return model.forecast(**ASK, at=f"2025-01-{day:02d}").to_pylist()

    expected = {day: ask(day) for day in (17, 5)}
    interruptions = []

    def trace(frame, event, _):
        """Before each line that looks a step up, another thread asks about a later one."""
        if frame.f_code is not QueryContextBuilder._time_step.__code__:
            return None
        if event == "line":
            interruptions.append(pool.submit(ask, 17).result())
        return trace

    with ThreadPoolExecutor(1) as pool:
        sys.settrace(trace)
        try:
            early = ask(5)
        finally:
            sys.settrace(None)
    assert early == expected[5]
    assert len(interruptions) > 2 and all(late == expected[17] for late in interruptions)
