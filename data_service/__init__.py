"""From raw files to training batches: the readers, the store and the history index."""

from cluster.storage.verifying import verify
from data_service.commands.cleaning import clean
from data_service.commands.correcting import merge, rollback
from data_service.commands.description import describe
from data_service.commands.exporting import export
from data_service.commands.ingesting import ingest
from data_service.commands.retracting import retract
from data_service.lookup.api import event_history, load, names

__all__ = [
    "clean",
    "describe",
    "event_history",
    "export",
    "ingest",
    "load",
    "merge",
    "names",
    "retract",
    "rollback",
    "verify",
]
