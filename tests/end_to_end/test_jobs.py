"""End to end, as a user works: a head node, `ray job submit`, and a real S3 server."""

import csv
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pyarrow.parquet as pq
import pytest
import requests
import torch
import yaml

from cluster.storage.folder import Folder
from data_service import describe, ingest
from tests.data_service.feeds import ICEWS_HEADER, icews_row, write
from tests.support import (
    NO_DROPOUT,
    ROOT,
    TINY,
    Run,
    as_arguments,
    command,
    final_weights,
    fit_here,
    losses_of,
    sharded_store_of,
    small_events,
    store_of,
    wait_until,
    write_benchmark,
    write_snapshots,
)
from tests.trainers import clkge
from tests.trainers.diffutkg.forecasting.helpers import HEADER, add, events
from trainers import diffutkg
from trainers.clkge.training.learner import CLKGELearner
from trainers.diffutkg.following import GAUGES
from trainers.diffutkg.settings import DiffuTKGSettings
from trainers.diffutkg.training.learner import DiffuTKGLearner
from trainers.runs.saved_model import SavedModel

# The server comes first, because jobs inherit their credentials from the head node.
# Several of these start workers three or four times, which a busy machine does slowly.
pytestmark = [pytest.mark.usefixtures("s3", "head"), pytest.mark.timeout(600)]


def on_loopback():
    """For Ray's own commands, which would otherwise look for a route to the internet."""
    return {**os.environ, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


def submit(head, *arguments):
    job = ["ray", "job", "submit", "--address", head["dashboard"], "--", "python", "-m"]
    done = subprocess.run(
        [*job, *map(str, arguments)], capture_output=True, text=True, timeout=280, env=on_loopback()
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def train_workers(head):
    token = Path(head["token_file"]).read_text()
    reply = requests.get(
        f"{head['dashboard']}/api/v0/actors", headers={"Authorization": f"Bearer {token}"}
    )
    actors = reply.json()["data"]["result"]["result"]
    return [
        a["pid"] for a in actors if (a["class_name"], a["state"]) == ("RayTrainWorker", "ALIVE")
    ]


def test_a_job_on_two_workers_through_s3_equals_one_process(head, s3, alone, tmp_path):
    graph, changes = small_events(), TINY | NO_DROPOUT
    s3.put(f"{write_benchmark(graph, tmp_path / 'files')}/", "events/small/", recursive=True)
    places = ("--data", "s3://events/small", "--run", "s3://runs/small")
    arguments = (*places, *as_arguments(changes), "cluster.workers=2", "cluster.zero_stage=2")
    log = submit(head, "trainers.diffutkg", *arguments)
    assert "Starting 2 workers" in log
    assert " left" in log
    assert "test, baseline" in log
    annotations = Path(os.environ["RAY_TMPDIR"]).glob("ray/session_latest/logs/**/annotations_*")
    assert any("valid_mrr" in file.read_text() for file in annotations)  # From ray.train.report.

    run = Run(Folder.at("s3://runs/small"))
    assert run.folder.names() == [
        *(".lease", "checkpoints", "config.yaml", "data", "history.jsonl", "metrics.json"),
        *("model", "report.html", "tensorboard"),
    ]
    settings = DiffuTKGSettings.load("default", changes)
    plain = fit_here(DiffuTKGLearner, settings, store_of(graph, tmp_path / "s"), tmp_path / "run")
    assert losses_of(run) == pytest.approx(losses_of(plain), rel=1e-4)
    test = run.metrics()["test"]
    assert test["queries"] == 2 * (graph.facts[:, 3] >= 8).sum()
    assert test["mrr"] == pytest.approx(plain.metrics()["test"]["mrr"])

    again = command("trainers.diffutkg", *arguments, "--json")
    assert "finished already" in again.stderr
    assert json.loads(again.stdout) == {"run": "s3://runs/small", **run.metrics()}
    evaluated = command("trainers.diffutkg", "evaluate", "--run", "s3://runs/small", "--json")
    assert json.loads(evaluated.stdout)["test"]["mrr"] == pytest.approx(test["mrr"])
    assert "seed is 0 there" in command("trainers.diffutkg", *arguments, "seed=1", expect=2).stderr


def test_snapshots_and_an_update_through_s3_equal_one_process(head, s3, alone, tmp_path):
    parts = clkge.snapshots()
    s3.put(f"{write_snapshots(parts[:2], tmp_path / 'old')}/", "events/old/", recursive=True)
    s3.put(f"{write_snapshots(parts[3:], tmp_path / 'new')}/0/", "events/new/", recursive=True)
    run = ("--run", "s3://runs/growing")
    log = submit(
        head, "trainers.clkge", "--data", "s3://events/old", *run, *as_arguments(clkge.SMALL)
    )
    assert "Snapshot 1, epoch 2/2" in log
    s3.rm("events/old", recursive=True)
    s3.rm("runs/growing/data", recursive=True)
    update = ("trainers.clkge", "update", "--data", "s3://events/new", *run)
    assert "Snapshot 2, epoch 2/2" in submit(head, *update, "cluster.workers=2")
    assert json.loads(command(*update, "--json").stdout)["facts_changed"] == 0

    store = store_of(clkge.graph_of([*parts[:2], parts[3]]), tmp_path / "store")
    plain = fit_here(CLKGELearner, clkge.small(), store, tmp_path / "run")
    updated = Run(Folder.at("s3://runs/growing"))
    assert updated.metrics()["model_version"] == 2
    assert losses_of(updated) == pytest.approx(losses_of(plain), rel=2e-3)


@pytest.mark.timeout(900)
def test_a_run_outlives_its_worker_and_ctrl_c_and_has_one_writer(head, alone, tmp_path):
    changes = TINY | {"train.epochs": 20, "train.patience": 20, "train.batch_size": 3}
    store, run = (
        sharded_store_of(small_events(), tmp_path / "store", shard_events=30),
        Run(Folder.at(tmp_path / "run")),
    )
    arguments = ("--data", store.folder, "--run", run.folder, *as_arguments(changes))

    def epochs():
        return len(run.history()) if "history.jsonl" in run.folder.names() else 0

    driver = subprocess.Popen(
        [sys.executable, "-m", "trainers.diffutkg", *map(str, arguments)],
        stdout=subprocess.PIPE,
        # A shell's background job inherits Ctrl-C as ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        wait_until(epochs, 240)
        psutil.Process(train_workers(head)[0]).kill()
        reached = epochs()
        assert "being written" in command("trainers.diffutkg", *arguments, expect=2).stderr
        wait_until(lambda: epochs() > reached, 240)
        driver.send_signal(signal.SIGINT)
        assert (driver.communicate(timeout=60)[0], driver.returncode) == (b"", 130)
    finally:
        driver.kill()
        driver.wait()
    wait_until(lambda: not train_workers(head), 60)
    assert "metrics.json" not in run.folder.names()

    assert "Resuming epoch" in command("trainers.diffutkg", *arguments).stderr
    assert len((run.model / "summaries").names()) == 20  # Ten files for each later shard.
    assert not store.summaries.names()
    unbroken = Run(Folder.at(tmp_path / "unbroken"))
    without_workers = changes | {"cluster.workers": 0}
    diffutkg.train(data=store.folder.url, run=unbroken.folder.url, overrides=without_workers)
    assert unbroken.metrics()["test"]["mrr"] == pytest.approx(run.metrics()["test"]["mrr"])
    assert losses_of(run) == pytest.approx(losses_of(unbroken), rel=1e-4)
    torch.testing.assert_close(final_weights(run), final_weights(unbroken), rtol=0, atol=1e-3)


def test_the_tutorial_and_an_ingest_on_ray_data(head, s3, real_data, tmp_path):
    (tmp_path / "feed").symlink_to(real_data / "raw/gdelt2")
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.S)
    lines = [shlex.split(line)[2:] for block in blocks for line in block.splitlines()]
    printed = [command(*line, cwd=tmp_path).stdout for line in lines]
    assert "UNITED STATES → confers with (04) → ?, for 2025-01-03T15:15" in printed[2]
    assert "for 2025-01-04T17:15" in printed[-1]
    assert "version 2" in printed[-1]

    write(
        tmp_path / "many.tsv",
        [["subject", "relation"], *[["police", "14"], ["china", "04"]] * 10_001],
    )
    files = ("--queries", tmp_path / "many.tsv", "--out", tmp_path / "out.parquet", "--top", 1)
    submit(head, "trainers.diffutkg", "forecast", "--run", tmp_path / "forecaster", *files)
    answers, plain = pq.read_table(tmp_path / "out.parquet"), diffutkg.load(tmp_path / "forecaster")
    assert answers["query"].to_pylist() == list(range(20_002))
    assert answers["entity"][-1] == plain.forecast(subject="china", relation="04")["entity"][0]

    s3.put(f"{real_data}/raw/gdelt2-zip/", "events/raw/", recursive=True)
    s3.put(f"{real_data}/raw/icews/", "events/raw/", recursive=True)
    rows = [ICEWS_HEADER, icews_row(32889836, "2018-06-01", "Renamed", "040", "Other")]
    s3.put(str(write(tmp_path / "revised.tab", rows)), "events/raw/revised.tab")
    submit(head, "data_service", "ingest", "s3://events/raw", "--to", "s3://events/world")
    plain, spread = ingest("s3://events/raw", tmp_path / "plain"), describe("s3://events/world")
    assert (spread["fingerprint"], spread["dropped"]) == (plain["fingerprint"], plain["dropped"])
    assert spread["dropped"]["revised"] == 1


def test_a_sweep_goes_past_a_failure_tests_only_its_winner_and_resumes(head, tmp_path):
    store = store_of(small_events(), tmp_path / "store")
    sweep = {
        "learner": "diffutkg",
        "settings": TINY,
        "variants": {
            "diverges": {"train.learning_rate": 1e30},
            "without workers": {"train.learning_rate": 0.01, "cluster.workers": 0},
        },
    }
    (tmp_path / "sweep.yaml").write_text(yaml.safe_dump(sweep))
    folder = Folder.at("s3://runs/sweep")
    arguments = (
        "trainers.sweep",
        "--config",
        tmp_path / "sweep.yaml",
        "--data",
        store.folder,
        "--run",
        folder,
    )
    log = submit(head, *arguments)
    assert "Running 2 trials at a time" in log
    assert "trials/0001" in log
    rows = list(csv.DictReader(folder.read("trials.csv").decode().splitlines()))
    assert [(row["status"], bool(row["test_mrr"])) for row in rows] == [
        ("failed", False),
        ("finished", True),
    ]
    assert "train.learning_rate" in rows[0]["cause"]
    assert SavedModel.find(folder / "trials/0001/model", 1).metrics.test is None
    assert DiffuTKGSettings.load(f"{folder}/best.yaml").train.learning_rate == 0.01

    again = command(*arguments, "--json")
    assert "starts" not in again.stderr
    assert json.loads(again.stdout)["best"]["test"] == Run(folder / "best").metrics()["test"]


def test_follow_as_a_job_exports_its_gauges_and_is_listed(head, tmp_path):
    run, changes = tmp_path / "run", TINY | {"outlook.enabled": False, "cluster.workers": 0}
    add(tmp_path / "store", events(range(10, 17)))
    diffutkg.train(data=tmp_path / "store", run=run, overrides=changes)
    write(tmp_path / "feed/17.tsv", [HEADER, *events([17])])
    follow = f"trainers.diffutkg follow --run {run} --source {tmp_path}/feed cluster.workers=0"
    entrypoint = f"MIRROR=s3://me:hunter2@events python -m {follow}"
    headers = {"Authorization": f"Bearer {Path(head['token_file']).read_text()}"}
    url = f"{head['dashboard']}/api/jobs/"
    name = requests.post(url, json={"entrypoint": entrypoint}, headers=headers).json()["job_id"]
    targets = Path(os.environ["RAY_TMPDIR"], "ray/prom_metrics_service_discovery.json")
    gauges = {}

    def has_all_gauges():
        time.sleep(1)
        for target in json.loads(targets.read_text())[0]["targets"]:
            text = requests.get(f"http://{target}/metrics", headers=headers).text
            gauges.update(re.findall(r'^ray_tidegraph_(\w+){.*run="run".*} (\S+)', text, re.M))
        return gauges.keys() >= GAUGES.keys()

    try:
        wait_until(has_all_gauges, 400)
        jobs = json.loads(command("cluster", "status", "--json").stdout)["jobs"]
        assert name in command("cluster", "status").stdout
    finally:
        requests.post(f"{url}{name}/stop", headers=headers)
    (job,) = (job for job in jobs if job["id"] == name)
    assert (job["state"], job["command"]) == ("running", entrypoint.replace("hunter2", "***"))
    (online,) = Run(Folder.at(run)).metrics()["online"]
    assert float(gauges["follow_online_mrr"]) == pytest.approx(online["mrr"])
    assert float(gauges["follow_lag_seconds"]) == pytest.approx(time.time() - 1737158400, abs=600)
    dashboard = (ROOT / "cluster/deploy/grafana.json").read_text()
    assert set(re.findall(r"ray_tidegraph_(follow_\w+)", dashboard)) == GAUGES.keys()


def test_a_damaged_store_is_one_message(tmp_path):
    store = store_of(small_events(), tmp_path / "store")
    store.folder.write(store.fact_files[0], b"not Parquet")
    done = command("trainers.diffutkg", "--data", store.folder, "--run", tmp_path / "run", expect=2)
    assert f"{store.fact_files[0]} is damaged" in done.stderr
    assert "Traceback" not in done.stderr


def test_a_bug_on_one_rank_is_reported_as_itself_and_not_retried(tmp_path):
    changes = as_arguments(TINY | {"train.batch_size": 512, "cluster.workers": 2})
    done = command("benchmarks.support.faulty", "Bug", tmp_path, *changes, expect=1, cwd=ROOT)
    assert re.search(
        r"Rank 1 failed in inputs \(faulty.py:\d+\) with ZeroDivisionError", done.stderr
    )
    assert done.stderr.count("Starting 2 workers") == 1
    assert "Traceback" not in done.stderr


def test_a_full_stream_of_batches_leaves_the_interpreter_to_the_worker(tmp_path):
    # A pause bounds this rate on any machine. Without it, there are a hundred looks a second.
    assert float(command("tests.data_service.batching.full_stream", tmp_path, cwd=ROOT).stdout) < 20


def test_a_request_beyond_the_cluster_is_refused(tmp_path):
    done = command("trainers.diffutkg", "--run", tmp_path, "cluster.workers=5", expect=2)
    assert "needs 5 CPUs, one for each worker, and this cluster has 4" in done.stderr
    assert "Traceback" not in done.stderr


def test_a_busy_cluster_gets_a_visible_bounded_wait(head, tmp_path):
    hog = (
        "import sys, ray; ray.init(log_to_driver=False)\n"
        "ray.util.placement_group([{'CPU': 4}]).wait(60); print(flush=True); sys.stdin.read()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", hog],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={**on_loopback(), "RAY_ADDRESS": head["address"]},
    ) as holder:
        holder.stdout.readline()
        done = command("trainers.diffutkg", "--run", tmp_path, "cluster.wait_seconds=1", expect=1)
    assert "Waiting for the cluster to make room" in done.stderr
    assert "cluster.wait_seconds" in done.stderr


def test_the_dashboard_is_on_loopback_and_wants_the_token(head):
    assert json.loads(command("cluster", "status", "--json").stdout) | {"jobs": []} == head
    assert requests.get(f"{head['dashboard']}/api/jobs/").status_code == 401
    ports = {int(head[key].rpartition(":")[2]) for key in ("address", "dashboard")}
    listening = [c.laddr for c in psutil.net_connections() if c.status == psutil.CONN_LISTEN]
    assert {a.ip.removeprefix("::ffff:") for a in listening if a.port in ports} == {"127.0.0.1"}


def test_down_ends_the_head_and_nothing_else(head):
    """Last in this module: it takes the shared cluster away."""
    own = [
        p
        for p in psutil.process_iter(["cmdline"])
        if head["address"] in " ".join(p.info["cmdline"] or [])
    ]
    assert len(own) > 3
    with subprocess.Popen(["bash", "-c", "exec -a raylet sleep 100"]) as bystander:
        command("cluster", "down")
        assert bystander.poll() is None
        bystander.kill()
    assert not [p for p in own if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]
    assert json.loads(command("cluster", "status", "--json").stdout) == {"running": False}
