"""What a server answers from. No request can change it."""

from dataclasses import dataclass

from cluster.common.errors import InputError
from cluster.storage.folder import Folder, Url
from cluster.storage.versions import outlasts_clean
from data_service.readers.labels import read_labels
from trainers.diffutkg.forecasting.new_events import followed_store
from trainers.runs.run_folder import RunFolder
from trainers.runs.saved_model import SavedModel


@dataclass(frozen=True)
class Source:
    """Its paths are absolute, since a replica has another working directory."""

    learner: str
    run: Folder
    data: str | None = None
    labels: str | None = None

    @classmethod
    @outlasts_clean
    def checked(cls, run: Url, data: Url | None = None, labels: Url | None = None) -> "Source":
        """Refuse what a replica could not load, before a cluster starts."""
        folder = RunFolder(Folder.at(run))
        if (saved := SavedModel.find(folder.model)) is None:
            raise InputError(f"There is no model in {folder.model}. Name a run that has finished.")
        learner = saved.manifest.learner
        if learner not in ("diffutkg", "clkge"):
            raise InputError(f"The model in {folder.model} is {learner}, not diffutkg or clkge.")
        if data:
            if learner != "diffutkg":
                raise InputError("--data is for a forecaster. A CLKGE model holds all its facts.")
            followed_store(folder, saved, data)
        if labels:
            if learner != "clkge":
                raise InputError("--labels is for a CLKGE run.")
            read_labels(labels, saved.store.entities, saved.store.relations)
        data, labels = (Folder.at(url).url if url else None for url in (data, labels))
        return cls(learner, folder.folder, data, labels)

    @property
    def folders(self) -> list[Folder]:
        """Those that a replica must be able to see."""
        store = [Folder(self.data)] if self.data else []
        return [self.run, *store, *([Folder(self.labels).parent] if self.labels else [])]
