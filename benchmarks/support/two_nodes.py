"""Two Ray nodes and an S3 server on one Linux machine, each behind an address of its own.

A node has its own network, processes, host name, /tmp and home, so it shares nothing but the
code and S3. It needs root, `ip` and `weed`. Run it in a network namespace that has no way out.
"""

import json
import os
import secrets
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil
import s3fs

from cluster.runtime.environment import LOCAL_RAY, LOCAL_RAY_DEFAULTS
from cluster.runtime.head import is_listening

S3, HEAD, WORKER = "10.99.0.1", "10.99.0.2", "10.99.0.3"
DASHBOARD, METRICS_PORT = f"http://{HEAD}:8265", 8080
NODE = """
until ip link set eth0 up 2>/dev/null; do sleep 0.1; done
ip link set lo up; ip address add $ADDRESS/24 dev eth0; hostname node-${ADDRESS##*.}
mount -t tmpfs private /tmp; mkdir $HOME; echo '{}' > $HOME/ray_bootstrap_config.yaml
for n in 2 3; do echo "10.99.0.$n node-$n"; echo "::ffff:10.99.0.$n node-$n"; done > /tmp/hosts
echo "127.0.0.1 localhost" >> /tmp/hosts; mount --bind /tmp/hosts /etc/hosts; cd /tmp
ray start --block --num-cpus=2 --node-ip-address=$ADDRESS --disable-usage-stats "$@"
"""


def wait_until(condition: Callable[[], object], seconds: float = 240) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(1)


class TwoNodes:
    def __init__(self, folder: Path) -> None:
        self.folder, self.nodes = folder, dict[str, subprocess.Popen[bytes]]()
        self.secret, self.token = secrets.token_hex(12), secrets.token_hex(32)
        os.environ.update(
            LOCAL_RAY_DEFAULTS,
            **{name: value for name, value in LOCAL_RAY.items() if "USAGE" in name},
            RAY_AUTH_MODE="token",
            RAY_AUTH_TOKEN=self.token,
            AWS_ENDPOINT_URL=f"http://{S3}:8333",
            AWS_ACCESS_KEY_ID="drill",
            AWS_SECRET_ACCESS_KEY=self.secret,
            AWS_EC2_METADATA_DISABLED="true",
            TIDEGRAPH_STORAGE="s3://runs/default",
        )
        _ip(f"link add switch type bridge;address add {S3}/24 dev switch;link set switch up")
        keys = [{"accessKey": "drill", "secretKey": self.secret}]
        rights = ["Admin", "Read", "Write", "List", "Tagging"]
        identity = {"name": "drill", "credentials": keys, "actions": rights}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        self.start_s3()
        self.start_node(HEAD, "--head", f"--dashboard-host={HEAD}")
        self.s3 = s3fs.S3FileSystem(use_listings_cache=False)
        self.s3.mkdir("runs")

    def start_s3(self) -> None:
        arguments = (
            f"weed server -dir={self.folder} -ip=127.0.0.1 -ip.bind=127.0.0.1 -s3 -s3.ip.bind={S3} "
            f"-master.telemetry=false -s3.config={self.folder}/s3.json -s3.port.iceberg=0 "
            "-master.volumeSizeLimitMB=256 -volume.max=100"
        )
        with (self.folder / "s3.log").open("ab") as log:
            self.server = subprocess.Popen(arguments.split(), stdout=log, stderr=log)
        wait_until(lambda: is_listening(f"{S3}:8333"))

    def start_node(self, address: str, *options: str) -> None:
        own = {"ADDRESS": address, "HOME": "/tmp/home", "GLOO_SOCKET_IFNAME": "eth0"}
        own |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1", "PYTHONPATH": str(Path.cwd())}
        apart = ["unshare", "--net", "--mount-proc", "--uts", "--pid", "--fork", "--kill-child"]
        script = ["bash", "-c", NODE, "node", f"--metrics-export-port={METRICS_PORT}", *options]
        with (log := self.folder / f"{address}.log").open("wb") as output:
            node = self.nodes[address] = subprocess.Popen(
                [*apart, *script], env=os.environ | own, stdout=output, stderr=output
            )
        wait_until(lambda: psutil.Process(node.pid).children())
        link = f"to{node.pid}"
        _ip(f"link add {link} master switch up type veth peer name eth0 netns {node.pid}")
        wait_until(lambda: "Ray runtime started" in log.read_text())

    def join_worker(self) -> None:
        self.start_node(WORKER, f"--address={HEAD}:6379")

    def train_workers(self, address: str) -> list[psutil.Process]:
        found = []
        for process in psutil.Process(self.nodes[address].pid).children(recursive=True):
            with suppress(psutil.Error):
                found += [process] * "".join(process.cmdline()).startswith("ray::RayTrainWorker")
        return found

    def close(self) -> None:
        for process in (*self.nodes.values(), self.server):
            process.send_signal(signal.SIGKILL)
            process.wait()


class Job:
    """`ray job submit -- python -m ...`, through the same API."""

    def __init__(self, *arguments: str, before: str = "") -> None:
        from ray.job_submission import JobSubmissionClient

        self.client, self.started = JobSubmissionClient(DASHBOARD), time.monotonic()
        self.id = self.client.submit_job(entrypoint=f"{before} python -m {' '.join(arguments)}")

    @property
    def log(self) -> str:
        return self.client.get_job_logs(self.id)

    @property
    def has_ended(self) -> bool:
        return self.client.get_job_status(self.id).is_terminal()

    def wait_for(self, condition: Callable[[], object]) -> None:
        wait_until(lambda: condition() or self.has_ended)
        if not condition():
            sys.exit(f"The job ended too early:\n{self.log}")

    def end(self, status: str, *phrases: str) -> str:
        """Wait for it, check how it ended, and return its last line."""
        wait_until(lambda: self.has_ended, 900)
        log, found = self.log, self.client.get_job_status(self.id).value
        if found != status or "Traceback" in log or not all(phrase in log for phrase in phrases):
            sys.exit(f"Expected {status} with {phrases}, but it is {found}:\n{log}")
        return log.strip().splitlines()[-1]


def _ip(commands: str) -> None:
    for command in commands.split(";"):
        subprocess.run(["ip", *command.split()], check=True)
