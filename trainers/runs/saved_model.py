"""Published models, in numbered versions and without pickle. See docs/formats.md.

A version stands alone: it holds the vocabularies and facts too, and the record of its training.
"""

import time
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from cluster.common.errors import InputError
from cluster.storage.folder import Folder
from cluster.storage.versions import Versions
from data_service.store.store import Store

if TYPE_CHECKING:
    from cluster.training.ranks import Tensors

FORMAT = 1


@dataclass(frozen=True)
class SavedModel:
    folder: Folder
    version: int
    manifest: dict[str, Any]

    @classmethod
    def find(cls, folder: Folder) -> "SavedModel | None":
        """The newest version, if there is one."""
        versions = Versions(folder, FORMAT)
        version = versions.latest()
        return cls(folder, version, versions.manifest(version)) if version else None

    @classmethod
    def open(cls, folder: Folder, learner: str) -> "SavedModel":
        saved = cls.find(folder)
        if saved is None:
            raise InputError(f"There is no model in {folder}. Name a run that has finished.")
        if saved.manifest["learner"] != learner:
            raise InputError(
                f"The model in {folder} is {saved.manifest['learner']}, not {learner}."
            )
        return saved

    @staticmethod
    def publish(
        folder: Folder, store: Store, tensors: dict[str, "Tensors"], record: dict[str, Any]
    ) -> None:
        """Add a version. Until its manifest exists, readers keep getting the one before."""
        from safetensors.torch import save

        versions = Versions(folder, FORMAT)
        files = {
            f"{kind}_file": versions.add_file(kind, ".safetensors", save(group)) if group else None
            for kind, group in tensors.items()
        }
        _commit(
            folder,
            {"published": time.time(), **record, **files, "data": store.copy_files_to(folder)},
        )

    def republish(self, folder: Folder, changes: dict[str, Any] | None = None) -> "SavedModel":
        """This model as the next version in `folder`, with `changes` to its record."""
        if folder != self.folder:
            self.store.copy_files_to(folder)
            for file in filter(None, map(self.manifest.get, ("weights_file", "optimizer_file"))):
                folder.write(file, self.folder.read(file))
        return _commit(folder, self.manifest | (changes or {}))

    def at(self, version: int) -> "SavedModel":
        return SavedModel(self.folder, version, Versions(self.folder, FORMAT).manifest(version))

    def before_updates(self) -> "SavedModel":
        """The version that a forecaster's updates go back to."""
        saved = self
        while update := saved.store.manifest.get("update"):
            saved = saved.at(update["base"])
        return saved

    @property
    def published(self) -> float:
        """When it was trained, by the wall clock. Early models know only when their run ended."""
        ends = (float(start) + length for start, length in self.manifest["seconds"].items())
        return self.manifest.get("published") or max(ends)

    @property
    def store(self) -> Store:
        """The data as the model knows it."""
        return Store(self.folder, self.version, self.manifest["data"])

    @property
    def metrics(self) -> dict[str, Any]:
        return {**self.manifest["metrics"], "model_version": self.version}

    def weights(self) -> "Tensors":
        return self._tensors("weights_file")

    def optimizer(self) -> "Tensors":
        """The state that the next stage starts from; empty if it starts afresh."""
        return self._tensors("optimizer_file")

    def _tensors(self, key: str) -> "Tensors":
        from safetensors.torch import load

        return load(self.folder.read(self.manifest[key])) if self.manifest[key] else {}


def _commit(folder: Folder, manifest: dict[str, Any]) -> SavedModel:
    versions = Versions(folder, FORMAT)
    while not versions.commit(version := versions.latest() + 1, manifest):
        pass
    return SavedModel(folder, version, manifest)
