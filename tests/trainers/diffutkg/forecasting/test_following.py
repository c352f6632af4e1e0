"""`follow`: rounds of ingest, update and clean that outlive failures and kills."""

import json
import shutil
import signal
import subprocess
import sys
import time
from itertools import count

import pytest
import torch

from cluster.common.errors import InputError
from cluster.storage.folder import Folder
from cluster.storage.lease import sole_writer
from cluster.training.engine import Engine
from data_service import describe, ingest, verify
from data_service.live import watched_files
from tests.data_service.feeds import named_reports, write
from tests.support import ROOT, Run, command, final_weights, wait_until
from tests.trainers.diffutkg.forecasting.helpers import ASK, HEADER, events
from trainers import diffutkg
from trainers.diffutkg import following
from trainers.runs import report


class Killed(BaseException):
    """Unlike an Exception, no round can report it and go on."""


@pytest.fixture(autouse=True)
def at_once(monkeypatch):
    monkeypatch.setattr(watched_files, "SETTLING_SECONDS", 0)


@pytest.fixture
def without_plots(monkeypatch):
    """They would take most of a round's time."""
    monkeypatch.setattr(report, "page", lambda *_: b"")


def drop(feed, day):
    return write(feed / f"{day}.tsv", [HEADER, *events([day])])


def test_rounds_go_on_through_failures_while_the_last_model_answers(
    places, tmp_path, monkeypatch, without_plots
):
    (store, run), feed, rounds = places, tmp_path / "feed", []

    def script():
        drop(feed, 17)
        yield
        with monkeypatch.context() as patch:
            patch.setattr(Engine, "step", lambda *_: 1 / 0)
            drop(feed, 18)
            yield
        assert diffutkg.about(diffutkg.forecast(run, **ASK))["model_version"] == 2
        with sole_writer(Folder.at(run)):
            yield
        away = store.rename(tmp_path / "away")
        yield
        away.rename(store)
        yield
        with monkeypatch.context() as patch:
            patch.delattr(following, "update_run")  # A round without news has nothing to do.
            yield
        raise Killed

    steps = script()

    def on_round(account):
        rounds.append(account)
        next(steps)

    with pytest.raises(Killed):
        diffutkg.follow(run, feed, every=0.001, keep=1, on_round=on_round)
    done = [
        (r["files"], r["new_events"] > 0, r["model_version"], len(r["problems"])) for r in rounds
    ]
    assert done == [
        *[(0, False, 1, 0), (1, True, 2, 0)],
        *[(1, False, 2, 1), (0, False, 2, 2), (0, False, 2, 2)],
        *[(0, True, 3, 0), (0, False, 3, 0)],
    ]
    causes = ("ZeroDivisionError", "is being written", "is not a store")
    assert all(cause in r["problems"][0] for cause, r in zip(causes, rounds[2:5], strict=True))
    online = Run(Folder.at(run)).metrics()["online"]
    assert [update["first"] for update in online] == ["2025-01-17", "2025-01-18"]
    assert (rounds[-1]["online_mrr"], rounds[-1]["baseline_mrr"]) == (
        online[-1]["mrr"],
        online[-1]["baseline"]["mrr"],
    )
    end_of_day_18 = 1737244800
    assert rounds[-1]["lag_seconds"] == pytest.approx(time.time() - end_of_day_18, abs=300)
    assert [file.name for file in (store / "manifests").iterdir()] == ["000003.json"]
    assert {file.stem for file in (run / "model/manifests").iterdir()} == {"000001", "000003"}


@pytest.mark.slow
def test_a_kill_at_any_write_loses_and_repeats_nothing(places, tmp_path, without_plots):
    (store, run), feed = places, tmp_path / "feed"
    drop(feed, 17)
    diffutkg.follow(run, feed, once=True)  # So that the next round has a version to clean away.
    drop(feed, 18)
    for place in places:
        shutil.copytree(place, f"{place}.before")

    def outcome():
        assert verify(store)["problems"] == verify(run)["problems"] == []
        metrics = Run(Folder.at(run)).metrics()
        return {
            "store": (describe(store), named_reports(store)),
            "updates": [(one["first"], one["events"], one["mrr"]) for one in metrics["online"]],
            "versions": [
                sorted(f.name for f in (p / "manifests").iterdir()) for p in (store, run / "model")
            ],
        }

    def follow():
        assert diffutkg.follow(run, feed, once=True, keep=1)["problems"] == []

    follow()
    unbroken, weights = outcome(), final_weights(Run(Folder.at(run)))
    for writes in count():
        for place in places:
            shutil.rmtree(place)
            shutil.copytree(f"{place}.before", place)
        try:
            with pytest.MonkeyPatch.context() as patch:
                die_after(writes, patch)
                follow()
            break
        except Killed:
            follow()
        assert outcome() == unbroken, writes
        torch.testing.assert_close(final_weights(Run(Folder.at(run))), weights)
    assert writes > 20


def die_after(writes, patch):
    """Let so many changes of files happen, and no later one, not even while unwinding.

    Leases are left out: this process lives on, so it must give them up as a dead one does.
    """
    done = count()

    def mortal(change):
        def changing(folder, *arguments):
            if folder.name not in (".lease", ".writers") and next(done) >= writes:
                raise Killed
            return change(folder, *arguments)

        return changing

    for name in ("write", "create", "remove", "remove_all", "copy_to"):
        patch.setattr(Folder, name, mortal(getattr(Folder, name)))


@pytest.mark.slow
def test_the_command_goes_on_after_a_sigkill_in_an_update(places, tmp_path):
    (store, run), feed = places, tmp_path / "feed"
    facts_before = describe(store)["facts"]
    drop(feed, 17)
    arguments = ["trainers.diffutkg", "follow", "--run", run, "--source", feed]
    with subprocess.Popen([sys.executable, "-m", *arguments], cwd=ROOT) as process:
        try:
            wait_until(lambda: (run / ".lease").exists() or process.poll(), 120)
        finally:
            process.kill()
    assert process.returncode == -signal.SIGKILL
    drop(feed, 18)
    (feed / "19.tsv").write_bytes(b"\x1f\x8b cut short")
    done = command(*arguments, "--once", "--json", expect=1, cwd=ROOT)
    assert "19.tsv is damaged" in done.stderr and "Traceback" not in done.stderr
    account = json.loads(done.stdout)
    single = ingest([tmp_path / "0.tsv", feed / "17.tsv", feed / "18.tsv"], tmp_path / "single")
    assert describe(store)["fingerprint"] == single["fingerprint"]
    learned = sum(update["events"] for update in Run(Folder.at(run)).metrics()["online"])
    assert (account["files"], learned) == (1, single["facts"] - facts_before)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"every": "often"}, "not a length of time"),
        ({"keep": 0}, "--keep 0"),
        ({"source": []}, "at least one source"),
        ({"source": "nosuchprotocol://feed"}, "Cannot list"),
        ({"date_order": "ydm"}, "--date-order"),
        ({"overrides": ["model.width=8"]}, "fixed by training"),
        ({"data": "missing"}, "not a store"),
    ],
)
def test_a_wrong_request_is_refused_before_the_first_round(places, tmp_path, options, message):
    store, run = places
    with pytest.raises(InputError, match=message):
        diffutkg.follow(run, **{"source": drop(tmp_path / "feed", 17), "once": True} | options)
    assert describe(store)["version"] == 1
