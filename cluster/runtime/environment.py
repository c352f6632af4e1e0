"""The environment of a Ray node that Tidegraph starts: loopback, a token, no telemetry."""

import os
import secrets
import sys
from contextlib import suppress
from pathlib import Path

from cluster.runtime import compat
from cluster.storage.folder import STORAGE_VARIABLE, default_storage

LOOPBACK_INTERFACE = "lo0" if sys.platform == "darwin" else "lo"
# These override the user's environment. Ray reads them when it is imported.
LOCAL_RAY = {
    **compat.LOOPBACK_ONLY,
    "RAY_AUTH_MODE": "token",
    "RAY_USAGE_STATS_ENABLED": "0",
    **compat.NO_USAGE_REPORT,
    "GLOO_SOCKET_IFNAME": LOOPBACK_INTERFACE,
}
# The user's environment overrides these.
LOCAL_RAY_DEFAULTS = {
    "RAY_GRAFANA_HOST": "DISABLED",
    "RAY_worker_niceness": "0",  # At Ray's 15, any other busy process starves the workers.
}


def state_folder() -> Path:
    """Return the folder that describes this machine's head node, whatever TIDEGRAPH_STORAGE is."""
    folder = Path.home() / ".tidegraph" / "cluster"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def node_environment() -> dict[str, str]:
    """Return the variables to start a local node with. Its workers and jobs inherit them."""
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
    """Return the file of the token that `ray job submit` presents. The first call creates it."""
    path = Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or Path.home() / ".ray" / "auth_token")
    path.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        path.touch(mode=0o600, exist_ok=False)
        path.write_text(secrets.token_hex(32))
    return path


def _home_without_cloud_probe() -> Path:
    """Make a mirror of the user's home, in which Ray's probe for a cloud provider is disabled.

    That takes a file which, in the real home, would mislead other Ray programs. The mirror's links
    keep credentials and user-installed packages within reach of jobs.
    """
    mirror = state_folder() / "home"
    mirror.mkdir(exist_ok=True)
    compat.disable_cloud_probe(mirror)
    for entry in Path.home().iterdir():
        if entry.name != ".tidegraph":  # It holds the mirror: a link to it would be a loop.
            with suppress(FileExistsError):
                (mirror / entry.name).symlink_to(entry)
    return mirror
