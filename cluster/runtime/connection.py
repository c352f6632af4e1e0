"""Connecting to a running Ray cluster, or starting an embedded one."""

import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from cluster.common.errors import InputError
from cluster.common.shell import say
from cluster.runtime import compat
from cluster.runtime.environment import node_environment
from cluster.runtime.head import is_listening, usable_cores

# Workers' output stays in the dashboard's logs: standard output is for results alone.
QUIET: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}


def is_connected() -> bool:
    """Tell whether this process has joined a cluster. Ray is not imported: that takes seconds."""
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def has_cluster() -> bool:
    """Tell whether `ray_cluster` would join a running cluster, or the user has asked for one."""
    return is_connected() or bool(os.environ.get("RAY_ADDRESS") or _last_started_here())


@contextmanager
def ray_cluster() -> Iterator[None]:
    """Connect for the length of the block, unless the caller is connected already."""
    if is_connected():
        yield
        return
    address = os.environ.get("RAY_ADDRESS") or _last_started_here()
    embedded = address in (None, "local")
    on_loopback = embedded or str(address).startswith("127.0.0.1:")
    with environment(compat.LOOPBACK_ONLY if on_loopback else {}):
        import ray

    our_handler = signal.getsignal(signal.SIGTERM)
    try:
        if embedded:
            say("No Ray cluster is running; starting an embedded one.")
            with environment(node_environment()):
                ray.init("local", num_cpus=usable_cores(), include_dashboard=False, **QUIET)
        else:
            _join(str(address))
        # `ray.init` installs a handler for SIGTERM that prints what looks like a crash.
        if callable(our_handler) and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, our_handler)
        yield
    finally:
        ray.shutdown()


def _join(address: str) -> None:
    import ray

    if "://" in address:
        raise InputError(
            f"RAY_ADDRESS is {address}, which only takes jobs. "
            "Put `ray job submit --` before this command, or unset RAY_ADDRESS."
        )
    # Ray itself would retry a dead address for minutes, in silence.
    if address != "auto" and not is_listening(address):
        raise InputError(f"No Ray cluster answers at {address}. Correct or unset RAY_ADDRESS.")
    try:
        ray.init(address, **QUIET)
    except (ConnectionError, ray.exceptions.AuthenticationError) as error:
        raise InputError(f"Cannot join the Ray cluster at {address}: {error}") from error


def _last_started_here() -> str | None:
    """Return the address that `ray start` or `cluster up` left here, if it still answers."""
    address = compat.last_started_address()
    return address if is_listening(address) else None


@contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables for the length of the block."""
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
