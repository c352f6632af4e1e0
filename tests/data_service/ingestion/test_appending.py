"""Appending to a store: repeats, revisions, killed writers and concurrent ones."""

from concurrent.futures import ThreadPoolExecutor
from itertools import count
from threading import Barrier

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cluster.common.errors import InputError
from cluster.storage.folder import Folder
from cluster.storage.versions import Versions
from data_service import describe, ingest
from data_service.ingestion.events import spans
from data_service.store.store import Store
from tests.data_service.feeds import ICEWS_HEADER, gdelt_row, icews_row, named_facts, write
from tests.data_service.stores import HEADER, table, view_of
from tests.support import small_events, write_benchmark

TOTALS = ("fingerprint", "rows_read", "facts", "dropped", "entities", "relations", "time", "files")


def totals(url):
    return {key: value for key, value in describe(url).items() if key in TOTALS}


small = st.integers(0, 3)
# An ICEWS row's event id, day, subject, code and object.
icews_issue = st.tuples(small, st.integers(1, 9), small, st.sampled_from(["042", "141"]), small)


@given(files=st.lists(st.lists(icews_issue, min_size=1, max_size=12), min_size=1, max_size=4))
def test_many_appends_equal_one_ingest_and_a_plain_count(tmp_path_factory, files):
    folder = tmp_path_factory.mktemp("appends")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(spans, "PART_FACTS", 2)
        for number, rows in enumerate(files):
            lines = [icews_row(n, f"2021-01-0{d}", f"e{s}", c, f"e{o}") for n, d, s, c, o in rows]
            ingest(write(folder / f"feed/{number}.tab", [ICEWS_HEADER, *lines]), folder / "many")
        ingest(folder / "feed", folder / "one")

    rows = [row for distinct in dict.fromkeys(map(tuple, files)) for row in distinct]
    first_versions = {}  # By event id and day.
    for row in rows:
        first_versions.setdefault(row[:2], row)
    kept = {row[1:] for row in first_versions.values()}
    revised = set(rows) - set(first_versions.values())
    result = totals(folder / "one")
    assert result == totals(folder / "many")
    assert (result["rows_read"], result["facts"]) == (len(rows), len(kept))
    assert result["dropped"].get("revised", 0) == len(revised)
    assert result["entities"] == len({end for _, s, _, o in kept for end in (s, o)})
    one, many = (Store.find(Folder.at(folder / name)) for name in ("one", "many"))
    assert one.facts().tolist() == many.facts().tolist()
    assert {(s, r[-4:-1], o, t) for s, r, o, t in named_facts(folder / "many")} == {
        (f"e{s}", c, f"e{o}", f"2021-01-0{d}") for d, s, c, o in kept
    }


def test_a_file_adds_nothing_twice_and_ids_never_change(tmp_path):
    store = tmp_path / "store"
    ingest(table(tmp_path / "a.tsv", [5, 6]), store)
    before, names = describe(store), Store.find(Folder.at(store)).entities
    copy = tmp_path / "copy"
    copy.write_bytes((tmp_path / "a.tsv").read_bytes().replace(b"\n", b"\r\n"))
    for again, options in ((tmp_path / "a.tsv", {}), (copy, {}), (copy, {"encoding": "latin-1"})):
        assert ingest(again, store, **options)["ingested"]["known_files"] == 1
        assert describe(store) == before

    late = ingest(table(tmp_path / "b.tsv", [1, 5], "ca"), store)["ingested"]
    assert (late["facts"], late["dropped"]) == (3, {"repeat": 1})
    assert Store.find(Folder.at(store)).entities[: len(names)] == names
    assert len(named_facts(store, version=1)) == 4


def test_an_append_reads_only_the_parts_that_it_touches(tmp_path, monkeypatch):
    monkeypatch.setattr(spans, "PART_FACTS", 4)
    ingest(table(tmp_path / "a.tsv", range(1, 21)), tmp_path / "store")
    store = Store.find(Folder.at(tmp_path / "store"))
    assert len(store.parts) == 10
    for file in store.fact_files[:-1]:
        store.folder.remove(file)
    assert ingest(table(tmp_path / "b.tsv", [20, 21]), tmp_path / "store")["facts"] == 42


def test_many_small_appends_leave_few_files(tmp_path):
    for day in range(1, 17):
        ingest(table(tmp_path / f"{day}.tsv", [day], [f"n{day}"]), tmp_path / "store")
    manifest = Store.find(Folder.at(tmp_path / "store")).manifest
    assert max(map(len, [manifest.fact_files, manifest.entity_files, manifest.source_files])) <= 4


def test_a_store_keeps_its_choices_and_its_time_format(tmp_path):
    store = tmp_path / "store"
    ingest(table(tmp_path / "a.tsv", [5]), store, step="7 days")
    assert ingest(table(tmp_path / "b.tsv", [6]), store)["choices"]["step"] == "week"
    numbers = write(tmp_path / "numbers.tsv", [HEADER, ["a", "r", "b", "3"]])
    triples = write(tmp_path / "triples.tsv", [["a", "r", "b"]])
    for file, options, message in [
        (tmp_path / "a.tsv", {"step": "day"}, "created with --step 'week'"),
        (tmp_path / "a.tsv", {"step": "5min"}, "15 minutes to a year"),
        (tmp_path / "a.tsv", {"actors": "names"}, "--actors names"),
        (numbers, {}, "plain numbers for time, and the store has dates"),
        (triples, {}, "with no time"),
    ]:
        with pytest.raises(InputError, match=message):
            ingest(file, store, **options)
    assert describe(store)["version"] == 2


def test_aliases_join_feeds_and_stay_with_the_store(tmp_path):
    store = tmp_path / "store"
    ingest(write(tmp_path / "g", [gdelt_row("BENIN", "042", "TOGO")]), store)
    rows = [icews_row(1, "2025-01-03", "Benin", "042", "Togolese Republic")]
    aliases = write(
        tmp_path / "aliases",
        [["alias", "name"], ["benin", "BENIN"], ["Togolese Republic", "TOGO"]],
        separator=",",
    )
    result = ingest(write(tmp_path / "i", [ICEWS_HEADER, *rows]), store, aliases=aliases)
    assert (result["facts"], result["entities_by_feed"]["shared"]) == (1, 2)
    assert ingest(table(tmp_path / "t", [1], ["Benin"]), store)["entities"] == 3
    with pytest.raises(InputError, match="'x1' has an id in the store"):
        ingest(tmp_path / "t", store, aliases=write(tmp_path / "late", [["x1", "X"]]))


def test_after_a_kill_at_any_write_readers_see_the_old_version(folder, tmp_path, monkeypatch):
    class Killed(BaseException):
        pass

    first, second = table(tmp_path / "a", [1, 2]), table(tmp_path / "b", [2, 3], "bc")
    ingest([first, second], (folder / "whole").url)
    store = (folder / "store").url
    ingest(first, store)
    before = named_facts(store)
    for allowed in count():
        writes = count()

        def dying(write, allowed=allowed, writes=writes):
            def call(*arguments):
                if next(writes) == allowed:
                    raise Killed
                return write(*arguments)

            return call

        with monkeypatch.context() as patch:
            for name in ("write", "create"):
                patch.setattr(Folder, name, dying(getattr(Folder, name)))
            try:
                ingest(second, store)
                break
            except Killed:
                assert named_facts(store) == before
    assert allowed > 4
    assert totals(store) == totals((folder / "whole").url)


def test_no_writer_is_lost_when_several_commit_at_once(folder, tmp_path, monkeypatch):
    files = [table(tmp_path / name, [1, 2], ["shared", name]) for name in "abc"]
    barrier, commit = Barrier(len(files)), Versions.commit

    def commit_together(self, version, manifest):
        if version == 1:
            barrier.wait(60)
        return commit(self, version, manifest)

    monkeypatch.setattr(Versions, "commit", commit_together)
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda file: ingest(file, folder.url), files))
    result = describe(folder.url)
    assert (result["version"], result["facts"], result["dropped"]) == (3, 8, {"repeat": 4})
    assert {fact[0] for fact in named_facts(folder.url)} == {"shared", "a", "b", "c"}


def test_a_store_made_from_a_benchmark_takes_later_events_and_keeps_its_splits(tmp_path):
    graph, store = small_events(), tmp_path / "store"
    ingest(write_benchmark(graph, tmp_path / "set"), store)
    old = graph.facts[0]
    repeat = [graph.entities[old[0]], graph.relations[old[1]], graph.entities[old[2]], str(old[3])]
    new = write(tmp_path / "new", [HEADER, repeat, ["New", "does 0", "New", "12"]])
    result = ingest(new, store)
    assert result["facts"] == len(graph.facts) + 1
    assert result["facts"] == result["rows_read"] - result["dropped"]["repeat"]
    assert view_of(store).layout == graph.layout


def test_tables_without_time_become_snapshots(tmp_path):
    files = [
        write(tmp_path / "0.csv", [["head", "relation", "tail"], ["a", "r", "b"]], separator=","),
        write(tmp_path / "1.txt", [["a", "r", "b"], ["b", "r", "c"], ["c", "q", "a"]]),
    ]
    for file in files:
        result = ingest(file, tmp_path / "many")
    assert result["layout"] == {"entities": [2, 3], "relations": [1, 2]}
    assert (result["kind"], result["facts"], result["dropped"]) == ("snapshots", 3, {"repeat": 1})
    assert ingest(files, tmp_path / "one")["fingerprint"] == result["fingerprint"]


def test_a_writer_that_loses_to_one_with_other_choices_adds_nothing(tmp_path, monkeypatch):
    store, commit = tmp_path / "store", Versions.commit

    def commit_after_another_writer(self, version, manifest):
        monkeypatch.setattr(Versions, "commit", commit)
        ingest(table(tmp_path / "faster", [1]), store, step="week")
        return commit(self, version, manifest)

    monkeypatch.setattr(Versions, "commit", commit_after_another_writer)
    with pytest.raises(InputError, match="Another ingest has just changed"):
        ingest(table(tmp_path / "slower", [20]), store)
    assert (describe(store)["version"], describe(store)["facts"]) == (1, 2)


def test_a_revision_is_recognised_after_another_feed_has_cut_the_part(tmp_path, monkeypatch):
    monkeypatch.setattr(spans, "PART_FACTS", 2)
    store = tmp_path / "store"
    first, revised = (icews_row(1, "2025-01-05", "Benin", "042", name) for name in ("Togo", "Mali"))
    ingest(write(tmp_path / "first", [ICEWS_HEADER, first]), store)
    ingest(table(tmp_path / "table", range(1, 7)), store)
    parts = Store.find(Folder.at(store)).parts
    assert [len(part.issues) for part in parts] == [0, 0, 0, 0, 1, 0]
    result = ingest(write(tmp_path / "revised", [ICEWS_HEADER, revised]), store)
    assert result["ingested"]["dropped"] == {"revised": 1}


def test_events_without_an_id_are_not_revisions_of_each_other(tmp_path):
    rows = [icews_row("", "2025-01-05", "Benin", "042", name) for name in ("Togo", "Mali")]
    result = ingest(write(tmp_path / "feed", [ICEWS_HEADER, *rows]), tmp_path / "store")
    assert (result["facts"], result["dropped"]) == (2, {})


def test_a_new_store_takes_the_tables_with_time_however_many_rows_the_others_have(tmp_path):
    triples = write(tmp_path / "triples", [["a", "r", name] for name in "bcdef"])
    result = ingest([triples, table(tmp_path / "events", [1])], tmp_path / "store")
    assert len(result["ingested"].pop("read_as")) == 1
    assert result["ingested"] == {
        "files": 1,
        "known_files": 0,
        "skipped": {str(triples): "a table with no time, and the store has dates."},
        "rows_read": 2,
        "facts": 2,
        "dropped": {},
    }


def test_the_leftovers_of_a_refused_ingest_are_not_a_source(tmp_path):
    store = tmp_path / "store"
    rows = [HEADER, ["a", "r", "b", "2025-01-01"], ["a", "r", "c", "soon"]]
    file = write(tmp_path / "feed", rows)
    with pytest.raises(InputError, match="1 of 2 rows are malformed"):
        ingest(tmp_path, store)
    file.unlink()
    with pytest.raises(InputError, match="no files to ingest"):
        ingest(tmp_path, store)
