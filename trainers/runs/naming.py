"""The default folder of a run. It follows from the request, so the same command finds it again."""

import hashlib
import json

from cluster.storage.folder import Folder, default_storage
from data_service.core.graph import FactSource
from trainers.config.settings import PLACEMENT, RunSettings


def default_folder(settings: RunSettings, source: str, data: FactSource) -> Folder:
    name = f"{settings.learner}-{Folder.at(source).name}-{digest_of(settings, data)}"
    return default_storage() / "runs" / name


def digest_of(settings: RunSettings, data: FactSource, of_update: bool = False) -> str:
    """A short hash of what decides a result. It must stay the same from release to release."""
    # The fingerprint stands for `data.*`, and `update.*` decides only an update's result.
    ignored = ("data.",) if of_update else ("data.", "update.")
    values = settings.without_added_defaults(settings.flat())
    decisive = {k: v for k, v in values.items() if k not in PLACEMENT and not k.startswith(ignored)}
    return hashlib.sha256(json.dumps([decisive, data.fingerprint]).encode()).hexdigest()[:8]
