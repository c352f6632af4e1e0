"""Proves a host with a GPU, or counts what a step would ask of one. See docs/gpu.md.

python -m benchmarks.gpu [--device gpu|cpu|pretend] [--events DATA] [--snapshots DATA] [--json]
"""

import faulthandler
import signal
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any, Literal

import torch
import typer

from benchmarks.gpu import host, steps
from benchmarks.support.bare import stored
from cluster.common.errors import InputError
from cluster.common.settings import ClusterSettings
from cluster.common.shell import JsonFlag, new_app, print_json, run_app
from cluster.training.alone import only_worker
from data_service.store.store import Store

MOST_SHAPES = 8
LIMIT_SECONDS = 540  # With the start and the end, that is under ten minutes.
Show = Callable[[str], None]


class OutOfTime(BaseException):
    """Not an Exception, which the code that it interrupts might catch."""


def main(
    device: Annotated[
        Literal["gpu", "cpu", "pretend"],
        typer.Option(
            help="cpu rehearses the checks. pretend counts a step's operations and waits."
        ),
    ] = "gpu",
    events: Annotated[str, typer.Option(help="By default ICEWS14, or demo without a GPU.")] = "",
    snapshots: Annotated[str, typer.Option(help="By default FACT, or demo without a GPU.")] = "",
    seconds: Annotated[int, typer.Option(min=1, help="For all checks of a host.")] = LIMIT_SECONDS,
    as_json: JsonFlag = False,
) -> None:
    """Ends with status 1 if a check fails or is not reached."""
    if device == "gpu" and not torch.cuda.is_available():
        raise InputError("torch finds no GPU. `make install TORCH=...` can install a CUDA build.")
    defaults = ("ICEWS14", "FACT") if device == "gpu" else ("demo", "demo")
    show = partial(print, file=sys.stderr if as_json else sys.stdout, flush=True)
    # DeepSpeed logs to standard output.
    with TemporaryDirectory() as scratch, redirect_stdout(sys.stderr):
        stores = {
            "diffutkg": stored(events or defaults[0], "events", scratch),
            "clkge": stored(snapshots or defaults[1], "snapshots", scratch),
        }
        with only_worker(ClusterSettings(device="gpu" if device == "gpu" else "cpu")) as ranks:
            if device == "pretend":
                result = count_steps(stores, show)
            else:
                result = check_host(ranks.device, stores, Path(scratch), seconds, show)
        torch.distributed.destroy_process_group()
    if as_json:
        print_json(result)
    raise typer.Exit(not result["passed"])


def count_steps(stores: dict[str, Store], show: Show) -> dict[str, Any]:
    found, passed = {}, True
    for name, recipe in steps.RECIPES:
        counts = steps.count_on_pretend_gpu(name, recipe, stores[name])
        is_fit = not counts.waits and not counts.graph_breaks and counts.shapes <= MOST_SHAPES
        found[f"{name} {recipe}"], passed = counts._asdict(), passed and is_fit
        figures = ", ".join(f"{key} {count}" for key, count in counts._asdict().items())
        show(f"{'ok' if is_fit else 'FAILED':7} {name} {recipe}: {figures}")
    return {"device": "pretend", "steps": found, "passed": passed}


def check_host(
    device: torch.device, stores: dict[str, Store], folder: Path, seconds: int, show: Show
) -> dict[str, Any]:
    name = torch.cuda.get_device_name() if device.type == "cuda" else "A rehearsal, without a GPU"
    show(f"{name}, torch {torch.__version__}")
    checks = dict(host.checks(device, stores, folder))
    found: dict[str, dict[str, str]] = {}

    def note(title: str, status: str, text: str) -> None:
        found[title] = {"status": status, "found": text}
        show(f"{status:7} {title}: {text}")

    signal.signal(signal.SIGALRM, _stop)
    signal.alarm(seconds)
    # No handler runs while CUDA or NCCL hangs. This ends the process then, and shows where.
    faulthandler.dump_traceback_later(seconds + 30, exit=True)
    try:
        for title, check in checks.items():
            try:
                passed, text = check()
            except Exception as error:  # The other checks still say something.
                passed, text = False, f"{type(error).__name__}: {error}"
            note(title, "ok" if passed else "FAILED", text)
        signal.alarm(0)
    except OutOfTime:
        for title in [title for title in checks if title not in found]:
            note(title, "NOT RUN", f"the {seconds} s are over; --seconds allows more")
    faulthandler.cancel_dump_traceback_later()
    passed = all(one["status"] == "ok" for one in found.values())
    return {"device": name, "checks": found, "passed": passed}


def _stop(*_: Any) -> None:
    raise OutOfTime


if __name__ == "__main__":
    app = new_app(__doc__)
    app.command()(main)
    run_app(app, "benchmarks.gpu")
