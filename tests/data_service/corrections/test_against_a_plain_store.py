"""Any series of ingests and corrections, beside a store that is a few dictionaries."""

from collections import Counter
from copy import deepcopy
from dataclasses import dataclass, field

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cluster.common.errors import InputError
from cluster.storage.folder import Folder
from data_service import clean, describe, ingest, merge, retract, rollback, verify
from data_service.core.facts import TIME, checksum
from data_service.ingestion.events import spans
from data_service.store.store import Store
from tests.data_service.feeds import named_facts, named_reports, write
from tests.data_service.stores import HEADER

NAMES = "abcd"
# These are never taken back, so that every name has an id and the store is never empty.
LASTING = [(name, "knows", name, "2025-01-09") for name in NAMES] + [
    ("a", "meets", "a", "2025-01-09")
]

day = st.sampled_from([f"2025-01-0{n}" for n in range(1, 5)])
fact = st.tuples(st.sampled_from(NAMES), st.just("meets"), st.sampled_from(NAMES), day)
file_name = st.sampled_from(["x", "y", "z"])
rows = st.lists(fact, min_size=1, max_size=8)
action = st.one_of(
    st.tuples(st.sampled_from(["ingest", "ingest", "replace"]), file_name, rows),
    st.tuples(st.just("source"), file_name),
    st.tuples(st.just("facts"), rows),
    st.tuples(st.just("times"), day, day),
    st.tuples(st.just("merge"), st.sampled_from("cd"), st.sampled_from("ab")),
    st.tuples(st.just("rollback")),
)


@dataclass
class PlainStore:
    stated: dict = field(default_factory=dict)
    """How often each file has stated each fact."""
    aliases: dict = field(default_factory=dict)

    def renamed(self, fact):
        subject, relation, target, time = fact
        return self.aliases.get(subject, subject), relation, self.aliases.get(target, target), time

    def counted(self, facts):
        return Counter(map(self.renamed, facts))

    def drop(self, is_dropped):
        for name, counts in self.stated.items():
            self.stated[name] = Counter({f: n for f, n in counts.items() if not is_dropped(f)})

    def apply(self, kind, *arguments):
        match kind, arguments:
            case "ingest", (name, facts):
                self.stated[name] = self.stated.get(name, Counter()) | self.counted(facts)
            case "replace", (name, facts):
                self.stated[name] = self.counted(facts)
            case "source", (name,):
                self.stated.pop(name, None)
            case "facts", (facts,):
                self.drop(self.counted(facts).__contains__)
            case "times", days:
                self.drop(lambda fact: min(days) <= fact[TIME] <= max(days))
            case "merge", (alias, name):
                self.aliases.setdefault(alias, name)
                self.stated = {n: self.counted(c.elements()) for n, c in self.stated.items()}

    def counts(self):
        return sum(self.stated.values(), Counter())


def apply(folder, turn, kind, *arguments):
    store = folder / "store"
    match kind, arguments:
        case "ingest" | "replace", (name, facts):
            # The title makes every text a new one, so that none is taken for a copy.
            file = write(folder / name, [[f"Turn {turn}"], HEADER, *facts])
            ingest(file, store, replace=kind == "replace")
        case "source", (name,):
            retract(store, source=folder / name)
        case "facts", (facts,):
            retract(store, facts=write(folder / "wrong", [HEADER, *facts]))
        case "times", days:
            retract(store, since=min(days), until=max(days))
        case "merge", pair:
            merge(store, aliases=write(folder / "aliases", [pair]))
        case "rollback", ():
            rollback(store)


@settings(max_examples=60)
@given(actions=st.lists(action, min_size=3, max_size=9))
def test_every_version_has_the_plain_stores_facts_and_counts(tmp_path_factory, actions):
    folder, plain, undone = tmp_path_factory.mktemp("corrections"), PlainStore(), []
    url = folder / "store"
    ingest(write(folder / "lasting", [HEADER, *LASTING]), url)
    plain.apply("ingest", "lasting", LASTING)
    facts_by_version = {1: named_facts(url)}

    for turn, (kind, *arguments) in enumerate(actions):
        before, version = deepcopy(plain), len(facts_by_version)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(spans, "PART_FACTS", 3)
            try:
                apply(folder, turn, kind, *arguments)
            except InputError:  # Then the plain store must not change either.
                assert describe(url)["version"] == version
        if kind == "rollback":
            plain = undone.pop() if undone else plain
        else:
            plain.apply(kind, *arguments)
            if describe(url)["version"] > version:
                undone.append(before)

        store, result = Store.find(Folder.at(url)), describe(url)
        assert store.version <= version + 1
        assert named_facts(url) == sorted(plain.counts())
        assert named_reports(url)[0] == plain.counts()
        assert result["facts"] == len(plain.counts()) == store.times().counts.sum()
        assert result["rows_read"] == result["facts"] + sum(result["dropped"].values())
        assert all(count > 0 for count in result["dropped"].values())
        assert store.checksum == checksum(store.facts())
        assert store.entities == list(NAMES)
        facts_by_version[store.version] = named_facts(url)

    assert {v: named_facts(url, v) for v in facts_by_version} == facts_by_version
    clean(url, keep=1)
    assert named_reports(url)[0] == plain.counts()
    assert verify(url)["problems"] == []
