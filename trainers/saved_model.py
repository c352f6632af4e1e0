"""Published models: weights, vocabularies and settings, in numbered versions, without pickle."""

from dataclasses import dataclass
from typing import Any

import safetensors.torch

from cluster.engine import Tensors
from cluster.errors import InputError
from cluster.storage import Folder
from cluster.versions import Versions
from data_service.store import Store, add_names, read_names
from trainers.settings import RunSettings

FORMAT = 1


@dataclass(frozen=True)
class SavedModel:
    folder: Folder
    version: int
    manifest: dict[str, Any]

    @classmethod
    def open(cls, folder: Folder, learner: str) -> "SavedModel":
        """The newest version."""
        versions = Versions(folder, FORMAT)
        if not (version := versions.latest()):
            raise InputError(f"{folder} holds no model yet. Train the run to its end first.")
        manifest = versions.manifest(version)
        if manifest["learner"] != learner:
            raise InputError(f"{folder} holds a {manifest['learner']} model, not a {learner} one.")
        return cls(folder, version, manifest)

    def weights(self) -> Tensors:
        return safetensors.torch.load(self.folder.read(self.manifest["weights_file"]))

    def entities(self) -> list[str]:
        return read_names(self.folder, self.manifest["entity_files"])

    def relations(self) -> list[str]:
        return read_names(self.folder, self.manifest["relation_files"])


def publish_model(folder: Folder, settings: RunSettings, store: Store, weights: Tensors) -> int:
    """Add a version. Until its manifest exists, readers keep getting the one before."""
    versions = Versions(folder, FORMAT)
    manifest = {
        "learner": settings.learner,
        "settings": settings.flat(),
        "data": {"fingerprint": store.fingerprint, "synthetic": store.synthetic, **store.layout},
        "weights_file": versions.add_file(
            "weights", ".safetensors", safetensors.torch.save(weights)
        ),
        "entity_files": [add_names(versions, "entities", store.entities())],
        "relation_files": [add_names(versions, "relations", store.relations())],
    }
    while not versions.commit(version := versions.latest() + 1, manifest):
        pass
    return version
