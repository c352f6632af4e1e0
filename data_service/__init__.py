"""From raw files to training batches: the readers, the store and the history index."""

from data_service.commands.description import describe
from data_service.commands.exporting import export
from data_service.commands.ingesting import ingest

__all__ = ["describe", "export", "ingest"]
