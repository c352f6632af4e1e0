"""Files in, shards out: the readers, the store and the history index."""

from data_service.sources import describe, ingest

__all__ = ["describe", "ingest"]
