"""New events and models reach a server and a loaded model, whole and without a failed request."""

import gc
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import data_service
from cluster.common.errors import TidegraphError
from data_service.lookup.loaded import LoadedData
from tests.support import flip_bit, wait_until
from tests.trainers.diffutkg.forecasting.helpers import add
from tests.trainers.diffutkg.outlooks.helpers import date_of, ingest_days
from tests.trainers.serve.helpers import (
    ASK,
    PAIR,
    assert_same,
    get,
    publish_other_weights,
    result_of,
    served,
)
from trainers import clkge, diffutkg, runs
from trainers.diffutkg.forecasting.forecaster import Forecaster
from trainers.diffutkg.forecasting.outlook import Outlook

OFTEN = 0.05  # Seconds between two looks for a new version.


def versions_in(reply):
    return reply["about"]["model_version"], reply["about"]["store_version"]


def wait_for_versions(client, versions):
    wait_until(lambda: versions_in(get(client, "status")) == versions, 60)


def test_each_answer_during_swaps_and_cleans_is_that_of_the_version_that_it_names(copies):
    store, run = copies
    questions = {"forecast": ASK, "outlook": PAIR, "history": PAIR}
    expected, replies, stop = {}, [], threading.Event()

    def note(versions):
        model, data = diffutkg.load(run), data_service.load(store)
        expected["forecast", versions] = result_of(model.forecast(**ASK))
        expected["outlook", versions] = result_of(model.outlook(**PAIR))
        expected["history", versions] = data.history(**PAIR)

    def keep_asking(route):
        while not stop.wait(0.01):
            reply = get(client, route, **questions[route])
            replies.append(((route, versions_in(reply)), reply))

    def wait_for_all_answers():
        wait_until(
            lambda: any(t.done() for t in tasks) or expected.keys() <= dict(replies).keys(), 90
        )

    with served(run, check_seconds=OFTEN) as client, ThreadPoolExecutor(3) as pool:
        note((1, 1))
        tasks = [pool.submit(keep_asking, route) for route in questions]
        try:
            wait_for_all_answers()
            for version in (2, 3):
                ingest_days(store, [58 + version])
                data_service.clean(store, keep=1)
                note((version - 1, version))
                wait_for_all_answers()
                publish_other_weights(run)
                runs.clean(run, keep=1)
                note((version, version))
                wait_for_all_answers()
        finally:
            stop.set()
        for task in tasks:
            task.result()
    assert expected["forecast", (1, 2)]["answers"] != expected["forecast", (2, 2)]["answers"]
    for key, reply in replies:
        assert_same(reply, expected[key])


def test_a_request_that_needs_a_cleaned_file_is_answered_from_the_newest_version(copies):
    store, run = copies
    with served(run) as client:
        data_service.retract(store, since=date_of(55))
        assert versions_in(get(client, "history")) == (1, 1)
        data_service.clean(store, keep=1)
        reply = get(client, "history")
    assert (versions_in(reply), reply["about"]["last_event"]) == ((1, 2), date_of(54))


def test_the_last_good_version_answers_while_the_newest_is_damaged(copies):
    _, run = copies
    weights = run / "model/weights"
    with served(run, check_seconds=OFTEN) as client:
        elsewhere = shutil.copytree(run, run.parent / "elsewhere")
        publish_other_weights(elsewhere)
        (file,) = (
            f for f in (elsewhere / "model/weights").iterdir() if not (weights / f.name).exists()
        )
        shutil.copy(file, weights)
        flip_bit(weights / file.name, 9000)
        (elsewhere / "model/manifests/000002.json").rename(run / "model/manifests/000002.json")

        wait_until(lambda: get(client, "status")["about"]["problem"], 60)
        assert file.name in get(client, "status")["about"]["problem"]
        assert versions_in(get(client, "forecast", **ASK)) == (1, 1)
        file.replace(weights / file.name)
        wait_for_versions(client, (2, 1))
        wait_until(lambda: not get(client, "status")["about"]["problem"], 60)


def test_nothing_holds_on_to_a_version_that_was_swapped_out(copies):
    store, run = copies

    def alive():
        kinds = [type(one) for one in gc.get_objects()]
        return [kinds.count(kind) for kind in (Forecaster, Outlook, LoadedData)]

    gc.collect()
    before = alive()
    gc.disable()  # The service must not depend on when Python happens to collect.
    try:
        with served(run, check_seconds=OFTEN) as client:
            for version in (2, 3):
                ingest_days(store, [58 + version])
                wait_for_versions(client, (1, version))
                for route, question in (
                    ("forecast", ASK),
                    ("watch", {}),
                    ("names", {}),
                    ("trend", PAIR),
                ):
                    get(client, route, **question)
                assert client.get("api/forecast", params=ASK | {"subject": "?"}).status_code == 400
            wait_until(lambda: alive() == [count + 1 for count in before], 30)
    finally:
        gc.enable()


def test_a_clkge_server_and_a_loaded_model_follow_an_update(clkge_run, labels):
    question = {"head": "Ann", "relation": "knows"}
    model = clkge.load(clkge_run, labels=labels)
    with served(clkge_run, check_seconds=OFTEN, labels=labels) as client:
        old = get(client, "predict", **question)
        assert not model.refresh()
        publish_other_weights(clkge_run)
        wait_until(lambda: get(client, "status")["about"]["model_version"] == 2, 60)
        assert model.predict(**question).as_json() == old
        assert model.refresh()
        assert get(client, "predict", **question) == model.predict(**question).as_json()
    assert model.predict(**question) != old["answers"]


def test_refresh_gives_what_a_new_load_would(copies):
    store, run = copies
    model, data = diffutkg.load(run), data_service.load(store)
    model.forecast(**ASK), model.outlook(), data.names()  # Each builds an index of the old version.
    assert (model.refresh(), data.refresh()) == (False, False)

    add(store, [["Newcomer", "visits (042)", "Hermit", date_of(60)]])
    assert (model.refresh(), data.refresh()) == (True, True)
    assert data.names("newcomer")["answers"][0]["count"] == 1
    assert diffutkg.about(model.forecast(subject="newcomer", relation="visits"))["time"] == date_of(
        61
    )
    publish_other_weights(run)
    assert (model.refresh(), model.refresh(), data.refresh()) == (True, False, False)
    assert_same(result_of(model.forecast(**ASK)), result_of(diffutkg.forecast(run, **ASK)))
    assert_same(result_of(model.outlook()), result_of(diffutkg.outlook(run)))
    assert not data_service.load("demo").refresh()


def test_refresh_finds_a_store_that_is_back_and_keeps_to_one_that_was_named(copies):
    store, run = copies
    moved = store.rename(store.parent / "moved")
    alone, given = diffutkg.load(run), diffutkg.load(run, data=moved)
    ingest_days(moved, [60])
    assert (alone.refresh(), given.refresh(), given.next_step) == (False, True, 61)
    moved.rename(store)
    assert (alone.refresh(), alone.next_step) == (True, 61)
    with pytest.raises(TidegraphError, match="is not a store"):
        given.refresh()
    assert diffutkg.about(given.forecast(**ASK))["time"] == date_of(61)


def test_a_question_that_a_refresh_interrupts_is_answered_from_one_version(copies):
    store, run = copies
    model = diffutkg.load(run)
    expected = result_of(model.forecast(**ASK, at=70))
    ingest_days(store, [60])

    class RefreshesWhenRead:
        def __str__(self):
            assert model.refresh()
            return "70"

    assert_same(result_of(model.forecast(**ASK, at=RefreshesWhenRead())), expected)
    assert diffutkg.about(model.forecast(**ASK))["last_event"] == date_of(60)
