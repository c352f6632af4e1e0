"""Published models, in numbered versions and without pickle. See docs/formats.md.

A version stands alone: it also holds the vocabularies, the facts and the record of its training.
"""

import time
from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from cluster.common.errors import InputError
from cluster.common.records import Record
from cluster.storage.folder import Folder
from cluster.storage.integrity import checked_on_disk
from cluster.storage.versions import Versions, files_named, manifest_name
from data_service.store.store import SUMMARIES, Store
from trainers.runs.earlier_updates import moved_to_files, with_all_updates
from trainers.runs.records import ModelManifest, RunMetrics, TrainingRecord

if TYPE_CHECKING:
    from cluster.training.partition import RowPartition
    from cluster.training.ranks import Tensors

FORMAT = 2


@dataclass(frozen=True)
class SavedModel:
    """One version of a published model."""

    folder: Folder
    version: int
    manifest: ModelManifest

    @classmethod
    def find(cls, folder: Folder, version: int | None = None) -> "SavedModel | None":
        """The given or the newest version, if there is one."""
        versions = Versions(folder, FORMAT)
        if not (version := version or versions.latest()):
            return None
        place = folder / manifest_name(version)
        return cls(folder, version, ModelManifest.parse(versions.manifest(version), place))

    @classmethod
    def open(cls, folder: Folder, learner: str, version: int | None = None) -> "SavedModel":
        saved = cls.find(folder, version)
        if saved is None:
            raise InputError(f"There is no model in {folder}. Name a run that has finished.")
        if saved.manifest.learner != learner:
            raise InputError(f"The model in {folder} is {saved.manifest.learner}, not {learner}.")
        return saved

    @staticmethod
    def publish(
        folder: Folder,
        store: Store,
        record: TrainingRecord,
        weights: "Tensors",
        optimizer: "Tensors | None" = None,
        partition: "RowPartition | None" = None,
    ) -> None:
        """Add a version. Until its manifest exists, readers keep getting the one before.

        Every rank of a `partition` must call this. Rank 0 writes.
        """
        files = {
            "weights_file": add_tensors(folder, "weights", weights, partition),
            "optimizer_file": add_tensors(folder, "optimizer", optimizer, partition),
            "data": store.manifest,
        }
        if partition is None or partition.ranks.is_main:
            store.copy_files_to(folder)
            if store.manifest.update and (base := SavedModel.find(folder)):
                record = moved_to_files(record, base.versions, base.manifest.earlier_updates)
            manifest = {"published": time.time()} | record.as_json() | files
            _commit(folder, ModelManifest.model_validate(manifest))

    def republish(self, folder: Folder) -> "SavedModel":
        """Make this model the next version in `folder`."""
        if folder != self.folder:
            for file in sorted(files_named(self.manifest.as_json())):
                self.folder.copy_to(folder, file)
            for file in self.store.summaries.names():
                self.store.summaries.copy_to(folder / SUMMARIES, file)
        return _commit(folder, self.manifest)

    @property
    def versions(self) -> Versions:
        return Versions(self.folder, FORMAT, self.store.files)

    def at(self, version: int) -> "SavedModel":
        return self.open(self.folder, self.manifest.learner, version)

    def before_updates(self) -> "SavedModel":
        """The version that a forecaster's updates go back to. `clean` keeps it."""
        saved, numbers = self, self.versions.numbers()
        while update := saved.manifest.data.update:
            # If the updates in between are cleaned away, the way goes on below them.
            saved = saved.at(numbers[max(bisect_right(numbers, update.base) - 1, 0)])
            if saved.version > update.base:
                raise InputError(f"The first model in {self.folder} has been deleted.")
        return saved

    @property
    def published(self) -> float:
        """When it was trained, in Unix time. Early models know only when their run ended."""
        ends = (float(start) + length for start, length in self.manifest.seconds.items())
        return self.manifest.published or max(ends)

    @cached_property
    def store(self) -> Store:
        """The data as the model knows it."""
        return Store(self.folder, self.version, self.manifest.data)

    @cached_property
    def record(self) -> ModelManifest:
        """The manifest, with the results and the epochs of all updates."""
        return with_all_updates(self.manifest, self.folder)

    @property
    def metrics(self) -> RunMetrics:
        metrics, companion = self.record.metrics, self.manifest.companion
        if companion:
            metrics = RunMetrics.of(metrics, Record(**companion.metrics))
        return metrics.replace(model_version=self.version)

    def weights(self, partition: "RowPartition | None" = None) -> "Tensors":
        return self._tensors(self.manifest.weights_file, partition)

    def optimizer(self, partition: "RowPartition | None" = None) -> "Tensors":
        """The state that the next stage starts from; empty if it starts afresh."""
        return self._tensors(self.manifest.optimizer_file, partition)

    def companion_weights(self) -> "Tensors":
        """Empty if the model has no companion."""
        companion = self.manifest.companion
        return self._tensors(companion.weights_file if companion else None, None)

    def _tensors(self, file: str | None, partition: "RowPartition | None") -> "Tensors":
        from cluster.training.partition import WHOLE
        from trainers.runs.tensor_files import read_tensors

        if not file:
            return {}
        with checked_on_disk(self.folder, file) as path:
            return read_tensors(path, partition or WHOLE)


def add_tensors(
    folder: Folder, kind: str, tensors: "Tensors | None", partition: "RowPartition | None" = None
) -> str | None:
    """Write a file for the next version to name. Every rank of a `partition` must call this."""
    from cluster.training.partition import WHOLE
    from trainers.runs.tensor_files import tensor_file

    if not tensors:
        return None
    with tensor_file(folder, tensors, partition or WHOLE) as file:
        return Versions(folder, FORMAT).add_file(kind, ".safetensors", file) if file else None


def _commit(folder: Folder, manifest: ModelManifest) -> SavedModel:
    versions = Versions(folder, FORMAT)
    while True:
        version = versions.latest() + 1
        if versions.commit(version, manifest.as_json()):
            return SavedModel(folder, version, manifest)
