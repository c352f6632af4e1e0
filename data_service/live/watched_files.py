"""A file, a folder or a glob, on any URL, at which new files appear."""

import time
from dataclasses import dataclass

from cluster.common.errors import InputError
from cluster.storage.errors import StorageError
from cluster.storage.folder import Folder
from data_service.readers.syntax.files import File, is_hidden, list_files
from data_service.store.store import Store

SETTLING_SECONDS = 1.0


@dataclass(frozen=True)
class WatchedFiles:
    place: Folder

    def files(self, store: Store, problems: list[str]) -> list[File]:
        """List the files by name, but for hidden ones, the store's, and those being written."""
        files = self.listed()
        if files and self.place.is_local:  # On object storage a file appears whole.
            time.sleep(SETTLING_SECONDS)
            stamps = {file.stamp for file in self.listed()}
            files = [file for file in files if file.stamp in stamps]
        return [file for file in files if not file.url.startswith(f"{store.folder}/")]

    def fetched(self, file: File) -> File:
        """The ingest reads it from where it is."""
        return file

    def listed(self) -> list[File]:
        try:
            files = list_files([self.place])
        except StorageError:
            raise
        except InputError:  # There is no file yet.
            return []
        return [file for file in files if not is_hidden(Folder(file.url).name)]
