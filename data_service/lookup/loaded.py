"""One version of a data set, ready for many questions."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from cluster.common.errors import InputError
from cluster.storage.folder import Folder, Url
from data_service.core.clock import time_label
from data_service.core.facts import OBJECT, RELATION, SUBJECT, TIME, Facts
from data_service.core.graph import Graph
from data_service.lookup.name_counts import NameCounts, count_names
from data_service.lookup.periods import Calendar, Moment
from data_service.lookup.refreshing import Refreshable, of_one_version
from data_service.provenance.aliases import Aliases
from data_service.readers.labels import read_labels
from data_service.readers.vocabulary import LONGEST_SEARCH, Vocabulary
from data_service.store.store import Store, open_store


class LoadedData(Refreshable):
    """`data_service.load` makes one. It keeps the names and their counts, and no events."""

    def __init__(
        self, data: Store | Graph, labels: Url | None = None, warnings: Sequence[str] = ()
    ) -> None:
        self._data = data
        self._warnings = list(warnings)
        self.version = data.version if isinstance(data, Store) else None
        aliases = Aliases.of(data if isinstance(data, Store) else None)
        joined = aliases.names | aliases.renamed(data.entities)
        self._labels_url = None if labels is None else Folder.at(labels).url
        self._labels = read_labels(labels, data.entities, data.relations)
        self._entities = Vocabulary(data.entities, "entity", "data", joined, self._labels)
        self._relations = Vocabulary(data.relations, "relation", "data", labels=self._labels)

    @of_one_version
    def names(
        self, text: str | None = None, *, kind: str | None = None, top: int = 20
    ) -> dict[str, Any]:
        """See `data_service.names`."""
        vocabularies = {"entity": self._entities, "relation": self._relations}
        if kind is not None:
            if kind not in vocabularies:
                raise InputError(f"The kind is {kind!r}, and must be entity or relation.")
            vocabularies = {kind: vocabularies[kind]}
        if top < 1:
            raise InputError(f"top is {top}, and must be at least 1.")
        text = (text or "").strip()
        if len(text) > LONGEST_SEARCH:
            raise InputError(f"A search may have {LONGEST_SEARCH} characters.")
        found = self._search(vocabularies, text, lenient=False)
        if not any(map(len, found.values())):
            found = self._search(vocabularies, text, lenient=True)
        answers = [
            self._row(kind, vocabularies[kind].names[id_], id_)
            for kind, ids in found.items()
            for id_ in ids[:top]
        ]
        matches = {kind: len(ids) for kind, ids in found.items()}
        return self._result(answers, {"text": text or None, "matches": matches})

    @of_one_version
    def history(
        self,
        *,
        subject: str | None = None,
        object: str | None = None,
        relation: str | Sequence[str] | None = None,
        both_ways: bool = False,
        since: Moment = None,
        until: Moment = None,
        period: Moment = None,
    ) -> dict[str, Any]:
        """See `data_service.event_history`."""
        if self._data.kind != "events":
            raise InputError("This data holds snapshots. A history needs events, which have times.")
        ends = [None if name is None else self._entities.id_of(name) for name in (subject, object)]
        relation_names = [relation] if isinstance(relation, str) else relation or []
        relations = sorted({id_ for name in relation_names for id_ in self._relations.ids_of(name)})
        calendar = self._calendar
        length, bounds = calendar.periods(since, until, period)

        counts = np.zeros(len(bounds) - 1, np.int64)
        data, first, last = self._data, int(bounds[0]), int(bounds[-1]) - 1
        for events in data.chunks(first, last) if isinstance(data, Store) else data.chunks():
            is_counted = _has_ends(events, *ends)
            if both_ways:
                is_counted |= _has_ends(events, *reversed(ends))
            if relations:
                is_counted &= np.isin(events[:, RELATION], relations)
            counts += np.diff(np.sort(events[is_counted, TIME]).searchsorted(bounds))

        shares = calendar.covered_shares(bounds)
        answers = [
            {
                "from": calendar.label(start),
                "until": calendar.label(end - calendar.step),
                "count": int(count) if count or share else None,
                "covered": float(share),
            }
            for start, end, count, share in zip(bounds, bounds[1:], counts, shares, strict=False)
        ]
        subject, object = (None if id_ is None else data.entities[id_] for id_ in ends)
        about = {
            "subject": subject,
            "relations": [data.relations[id_] for id_ in relations],
            "object": object,
            "both_ways": both_ways,
            "period": length,
            "total": int(counts.sum()),
            "last_event": calendar.label(calendar.last),
        }
        return self._result(answers, about, _coverage_warnings(shares))

    def is_outdated(self) -> bool:
        return isinstance(self._data, Store) and self._data.versions.latest() != self.version

    def _newest(self) -> "LoadedData":
        assert isinstance(self._data, Store)
        return LoadedData(open_store(self._data.folder.url), self._labels_url, self._warnings)

    @cached_property
    def _counts(self) -> dict[str, NameCounts]:
        return count_names(self._data)

    @cached_property
    def _calendar(self) -> Calendar:
        return Calendar(self._data)

    def _search(
        self, vocabularies: dict[str, Vocabulary], text: str, lenient: bool
    ) -> dict[str, np.ndarray]:
        """Return the ids of each kind that fit the text, the best first."""
        found = {}
        for kind, vocabulary in vocabularies.items():
            counts = self._counts[kind].counts
            groups = vocabulary.search(text, lenient) if text else [list(range(len(counts)))]
            found[kind] = np.concatenate([_busiest_first(group, counts) for group in groups])
        return found

    def _row(self, kind: str, name: str, id_: int) -> dict[str, Any]:
        counts = self._counts[kind]
        return {
            "kind": kind,
            "name": name,
            **({"label": self._labels.get(name)} if self._labels else {}),
            "count": int(counts.counts[id_]),
            "first": time_label(counts.first[id_], self._data.clock),
            "last": time_label(counts.last[id_], self._data.clock),
        }

    def _result(
        self, answers: list[dict[str, Any]], about: dict[str, Any], warnings: Sequence[str] = ()
    ) -> dict[str, Any]:
        about |= {
            "store_version": self.version,
            "synthetic": self._data.synthetic,
            "warnings": [*self._warnings, *warnings],
        }
        return {"answers": answers, "about": about}


def _busiest_first(group: list[int], counts: np.ndarray) -> np.ndarray:
    """Sort the ids by their counts, and drop those whose facts are all gone."""
    ids = np.array(group, np.int64)
    ids = ids[counts[ids] > 0]
    return ids[np.argsort(-counts[ids], kind="stable")]


def _has_ends(events: Facts, subject: int | None, target: int | None) -> np.ndarray:
    has_ends = np.ones(len(events), bool)
    for column, id_ in ((SUBJECT, subject), (OBJECT, target)):
        if id_ is not None:
            has_ends &= events[:, column] == id_
    return has_ends


def _coverage_warnings(shares: np.ndarray) -> list[str]:
    warnings = []
    if unknown := np.count_nonzero(shares == 0):
        warnings.append(
            f"No file covers {unknown:,} of the {len(shares):,} periods. What happened then is "
            "unknown."
        )
    if partial := np.count_nonzero((shares > 0) & (shares < 1)):
        warnings.append(
            f"The files cover {partial:,} of the {len(shares):,} periods only in part, so more may "
            "have happened then."
        )
    return warnings
