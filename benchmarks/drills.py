"""Real failures on two real nodes. Each drill prints what happened, or ends the script.

    unshare --net sh -c 'ip link set lo up; python -m benchmarks.drills [DRILL...]'

See support/two_nodes.py for what it needs. `metrics` also needs `prometheus`.
"""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import requests
import yaml

from benchmarks.support.two_nodes import HEAD, METRICS_PORT, WORKER, Job, TwoNodes, wait_until
from cluster.storage.folder import Folder
from trainers.runs.saved_model import SavedModel

DEPLOY = Path(__file__).parent.parent / "cluster/deploy"
# Dropout and sampled candidates differ by rank. Without them, and with steps of one size, any
# number of workers has one result.
SMALL = [
    "--config=wide",
    *("model.width=32", "model.heads=2", "model.feed_forward=32", "model.layers=1"),
    *("model.dropout=0", "model.entity_dropout=0", "prior.partners=8", "prior.recent_events=512"),
    *("train.epochs=6", "train.patience=6", "train.batch_size=48", "train.checkpoint_seconds=1"),
    "train.batch_scale=1",
]
LEARNERS = {"diffutkg": SMALL, "clkge": ["model.width=32", "train.epochs=2", "train.batch_scale=1"]}


def train(run: str, *changes: str, learner: str = "diffutkg", before: str = "") -> Job:
    return Job(f"trainers.{learner}", "--run", run, *LEARNERS[learner], *changes, before=before)


def report(drill: str, result: str, since: float) -> None:
    print(f"{drill} ({time.monotonic() - since:.0f} s): {result}", flush=True)


def same_result(run: str, reference: str) -> str:
    models = [SavedModel.find(Folder.at(f"{url}/model")) for url in (run, reference)]
    one, other = (model.metrics.as_json()["test"]["mrr"] for model in models if model)
    if abs(one - other) > 0.002:
        sys.exit(f"{run} has test MRR {one}, and {reference} {other}.")
    return f"test MRR {one:.5f}, against {other:.5f} unbroken on one node"


def checkpoint_of(run: str) -> str:
    return max((Folder.at(run) / "checkpoints").names(), default="")


def go_on(job: Job, run: str) -> None:
    """Until the run has saved another checkpoint."""
    before = checkpoint_of(run)
    job.wait_for(lambda: checkpoint_of(run) > before)


def nodes(cluster: TwoNodes) -> None:
    for learner in LEARNERS:
        job = train(f"s3://runs/two-{learner}", learner=learner)
        job.end("SUCCEEDED", "Starting 2 workers")
        result = same_result(f"s3://runs/two-{learner}", f"s3://runs/one-{learner}")
        report(f"{learner} on two nodes", result, job.started)
    job = train("/tmp/run")
    report("a local path", job.end("FAILED", "cannot see"), job.started)


def metrics(cluster: TwoNodes) -> None:
    """The bare command, watched through Prometheus with the Grafana file's own queries."""
    config = yaml.safe_load((DEPLOY / "prometheus.yml").read_text())
    ray = config["scrape_configs"][0]
    ray["authorization"] = {"credentials": cluster.token}
    del ray["file_sd_configs"]  # The head's /tmp is its own.
    ray["static_configs"] = [{"targets": [f"{node}:{METRICS_PORT}" for node in (HEAD, WORKER)]}]
    (cluster.folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    panels = json.loads((DEPLOY / "grafana.json").read_text())["panels"]
    queries = {
        panel["title"]: expression.replace("$run", ".*")
        for panel in panels
        if "tidegraph_follow_" not in (expression := panel["targets"][0]["expr"])
    }
    values: dict[str, Any] = {}

    def has_all() -> bool:
        for title, query in queries.items():
            reply = requests.get("http://127.0.0.1:9090/api/v1/query", {"query": query}, timeout=30)
            for series in reply.json()["data"]["result"]:
                if "demo" in series["metric"]["run"]:
                    values[title] = round(float(series["value"][1]), 3)
        return len(values) == len(queries)

    arguments = ["prometheus", "--web.listen-address=127.0.0.1:9090", "--log.level=error"]
    with subprocess.Popen(arguments, cwd=cluster.folder) as prometheus:
        try:
            job = Job("trainers.diffutkg")
            job.wait_for(lambda: "Epoch 1/" in job.log)
            wait_until(has_all)
        finally:
            prometheus.terminate()
    report("the bare command", job.end("SUCCEEDED", "Starting 2 workers"), job.started)
    print(f"Prometheus answers every panel of training: {values}", flush=True)


def survival(cluster: TwoNodes) -> None:
    """One run meets every failure that it should outlive."""
    run = "s3://runs/battered"
    go_on(job := train(run), run)
    rival = train(run)
    report("a second job", rival.end("FAILED", "being written"), rival.started)

    cluster.train_workers(WORKER)[0].kill()
    since = time.monotonic()
    job.wait_for(lambda: "Resuming" in job.log)
    report("a worker is killed", job.log.split("Resuming")[1].splitlines()[0], since)

    go_on(job, run)
    cluster.server.kill()
    time.sleep(20)
    cluster.start_s3()
    since = time.monotonic()
    go_on(job, run)
    report("S3 is away for 20 s", f"goes on, with {job.log.count('was lost') - 1} restarts", since)

    job.client.stop_job(job.id)
    job.end("STOPPED")
    checkpoints, newest = Folder.at(run) / "checkpoints", checkpoint_of(run)
    checkpoints.write(newest, checkpoints.read(newest)[:5000])
    job = train(run, "cluster.zero_stage=2")
    job.wait_for(lambda: "Resuming" in job.log)
    report("stopped, half a checkpoint, ZeRO 2", job.log.split("Checkpoint")[1][:90], job.started)

    go_on(job, run)
    cluster.nodes[WORKER].kill()
    since = time.monotonic()
    job.wait_for(lambda: job.log.count("Resuming") == 2)
    report("a node is killed", job.log.rpartition("Starting")[2].splitlines()[0], since)
    job.end("SUCCEEDED", "is damaged")
    report("after all that", same_result(run, "s3://runs/one-diffutkg"), job.started)
    cluster.join_worker()


def endings(cluster: TwoNodes) -> None:
    for fault, cause in (("NotANumber", "train.learning_rate"), ("OutOfMemory", "accumulation")):
        run = f"s3://runs/{fault}"
        job = Job("benchmarks.support.faulty", fault, run, *SMALL)
        report(f"{fault} on rank 1", job.end("FAILED", cause), job.started)
    if not SavedModel.find(Folder.at("s3://runs/NotANumber/model")):
        sys.exit("The run that diverged has lost its best epoch.")

    run = "s3://runs/two-diffutkg" if checkpoint_of("s3://runs/two-diffutkg") else "s3://runs/stall"
    published = SavedModel.find(Folder.at(f"{run}/model"))
    go_on(
        job := train(run, "train.epochs=50", "train.patience=50", "cluster.stall_seconds=20"), run
    )
    cluster.train_workers(WORKER)[0].send_signal(signal.SIGSTOP)
    since = time.monotonic()
    report("a rank stalls", job.end("FAILED", "does not answer"), since)
    if SavedModel.find(Folder.at(f"{run}/model")) != published:
        sys.exit("The published model has changed.")

    job = train("s3://runs/refused", before="AWS_ACCESS_KEY_ID=nobody")
    report("wrong credentials", job.end("FAILED", "AWS_ACCESS_KEY_ID"), job.started)
    job = train("s3://runs/elsewhere", "--data", "s3://absent/events")
    report("a missing bucket", job.end("FAILED", "bucket"), job.started)


def secrecy(cluster: TwoNodes) -> None:
    client = Job("cluster", "--help").client
    jobs = [job for job in client.list_jobs() if job.submission_id]
    texts = [*(repr(job) + client.get_job_logs(job.submission_id) for job in jobs)]
    contents = [*map(str.encode, texts), *cluster.s3.cat(cluster.s3.find("runs")).values()]
    if any(
        secret.encode() in text for text in contents for secret in (cluster.secret, cluster.token)
    ):
        sys.exit("A credential has leaked.")
    print(f"No credential in {len(jobs)} jobs and {len(contents) - len(jobs)} files.", flush=True)


DRILLS = {drill.__name__: drill for drill in (nodes, metrics, survival, endings, secrecy)}

if __name__ == "__main__":
    with TemporaryDirectory(dir="/var/tmp") as scratch:
        two_nodes, wanted = TwoNodes(Path(scratch)), sys.argv[1:] or list(DRILLS)
        try:
            for name in LEARNERS if "nodes" in wanted else ["diffutkg"] * ("survival" in wanted):
                train(f"s3://runs/one-{name}", learner=name).end("SUCCEEDED", "Starting 1 worker")
            two_nodes.join_worker()
            for name in wanted:
                DRILLS[name](two_nodes)
        finally:
            two_nodes.close()
