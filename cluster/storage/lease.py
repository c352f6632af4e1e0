"""Who may write to a folder, without a lock that a dead writer could keep for ever.

A run has one writer, which holds its lease. A store has any number, who race for the next version.
Its lease is for `clean`, which must be alone: each side announces itself, and then looks for the
other, so at least one of them sees the other and waits.
"""

import os
import signal
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import psutil

from cluster.common.errors import InputError, RunError
from cluster.common.records import Record
from cluster.common.shell import say
from cluster.storage.errors import DamagedFileError, MissingFileError, StorageError
from cluster.storage.folder import Folder, json_bytes
from cluster.storage.versions import numbered, numbers_in

LEASE_FOLDER, WRITERS_FOLDER = ".lease", ".writers"
LIFETIME = 90.0
RENEWALS_PER_LIFETIME = 6
WAIT_SECONDS, POLL_SECONDS = 600, 0.2


class Claim(Record):
    """The content of a lease, or of a writer's announcement."""

    expires: float
    host: str = ""
    pid: int = 0

    def is_live(self) -> bool:
        if self.expires <= time.time():
            return False
        return self.host != socket.gethostname() or not _has_ended(self.pid)


@contextmanager
def sole_writer(folder: Folder, lifetime: float = LIFETIME) -> Iterator[None]:
    """Hold the folder's lease, renewing it in the background, or refuse at once.

    Each holder creates the next numbered file exclusively, so of two processes that both find the
    lease expired only one takes it.
    """
    leases = folder / LEASE_FOLDER
    earlier = numbers_in(leases, ".json")
    if earlier and (claim := _live_claim(leases, numbered(earlier[-1]))):
        raise InputError(
            f"{folder} is being written by process {claim.pid} on {claim.host}. If that process "
            f"has died, its lease expires in {claim.expires - time.time():.0f} s."
        )
    number = max(earlier, default=0) + 1
    if not leases.create(numbered(number), _claim(lifetime)):
        raise InputError(f"{folder} was taken by another process a moment ago.")
    # The last one stays. A slower writer might otherwise create its number again.
    for expired in earlier[:-1]:
        leases.remove(numbered(expired))

    def is_lost() -> bool:
        return max(numbers_in(leases, ".json"), default=0) > number

    try:
        with _renewing(leases, numbered(number), lifetime, is_lost):
            yield
    finally:
        with suppress(StorageError):  # Then it expires by itself.
            leases.write(numbered(number), json_bytes({"expires": 0}))


@contextmanager
def shared_writer(folder: Folder, lifetime: float = LIFETIME) -> Iterator[Callable[[], None]]:
    """Keep `clean` away from a store. Call the provided function just before a commit."""
    writers, name = folder / WRITERS_FOLDER, f"{uuid.uuid4().hex}.claim"

    def is_lost() -> bool:
        return name not in writers.names()

    def confirm() -> None:
        if is_lost():
            raise RunError(f"This process stood still while {folder} was cleaned. Run it again.")

    try:
        writers.create(name, _claim(lifetime))
        while is_leased(folder):
            writers.remove(name)
            _wait_while(lambda: is_leased(folder), f"`clean` to finish with {folder}")
            writers.create(name, _claim(lifetime))
        with _renewing(writers, name, lifetime, is_lost):
            yield confirm
    finally:
        with suppress(StorageError):  # Then it expires by itself.
            writers.remove(name)


@contextmanager
def without_shared_writers(folder: Folder) -> Iterator[None]:
    """Hold off a store's next writers, and wait for its present ones."""
    writers = folder / WRITERS_FOLDER

    def has_writers() -> bool:
        names = [name for name in writers.names() if not name.startswith(".")]
        live = [name for name in names if _live_claim(writers, name)]
        # One that has only stood still will miss its claim, and not commit.
        writers.remove_many([name for name in names if name not in live])
        return bool(live)

    with sole_writer(folder):
        _wait_while(has_writers, f"the writers of {folder} to finish")
        yield


@contextmanager
def _renewing(
    folder: Folder, name: str, lifetime: float, is_lost: Callable[[], bool]
) -> Iterator[None]:
    released = threading.Event()

    def renew() -> None:
        while not released.wait(lifetime / RENEWALS_PER_LIFETIME):
            with suppress(StorageError):  # A claim outlasts a short outage.
                if is_lost():
                    say(f"Error: the lease on {folder.parent} expired and has been taken over.")
                    os.kill(os.getpid(), signal.SIGTERM)
                    return
                folder.write(name, _claim(lifetime))

    renewer = threading.Thread(target=renew, name="lease", daemon=True)
    renewer.start()
    try:
        yield
    finally:
        released.set()
        renewer.join()


def _wait_while(is_busy: Callable[[], bool], awaited: str) -> None:
    if is_busy():
        say(f"Waiting for {awaited}.")
        deadline = time.monotonic() + WAIT_SECONDS
        while is_busy():
            if time.monotonic() > deadline:
                raise RunError(f"Waited {WAIT_SECONDS} s for {awaited}. Try again later.")
            time.sleep(POLL_SECONDS)


def _claim(lifetime: float) -> bytes:
    claim = Claim(expires=time.time() + lifetime, host=socket.gethostname(), pid=os.getpid())
    return json_bytes(claim.as_json())


def is_leased(folder: Folder) -> bool:
    """Tell whether a live process is the folder's `sole_writer`."""
    leases = folder / LEASE_FOLDER
    return any(_live_claim(leases, numbered(last)) for last in numbers_in(leases, ".json")[-1:])


def _live_claim(folder: Folder, name: str) -> Claim | None:
    try:
        claim = Claim.parse(folder.read_json(name), folder / name)
    except (MissingFileError, DamagedFileError):  # A live holder would have written it anew.
        return None
    return claim if claim.is_live() else None


def _has_ended(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
