import json
import os
import shutil
import sys
import tempfile
import uuid
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from cluster.storage.folder import Folder
from tests.support import command, free_port, unavailable

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# These fixtures start a Ray cluster, an S3 server or several ranks, or read the public data sets.
SLOW_FIXTURES = {"head", "s3", "two_workers", "pretended", "real_data"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark what `make quick` leaves out."""
    for item in items:
        on_s3 = "folder" in item.fixturenames and "s3" in item.name.partition("[")[2]
        if on_s3 or SLOW_FIXTURES & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session", autouse=True)
def private_home(tmp_path_factory):
    """Keeps the tests away from the developer's own storage, token, cluster and credentials."""
    home = tmp_path_factory.mktemp("home")
    ray_folder = tempfile.mkdtemp(prefix="ray", dir="/tmp")  # Socket paths must be short.
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("AWS_", "RAY_")) or name == "TIDEGRAPH_STORAGE":
                patch.delenv(name)
        patch.setenv("HOME", str(home))
        patch.setenv("RAY_TMPDIR", ray_folder)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("DS_ACCELERATOR", "cpu")
        patch.setenv(
            "RAY_ANNOTATIONS_ENABLED", "1"
        )  # So that a test can see what Ray Train is told.
        patch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
        yield home
    shutil.rmtree(ray_folder, ignore_errors=True)


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("TIDEGRAPH_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        unavailable("TIDEGRAPH_TEST_DATA does not name a folder with the public data sets")
    return Path(folder)


@pytest.fixture(scope="session")
def s3(private_home, tmp_path_factory):
    """A real SeaweedFS server on loopback, with the buckets `events` and `runs`."""
    from benchmarks.support.local_s3 import local_s3

    if not shutil.which("weed"):
        unavailable("SeaweedFS's `weed` is not on PATH (conda-forge has it as seaweedfs)")
    with local_s3(tmp_path_factory.mktemp("s3"), free_port) as filesystem:
        yield filesystem


@pytest.fixture(params=["disk", "s3"])
def folder(request, tmp_path):
    """A place that does not exist yet, on each kind of storage."""
    if request.param == "disk":
        return Folder.at(tmp_path / "folder")
    request.getfixturevalue("s3")
    return Folder.at(f"s3://runs/{uuid.uuid4().hex}")


@pytest.fixture(scope="module")
def head(private_home):
    """The cluster that one module's tests share. It offers 4 CPUs, whatever the machine has."""
    ports = ("--port", free_port(), "--dashboard-port", free_port())
    try:
        yield json.loads(command("cluster", "up", "--cpus", 4, *ports, "--json").stdout)
    finally:
        command("cluster", "down")


@pytest.fixture(scope="session")
def alone(private_home):
    """A process group of one, so that real DeepSpeed engines run without Ray."""
    import torch

    from cluster.common.settings import ClusterSettings
    from cluster.training.alone import only_worker

    with only_worker(ClusterSettings(device="cpu")):
        torch.set_flush_denormal(False)  # Or later tests would depend on whether this one has run.
        yield
