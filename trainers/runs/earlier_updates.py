"""A forecaster's manifest keeps the record of its training and of its last update.

Those of the updates in between move to files that later versions share. Otherwise n updates would
write n² records.
"""

import json
from typing import TypeVar

import pyarrow as pa

from cluster.storage.folder import Folder
from cluster.storage.versions import Versions
from data_service.store.parquet import add_rows, read_parquet
from trainers.runs.records import EarlierUpdates, EpochRecord, RunSeconds, TrainingRecord

AnyRecord = TypeVar("AnyRecord", bound=TrainingRecord)
NONE = EarlierUpdates(
    files=[], count=0, seconds=RunSeconds(total=0, train=0, waiting_for_data=0, valid=0)
)


def moved_to_files(
    record: TrainingRecord, versions: Versions, earlier: EarlierUpdates | None
) -> TrainingRecord:
    """Shorten an update's record. `earlier` is what the model before it had in files."""
    earlier, (first, *moved, last) = earlier or NONE, record.results
    if not moved:
        return record
    last_stage = len(record.results) + earlier.count - 1
    epochs: dict[int, list[EpochRecord]] = {}
    for epoch in record.history:
        epochs.setdefault(epoch.stage, []).append(epoch)
    moved_epochs = [epochs.pop(stage, []) for stage in range(last_stage - len(moved), last_stage)]
    lines = [
        json.dumps({"result": result.as_json(), "epochs": [epoch.as_json() for epoch in some]})
        for result, some in zip(moved, moved_epochs, strict=True)
    ]

    # Each update has added at least one command, so those of the first training all stay.
    commands = list(record.seconds)
    moved_commands = set(commands[-len(moved) - 1 : -1])
    spent = {"total": sum(record.seconds[command] for command in moved_commands)}
    for part in RunSeconds.model_fields.keys() - spent.keys():
        spent[part] = sum(epoch.seconds[part] for some in moved_epochs for epoch in some)

    metrics = record.metrics.as_json()
    metrics["online"] = metrics["online"][-1:]
    metrics["seconds"] = _sum(earlier.seconds, metrics["seconds"])
    return record.replace(
        metrics=metrics,
        results=[first, last],
        history=[epoch for some in epochs.values() for epoch in some],
        seconds={key: value for key, value in record.seconds.items() if key not in moved_commands},
        earlier_updates=EarlierUpdates(
            files=add_rows(versions, "updates", earlier.files, pa.table({"update": lines})),
            count=earlier.count + len(moved),
            seconds=_sum(earlier.seconds, spent),
        ),
    )


def with_all_updates(record: AnyRecord, folder: Folder) -> AnyRecord:
    """Undo `moved_to_files`, but for the single commands' seconds."""
    if (earlier := record.earlier_updates) is None:
        return record
    tables = (read_parquet(folder, file) for file in earlier.files)
    updates = [json.loads(line) for table in tables for line in table["update"].to_pylist()]
    results = [update["result"] for update in updates]
    epochs = [EpochRecord.parse(epoch, folder) for update in updates for epoch in update["epochs"]]
    metrics = record.metrics.as_json()
    metrics["online"] = [*(result["online"] for result in results), *metrics["online"]]
    return record.without("earlier_updates").replace(
        metrics=metrics,
        results=[record.results[0], *results, *record.results[1:]],
        history=sorted([*record.history, *epochs], key=lambda epoch: epoch.stage),
    )


def _sum(seconds: RunSeconds, more: dict[str, float]) -> RunSeconds:
    return RunSeconds(**{part: value + more[part] for part, value in seconds})
