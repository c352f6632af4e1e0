"""What a published model holds of its outlook. See docs/formats.md."""

from functools import partial

from cluster.storage.folder import Folder
from cluster.storage.versions import Versions, files_named, require_format
from data_service.store.manifest import Part
from data_service.store.store import Store
from trainers.diffutkg.outlooks.coverage import Gaps, gaps_in
from trainers.diffutkg.outlooks.reports import SourceReports, read_repeats, write_repeats
from trainers.diffutkg.settings import DiffuTKGSettings
from trainers.runs import saved_model
from trainers.runs.records import CompanionRecord
from trainers.runs.saved_model import SavedModel

FORMAT = 1
"""The weights mean something only with the features and segments of their format."""


class OutlookRecord(CompanionRecord):
    format: int
    window: int
    gaps: Gaps
    repeats: list[Part]
    """With `gaps`, what the store last knew beyond its facts, for when it cannot be read."""
    learned_until: int | None = None
    """The last time of the windows that it was trained on."""


def outlook_of(saved: SavedModel | None) -> OutlookRecord | None:
    if saved is None or (companion := saved.manifest.companion) is None:
        return None
    content = companion.as_json()
    require_format(f"The outlook in {saved.folder}", content.get("format"), FORMAT)
    return OutlookRecord.parse(content, saved.folder)


def lacks_outlook(saved: SavedModel, settings: DiffuTKGSettings) -> bool:
    """Whether the settings ask for an outlook that the model does not have."""
    record, wanted = outlook_of(saved), settings.outlook
    return wanted.enabled and (record is None or record.window != wanted.window)


def prepare_outlook(
    settings: DiffuTKGSettings,
    store: Store,
    folder: Folder,
    source: Store | None,
    base: SavedModel | None,
) -> OutlookRecord | None:
    """Write what the workers need of `source`, which they may not be able to reach.

    The record has the weights of `base`, if they are to be refreshed.
    """
    if not settings.outlook.enabled:
        return None
    window, earlier = settings.outlook.window, outlook_of(base)
    if earlier is None:
        record = OutlookRecord(
            format=FORMAT, window=window, gaps=gaps_in(store, store.timeline), repeats=[]
        )
    elif earlier.window == window:
        record = earlier
    else:
        record = OutlookRecord(
            format=FORMAT, window=window, gaps=earlier.gaps, repeats=earlier.repeats
        )
    return with_source(record, folder, store, source, folder)


def with_source(
    record: OutlookRecord, folder: Folder, store: Store, source: Store | None, target: Folder
) -> OutlookRecord:
    """The record of a model in `folder`, with the gaps and repeats of `store`, for `target`."""
    if source:
        record = record.replace(gaps=gaps_in(source, store.timeline))
    reports = SourceReports.of(source, store.entities, store.relations)
    read = reports.repeats if reports else partial(read_repeats, folder, record.repeats)
    earlier = record.repeats if target == folder else []
    versions = Versions(target, saved_model.FORMAT, files_named([p.as_json() for p in earlier]))
    return record.replace(repeats=write_repeats(versions, store, read, earlier))
