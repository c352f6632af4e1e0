"""A local Ray head node with its dashboard, which outlives the command that starts it."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import psutil
import requests

from cluster.common.errors import InputError, RunError, redacted
from cluster.runtime import compat
from cluster.runtime.environment import node_environment, state_folder, token_file

START_SECONDS = 120
STOP_SECONDS = 10
JOBS_ROUTE = "/api/jobs/"
# Every process of the head inherits this variable. It is how `down` finds them all, and no other.
MARK_VARIABLE = "TIDEGRAPH_HEAD"


@dataclass(frozen=True)
class HeadRecord:
    """What `up` writes down about the head, so that later commands find it."""

    mark: str
    """The value of `MARK_VARIABLE` in the head's processes."""
    address: str
    dashboard: str


def up(
    cpus: int | None = None,
    port: int = 6379,
    dashboard_port: int = 8265,
    metrics_port: int | None = None,
) -> dict[str, Any]:
    """Start the head node on loopback, unless it is running, and return its `status`."""
    current = status()
    if current["running"]:
        return current
    down()  # A head that crashed may have left processes behind.
    for number, flag in ((port, "--port"), (dashboard_port, "--dashboard-port")):
        if is_listening(f"127.0.0.1:{number}"):
            raise InputError(f"Port {number} is in use. Choose another with {flag}.")

    record = HeadRecord(
        mark=f"{os.getpid()}-{time.time_ns()}",
        address=f"127.0.0.1:{port}",
        dashboard=f"http://127.0.0.1:{dashboard_port}",
    )
    _record_file().write_text(json.dumps(asdict(record)))
    log = state_folder() / "head.log"
    with log.open("wb") as output:
        head = subprocess.Popen(
            _start_command(cpus or usable_cores(), port, dashboard_port, metrics_port),
            env={**node_environment(), MARK_VARIABLE: record.mark},
            cwd=state_folder(),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    deadline = time.monotonic() + START_SECONDS
    while head.poll() is None and time.monotonic() < deadline:
        if compat.NODE_STARTED_LINE in log.read_text():
            with suppress(RunError):  # The dashboard's parts come up one by one.
                current = status()
                if current["running"]:
                    return current
        time.sleep(0.5)
    down()
    raise RunError(f"The head node did not start. Its output is in {log}.")


def status() -> dict[str, Any]:
    """Tell whether the head that `up` started is running, how to reach it, and its jobs."""
    record = _read_record()
    if record is None or not _head_processes(record):
        return {"running": False}
    try:
        resources, jobs = _node_resources(record.dashboard), _jobs(record.dashboard)
    except requests.ConnectionError:
        return {"running": False}
    except requests.RequestException as error:
        raise RunError(f"The head node is running, but its dashboard fails: {error}") from error
    return {
        "running": True,
        "address": record.address,
        "dashboard": record.dashboard,
        "cpus": int(sum(node.get("CPU", 0) for node in resources)),
        "gpus": int(sum(node.get("GPU", 0) for node in resources)),
        "token_file": str(token_file()),
        "submit": f"ray job submit --address {record.dashboard} -- python -m trainers.diffutkg",
        "jobs": jobs,
    }


def down() -> dict[str, Any]:
    """End the head that `up` started, with its jobs, and no other process."""
    record = _read_record()
    if record is None:
        return {"running": False, "processes_ended": 0}
    processes = _head_processes(record)
    for end in (psutil.Process.terminate, psutil.Process.kill):
        # They are looked up again, because one may have started another while it was ending.
        remaining = [*processes, *_head_processes(record)]
        for process in remaining:
            with suppress(psutil.NoSuchProcess):
                end(process)
        psutil.wait_procs(remaining, timeout=STOP_SECONDS)
    _record_file().unlink(missing_ok=True)
    return {"running": False, "processes_ended": len(processes)}


def usable_cores() -> int:
    """Count the cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def is_listening(address: str) -> bool:
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host, int(port)), timeout=3).close()
    except (OSError, ValueError):
        return False
    return True


def _start_command(
    cpus: int, port: int, dashboard_port: int, metrics_port: int | None
) -> list[str]:
    command = [
        *compat.RAY_COMMAND,
        "start",
        "--head",
        "--block",
        "--node-ip-address=127.0.0.1",
        f"--port={port}",
        "--disable-usage-stats",
        "--dashboard-host=127.0.0.1",
        f"--dashboard-port={dashboard_port}",
        f"--num-cpus={cpus}",
    ]
    if metrics_port:
        command.append(f"--metrics-export-port={metrics_port}")
    return command


def _node_resources(dashboard: str) -> list[dict[str, float]]:
    """Return the total resources of each live node."""
    nodes = _ask(dashboard, compat.NODES_ROUTE)["data"]["result"]["result"]
    return [node["resources_total"] for node in nodes if node["state"] == "ALIVE"]


def _jobs(dashboard: str) -> list[dict[str, Any]]:
    """Return the submitted jobs, and the commands that have joined the cluster, newest first."""
    now = 1000 * time.time()  # Ray counts milliseconds.
    return [
        {
            "id": job["submission_id"] or job["job_id"],
            "state": job["status"].lower(),
            "started": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(job["start_time"] / 1000)),
            "seconds": round(((job["end_time"] or now) - job["start_time"]) / 1000),
            "command": redacted(job["entrypoint"]),
        }
        for job in sorted(_ask(dashboard, JOBS_ROUTE), key=lambda job: -job["start_time"])
    ]


def _ask(dashboard: str, route: str) -> Any:
    token = os.environ.get("RAY_AUTH_TOKEN") or token_file().read_text().strip()
    with requests.Session() as session:
        session.trust_env = False  # The token must not travel through a proxy.
        headers = {"Authorization": f"Bearer {token}"}
        reply = session.get(dashboard + route, headers=headers, timeout=30)
    reply.raise_for_status()
    return reply.json()


def _record_file() -> Path:
    return state_folder() / "head.json"


def _read_record() -> HeadRecord | None:
    file = _record_file()
    return HeadRecord(**json.loads(file.read_text())) if file.exists() else None


def _head_processes(record: HeadRecord) -> list[psutil.Process]:
    """Find the marked processes, and their descendants: Ray's workers overwrite the mark."""
    found = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get(MARK_VARIABLE) == record.mark:
                found |= {process, *process.children(recursive=True)}
    return list(found)
