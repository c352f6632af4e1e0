"""The environment of a Ray node that Tidegraph starts: loopback, a token, no telemetry."""

import os
import secrets
import sys
from contextlib import suppress
from pathlib import Path

from cluster.storage.folder import STORAGE_VARIABLE, default_storage

# Ray reads these when it is imported.
LOCAL_RAY = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On Linux too: the node's address is 127.0.0.1.
    "RAY_AUTH_MODE": "token",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",  # Or `ray start` still reports that it is disabled.
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
}
LOCAL_RAY_DEFAULTS = {
    "RAY_GRAFANA_HOST": "DISABLED",
    "RAY_worker_niceness": "0",  # At Ray's 15, any other busy process starves the workers.
}


def state_folder() -> Path:
    """Local, whatever TIDEGRAPH_STORAGE is: it describes processes of this machine."""
    folder = Path.home() / ".tidegraph" / "cluster"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def node_environment() -> dict[str, str]:
    """The variables to start a local node with. Its workers and jobs inherit them."""
    token = {} if "RAY_AUTH_TOKEN" in os.environ else {"RAY_AUTH_TOKEN_PATH": str(token_file())}
    return {
        **LOCAL_RAY_DEFAULTS,
        **os.environ,
        **LOCAL_RAY,
        **token,
        "HOME": str(_home_without_cloud_probe()),
        STORAGE_VARIABLE: default_storage().url,
        # So that a job's `python` is this one, with Tidegraph installed.
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")]),
    }


def token_file() -> Path:
    """The token that `ray job submit` presents by default, made on first use."""
    path = Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or Path.home() / ".ray" / "auth_token")
    path.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        path.touch(mode=0o600, exist_ok=False)
        path.write_text(secrets.token_hex(32))
    return path


def _home_without_cloud_probe() -> Path:
    """A mirror of the user's home that also holds `ray_bootstrap_config.yaml`.

    Even with telemetry off, Ray asks the cloud metadata addresses where it runs, unless that file
    is in its home. In the real home the file would mislead other Ray programs. The links keep
    credentials and user-installed packages within reach of jobs.
    """
    mirror = state_folder() / "home"
    mirror.mkdir(exist_ok=True)
    (mirror / "ray_bootstrap_config.yaml").write_text("{}\n")
    for entry in Path.home().iterdir():
        if entry.name != ".tidegraph":  # It holds the mirror: a link to it would be a loop.
            with suppress(FileExistsError):
                (mirror / entry.name).symlink_to(entry)
    return mirror
