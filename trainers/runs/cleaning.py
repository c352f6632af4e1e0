"""The function behind `python -m trainers.runs clean`."""

from contextlib import nullcontext
from typing import Any

from cluster.common.errors import InputError
from cluster.storage.cleaning import KEPT_BY_DEFAULT, delete_unneeded, newest
from cluster.storage.folder import DRAFT, Folder, Url
from cluster.storage.lease import sole_writer
from cluster.storage.versions import outlasts_clean
from data_service.store.store import FOLDERS, SUMMARIES
from trainers.runs.run_folder import RunFolder
from trainers.runs.saved_model import SavedModel

MODEL_FOLDERS = (*FOLDERS, "weights", "optimizer", "updates")


@outlasts_clean
def clean(url: Url, *, keep: int = KEPT_BY_DEFAULT, dry_run: bool = False) -> dict[str, Any]:
    """Delete all but the model's `keep` newest versions, and every file that those do not need.

    The version that a forecaster's updates began from stays too, and so do the checkpoints.
    """
    run = RunFolder(Folder.for_results(url))
    if (saved := SavedModel.find(run.model)) is None:
        raise InputError(f"There is no model in {run.model}. Name a run that has finished.")
    with nullcontext() if dry_run else sole_writer(run.folder):
        kept = {version: saved.at(version) for version in newest(saved.versions, keep)}
        for model in list(kept.values()):
            if (update := model.manifest.data.update) and update.base not in kept:
                first = model.before_updates()
                kept[first.version] = first
        stale = _stale_summaries(run.model, list(kept.values()))
        result = delete_unneeded(saved.versions, MODEL_FOLDERS, kept, dry_run, also_unneeded=stale)
        if not dry_run:
            run.checkpoints.remove_many([n for n in run.checkpoints.sizes() if DRAFT in n])
    return {"run": str(run.folder), **result}


def _stale_summaries(folder: Folder, kept: list[SavedModel]) -> set[str]:
    if any(model.manifest.summaries is None and model.manifest.data.shards for model in kept):
        return set()
    needed = {name for model in kept for name in model.manifest.summaries or ()}
    files = (folder / SUMMARIES).names()
    return {f"{SUMMARIES}/{file}" for file in files if file.partition("-")[0] not in needed}
