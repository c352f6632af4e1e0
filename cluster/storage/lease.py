"""One writer at a time for a folder, without a lock that a dead writer could keep for ever."""

import os
import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psutil

from cluster.common.errors import InputError
from cluster.common.shell import say
from cluster.storage.folder import Folder, MissingFileError, StorageError, json_bytes
from cluster.storage.versions import numbered, numbers_in

LEASE_FOLDER = ".lease"
RENEWALS_PER_LIFETIME = 6


@contextmanager
def sole_writer(folder: Folder, lifetime: float = 90.0) -> Iterator[None]:
    """Hold the folder's lease, renewing it in the background, or refuse at once.

    Each holder creates the next numbered file exclusively, so of two processes that both find the
    lease expired only one takes it.
    """
    leases = folder / LEASE_FOLDER
    earlier = numbers_in(leases, ".json")
    if earlier:
        with suppress(MissingFileError):  # A faster writer removed it, and `create` will fail.
            _refuse_if_held(folder, leases.read_json(numbered(earlier[-1])))
    number = max(earlier, default=0) + 1
    if not leases.create(numbered(number), _claim(lifetime)):
        raise InputError(f"{folder} was taken by another process a moment ago.")
    # The last one stays. A slower writer might otherwise create its number again.
    for expired in earlier[:-1]:
        leases.remove(numbered(expired))

    released = threading.Event()

    def renew() -> None:
        while not released.wait(lifetime / RENEWALS_PER_LIFETIME):
            with suppress(StorageError):  # The lease outlasts a short outage.
                if max(numbers_in(leases, ".json"), default=0) > number:
                    say(f"Error: the lease on {folder} expired and another process has taken it.")
                    os.kill(os.getpid(), signal.SIGTERM)
                    return
                leases.write(numbered(number), _claim(lifetime))

    renewer = threading.Thread(target=renew, name="lease", daemon=True)
    renewer.start()
    try:
        yield
    finally:
        released.set()
        renewer.join()
        with suppress(StorageError):  # Then it expires by itself.
            leases.write(numbered(number), json_bytes({"expires": 0}))


def _claim(lifetime: float) -> bytes:
    """Return the content of a lease file that this process holds for `lifetime` seconds."""
    holder = {"host": socket.gethostname(), "pid": os.getpid()}
    return json_bytes({**holder, "expires": time.time() + lifetime})


def _refuse_if_held(folder: Folder, claim: dict[str, Any]) -> None:
    remaining = claim["expires"] - time.time()
    if remaining <= 0:
        return
    if claim["host"] == socket.gethostname() and _has_ended(claim["pid"]):
        return
    raise InputError(
        f"{folder} is being written by process {claim['pid']} on {claim['host']}. "
        f"If that process has died, its lease expires in {remaining:.0f} s."
    )


def _has_ended(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
