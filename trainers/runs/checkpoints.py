"""Everything that resuming needs, in one safetensors file. See docs/formats.md."""

import json
from dataclasses import dataclass, field, fields

from safetensors import SafetensorError

from cluster.storage.errors import DamagedFileError
from cluster.storage.folder import Folder
from cluster.storage.integrity import BLANK_SEAL, check, seal_file
from cluster.storage.versions import numbered, numbers_in, require_format
from cluster.training.partition import WHOLE, RowPartition
from cluster.training.ranks import Tensors
from trainers.runs.records import EpochRecord, StageResult
from trainers.runs.tensor_files import read_metadata, read_tensors, tensor_file

FORMAT = 1
SUFFIX = ".safetensors"
KEPT = 2
TENSOR_GROUPS = ("carried", "carried_optimizer", "weights", "best", "optimizer")


@dataclass
class Checkpoint:
    """Where a run stands. The loop keeps its state in one, and saves it now and then.

    Of a table that is divided between the ranks, each holds only its own rows here too.
    """

    stage: int = 0
    step: int = 0
    """Steps done in this stage."""
    best_mrr: float | None = None
    stale_epochs: int = 0
    """Epochs since the best one."""
    epoch_losses: dict[str, float] = field(default_factory=dict)
    """Summed over the steps of the unfinished epoch."""
    epoch_seconds: dict[str, float] = field(default_factory=dict)
    history: list[EpochRecord] = field(default_factory=list)
    results: list[StageResult] = field(default_factory=list)
    """Of the stages that are done."""
    seconds: dict[str, float] = field(default_factory=dict)
    """Wall time of each command that worked on the run, by when it started."""
    carried: Tensors = field(default_factory=dict)
    """The weights that the previous stage kept."""
    carried_optimizer: Tensors = field(default_factory=dict)
    weights: Tensors = field(default_factory=dict)
    best: Tensors = field(default_factory=dict)
    """Empty while `weights` are the best."""
    optimizer: Tensors = field(default_factory=dict)


def save_checkpoint(folder: Folder, checkpoint: Checkpoint, partition: RowPartition) -> None:
    """Every rank must call this. Rank 0 writes."""
    values = {item.name: getattr(checkpoint, item.name) for item in fields(checkpoint)}
    tensors = {
        f"{group}:{name}": tensor
        for group in TENSOR_GROUPS
        for name, tensor in values.pop(group).items()
    }
    values["history"] = [epoch.as_json() for epoch in checkpoint.history]
    values["results"] = [result.as_json() for result in checkpoint.results]
    header = {"seal": BLANK_SEAL, "checkpoint": json.dumps({"format": FORMAT, **values})}
    with tensor_file(folder, tensors, partition, header) as file:
        if file is None:
            return
        seal_file(file)
        earlier = numbers_in(folder, SUFFIX)
        newest = max(earlier, default=0) + 1
        folder.write(numbered(newest, SUFFIX), file)
    for number in [*earlier, newest][:-KEPT]:
        folder.remove(numbered(number, SUFFIX))


def load_checkpoint(
    folder: Folder, partition: RowPartition = WHOLE, with_tensors: bool = True
) -> tuple[Checkpoint, list[str]]:
    """The newest whole checkpoint, or a fresh one, and the names of damaged newer files."""
    damaged = []
    for number in reversed(numbers_in(folder, SUFFIX)):
        name = numbered(number, SUFFIX)
        with folder.on_disk(name) as file:
            try:
                check(folder, name, file)
                values = json.loads(read_metadata(file)["checkpoint"])
            except (DamagedFileError, SafetensorError, KeyError, ValueError):
                damaged.append(name)
                continue
            require_format(folder / name, values.pop("format"), FORMAT)
            tensors = read_tensors(file, partition) if with_tensors else {}
        history = [EpochRecord.parse(epoch, folder / name) for epoch in values.pop("history")]
        results = [StageResult.parse(result, folder / name) for result in values.pop("results")]
        checkpoint = Checkpoint(history=history, results=results, **values)
        for key, tensor in tensors.items():
            group, _, tensor_name = key.partition(":")
            getattr(checkpoint, group)[tensor_name] = tensor
        return checkpoint, damaged
    return Checkpoint(), damaged
