"""Files in, shards out: the readers, the store and the history index."""

from data_service.description import describe
from data_service.exporting import export
from data_service.ingestion.api import ingest

__all__ = ["describe", "export", "ingest"]
