"""A SeaweedFS server on loopback, for drills and tests."""

import json
import secrets
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import s3fs

from benchmarks.support.two_nodes import wait_until
from cluster.runtime.connection import environment
from cluster.runtime.head import is_listening


@contextmanager
def local_s3(folder: Path, free_port: Callable[[], int]) -> Iterator[s3fs.S3FileSystem]:
    """Run it with the buckets `events` and `runs`, and point the environment at it."""
    port, secret = free_port(), secrets.token_hex(12)
    identity = {
        "name": "local",
        "credentials": [{"accessKey": "local", "secretKey": secret}],
        "actions": ["Admin", "Read", "Write", "List", "Tagging"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = [
        f"-{part}.port{kind}={port if (part, kind) == ('s3', '') else free_port()}"
        for part in ("master", "volume", "filer", "s3")
        for kind in ("", ".grpc")
    ]
    arguments = (
        f"weed server -dir={folder} -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -s3 "
        f"-s3.config={folder}/s3.json -s3.port.iceberg=0 -master.volumeSizeLimitMB=256 "
        "-volume.max=100"
    ).split()
    variables = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "local",
        "AWS_SECRET_ACCESS_KEY": secret,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    with (folder / "log").open("w") as log, environment(variables):
        server = subprocess.Popen([*arguments, *ports], stdout=log, stderr=log)
        try:
            wait_until(lambda: is_listening(f"127.0.0.1:{port}"), 90)
            filesystem = s3fs.S3FileSystem(use_listings_cache=False)
            for bucket in ("events", "runs"):
                filesystem.mkdir(bucket)
            yield filesystem
        finally:
            server.kill()
            server.wait()
