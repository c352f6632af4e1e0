"""A local Ray head node with its dashboard, which outlives the command that starts it."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import requests

from cluster.common.errors import InputError, RunError
from cluster.runtime import compat
from cluster.runtime.environment import node_environment, state_folder, token_file

START_SECONDS = 120
STOP_SECONDS = 10
# Every process of the head inherits this variable. It is how `down` finds them all, and no other.
MARK_VARIABLE = "TIDEGRAPH_HEAD"


def up(
    cpus: int | None = None,
    port: int = 6379,
    dashboard_port: int = 8265,
    metrics_port: int | None = None,
) -> dict[str, Any]:
    """Start the head node on loopback, unless it is running, and return its `status`."""
    if (current := status())["running"]:
        return current
    down()  # Whatever a crashed head has left.
    for number, flag in ((port, "--port"), (dashboard_port, "--dashboard-port")):
        if is_listening(f"127.0.0.1:{number}"):
            raise InputError(f"Port {number} is in use. Choose another with {flag}.")

    mark = f"{os.getpid()}-{time.time_ns()}"
    command = [
        *(*compat.RAY_COMMAND, "start", "--head", "--block"),
        *("--node-ip-address=127.0.0.1", f"--port={port}", "--disable-usage-stats"),
        *("--dashboard-host=127.0.0.1", f"--dashboard-port={dashboard_port}"),
        f"--num-cpus={cpus or usable_cores()}",
        *([f"--metrics-export-port={metrics_port}"] if metrics_port else []),
    ]
    record = {
        "mark": mark,
        "address": f"127.0.0.1:{port}",
        "dashboard": f"http://127.0.0.1:{dashboard_port}",
    }
    _record_file().write_text(json.dumps(record))
    log = state_folder() / "head.log"
    with log.open("wb") as output:
        head = subprocess.Popen(
            command,
            env={**node_environment(), MARK_VARIABLE: mark},
            cwd=state_folder(),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    deadline = time.monotonic() + START_SECONDS
    while head.poll() is None and time.monotonic() < deadline:
        with suppress(RunError):  # The dashboard's parts come up one by one.
            if compat.NODE_STARTED_LINE in log.read_text() and (current := status())["running"]:
                return current
        time.sleep(0.5)
    down()
    raise RunError(f"The head node did not start. Its output is in {log}.")


def status() -> dict[str, Any]:
    """Whether the head that `up` started is running and, if so, how to reach it."""
    record = _record()
    if not record or not _processes(record["mark"]):
        return {"running": False}
    with requests.Session() as session:
        session.trust_env = False  # The token must not travel through a proxy.
        token = os.environ.get("RAY_AUTH_TOKEN") or token_file().read_text().strip()
        try:
            reply = session.get(
                record["dashboard"] + compat.NODES_ROUTE,
                headers={"Authorization": f"Bearer {token}"},
                timeout=30,
            )
            reply.raise_for_status()
        except requests.ConnectionError:
            return {"running": False}
        except requests.RequestException as error:
            raise RunError(f"The head node is running, but its dashboard fails: {error}") from error
    nodes = [node for node in reply.json()["data"]["result"]["result"] if node["state"] == "ALIVE"]
    return {
        "running": True,
        "address": record["address"],
        "dashboard": record["dashboard"],
        "cpus": int(sum(node["resources_total"].get("CPU", 0) for node in nodes)),
        "gpus": int(sum(node["resources_total"].get("GPU", 0) for node in nodes)),
        "token_file": str(token_file()),
        "submit": f"ray job submit --address {record['dashboard']} -- python -m trainers.diffutkg",
    }


def down() -> dict[str, Any]:
    """End the head that `up` started, with its jobs, and no other process."""
    record = _record()
    processes = _processes(record["mark"]) if record else []
    for end in (psutil.Process.terminate, psutil.Process.kill):
        # Looked up again, because a process may have started another while it was ending.
        remaining = [*processes, *_processes(record["mark"])] if record else []
        for process in remaining:
            with suppress(psutil.NoSuchProcess):
                end(process)
        psutil.wait_procs(remaining, timeout=STOP_SECONDS)
    _record_file().unlink(missing_ok=True)
    return {"running": False, "processes_ended": len(processes)}


def usable_cores() -> int:
    """The cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def is_listening(address: str) -> bool:
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host, int(port)), timeout=3).close()
    except (OSError, ValueError):
        return False
    return True


def _record_file() -> Path:
    return state_folder() / "head.json"


def _record() -> dict[str, str] | None:
    return json.loads(_record_file().read_text()) if _record_file().exists() else None


def _processes(mark: str) -> list[psutil.Process]:
    """The marked processes and their descendants; Ray's workers overwrite their environment."""
    found = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get(MARK_VARIABLE) == mark:
                found |= {process, *process.children(recursive=True)}
    return list(found)
