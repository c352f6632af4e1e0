"""A run's history as TensorBoard events: a small file for each epoch, as object storage needs."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from cluster.storage.folder import Folder
from trainers.config.recipes import flatten


def write_events(folder: Folder, history: list[dict[str, Any]]) -> None:
    """Add the epochs that the folder lacks."""
    present = set(folder.names())
    for number, epoch in enumerate(history, 1):
        name = f"events.out.tfevents.{number:010d}.tidegraph"
        if name not in present:
            folder.write(name, _event_file(number, epoch))


def _event_file(step: int, epoch: dict[str, Any]) -> bytes:
    """Return the bytes of an event file with each of the epoch's numbers as a scalar."""
    from tensorboardX import SummaryWriter

    with TemporaryDirectory() as scratch:
        with SummaryWriter(scratch) as writer:
            for key, value in flatten(epoch).items():
                if value is not None:
                    writer.add_scalar(key.replace(".", "/"), value, step)
        return next(Path(scratch).iterdir()).read_bytes()
