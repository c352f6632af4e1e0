"""The functions behind `names` and `history`."""

from collections.abc import Sequence
from typing import Any

from cluster.storage.folder import Folder, Url
from cluster.storage.versions import outlasts_clean
from data_service.datasets.catalogue import catalogue
from data_service.datasets.sources import DEMO, open_data, read_files
from data_service.lookup.loaded import LoadedData
from data_service.lookup.periods import Moment
from data_service.store.store import Store

OF_A_RUN = "These are the facts that the run started with. For later ones, name its store."


@outlasts_clean
def load(url: Url, *, labels: Url | None = None) -> LoadedData:
    """Open the data's newest version, for many calls of its `names` and `history`.

    `url` is a store, a run, a catalogue name or files in a benchmark's layout. `labels` is a file
    of `id, label` rows. Its `refresh` moves on to a later ingest.
    """
    name = url.casefold() if isinstance(url, str) else None
    if name == DEMO or name in catalogue():
        kind = "events" if name == DEMO else catalogue()[name].kind
        return LoadedData(open_data(url, kind), labels)
    place = Folder.at(url)
    if store := Store.find(place):
        return LoadedData(store, labels)
    if not place.is_file() and (store := Store.find(place / "data")):
        return LoadedData(store, labels, [OF_A_RUN])
    return LoadedData(read_files(place), labels)


@outlasts_clean
def names(
    url: Url,
    text: str | None = None,
    *,
    kind: str | None = None,
    top: int = 20,
    labels: Url | None = None,
) -> dict[str, Any]:
    """List the `top` entities and relations with the most facts, or those that fit `text` best.

    `kind` is `entity` or `relation`, to get only those. Each of the `answers` has `kind`, `name`,
    `count`, `first` and `last`. `about` has the number of `matches` of each kind.
    """
    return load(url, labels=labels).names(text, kind=kind, top=top)


# The name `data_service.history` belongs to the package of the history index.
@outlasts_clean
def event_history(
    url: Url,
    *,
    subject: str | None = None,
    object: str | None = None,
    relation: str | Sequence[str] | None = None,
    both_ways: bool = False,
    since: Moment = None,
    until: Moment = None,
    period: Moment = None,
    labels: Url | None = None,
) -> dict[str, Any]:
    """Count the events of a pair, an actor or the whole graph in each period.

    What is left out means any. With `both_ways`, subject and object may change places. `period` is
    such as `week`, or a number of steps. Each of the `answers` has `from`, `until`, `count`, and
    the share of it that the files have `covered`. A count is None where nothing is known. `about`
    has the names as they were found, the `period`, the `total` and `warnings`.
    """
    return load(url, labels=labels).history(
        subject=subject,
        object=object,
        relation=relation,
        both_ways=both_ways,
        since=since,
        until=until,
        period=period,
    )
