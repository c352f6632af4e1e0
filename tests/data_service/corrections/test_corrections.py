"""Replacing, retracting, merging and rolling back, case by case."""

import json
import shutil
import zipfile

import pyarrow.parquet as pq
import pytest

from cluster.common.errors import InputError
from cluster.storage.folder import Folder
from cluster.storage.versions import Versions
from data_service import describe, ingest, merge, retract, rollback
from data_service.core.growth import FactLifetimes
from data_service.store.store import Store
from tests.data_service.feeds import ICEWS_HEADER, icews_row, named_facts, text_of, write
from tests.data_service.stores import HEADER, table
from tests.support import ROOT, command, small_events, write_benchmark

TYPO, RIGHT = ("Ada", "visits", "Boo", "2025-01-03"), ("Ada", "visits", "Bo", "2025-01-03")
OTHER = ("Bo", "calls", "Cy", "2025-01-04")


@pytest.fixture
def store(tmp_path):
    ingest(write(tmp_path / "log.tsv", [HEADER, TYPO, OTHER]), tmp_path / "store")
    return tmp_path / "store"


def holding(url):
    """The triples of a growing graph's last snapshot."""
    graph = Store.find(Folder.at(url)).graph()
    facts = graph.facts[FactLifetimes(graph.facts).holds(graph.snapshots.count - 1)]
    return sorted(graph.entities[s] + graph.entities[o] for s, _, o, *_ in facts.tolist())


def triples(file, *pairs):
    return write(file, [HEADER[:3], *([one, "knows", other] for one, other in pairs)])


def test_a_file_that_has_lost_rows_is_named_and_replace_withdraws_them(store, tmp_path, capsys):
    file = write(tmp_path / "log.tsv", [HEADER, RIGHT, OTHER])
    ingest(file, store)
    assert f"{file} has lost rows: it no longer states 1 of" in capsys.readouterr().err
    assert TYPO in named_facts(store)

    result = ingest(file, store, replace=True)
    assert named_facts(store) == [RIGHT, OTHER]
    assert (result["version"], result["rows_read"], result["files"]) == (3, 2, 1)
    assert ingest(file, store, replace=True)["version"] == 3


def test_a_file_that_has_only_grown_draws_no_warning(store, tmp_path, capsys):
    ingest(write(tmp_path / "log.tsv", [HEADER, TYPO, OTHER, RIGHT]), store)
    assert "Warning" not in capsys.readouterr().err


def test_replace_takes_an_icews_correction_that_would_be_a_revision(tmp_path):
    for name in ("Boo", "Bo"):
        rows = [ICEWS_HEADER, icews_row(1, "2021-01-01", "Ada", "042", name)]
        ingest(write(tmp_path / "a.tab", rows), tmp_path / "store", replace=True)
    assert named_facts(tmp_path / "store") == [("Ada", "visits (042)", "Bo", "2021-01-01")]


@pytest.mark.parametrize("spelling", ["{}/log.tsv", "log.tsv", "{}/l*.tsv"])
def test_a_source_that_is_gone_is_retracted_but_for_what_another_states(store, tmp_path, spelling):
    ingest(write(tmp_path / "second.tsv", [HEADER, OTHER]), store)
    (tmp_path / "log.tsv").unlink()
    assert retract(store, source=spelling.format(tmp_path))["correction"] == {"facts_removed": 1}
    assert named_facts(store) == [OTHER]


def test_a_retracted_member_of_an_archive_is_taken_again(store, tmp_path):
    with zipfile.ZipFile(tmp_path / "both.zip", "w") as archive:
        archive.writestr("one.tsv", text_of([HEADER, RIGHT]))
        archive.writestr("two.tsv", text_of([HEADER, OTHER]))
    ingest(tmp_path / "both.zip", store)
    retract(store, source="one.tsv")
    assert RIGHT not in named_facts(store)
    ingest(tmp_path / "both.zip", store)
    assert RIGHT in named_facts(store)


def test_a_listed_triple_without_a_time_goes_at_every_time(tmp_path):
    ingest(table(tmp_path / "a", [1, 4, 5]), tmp_path / "store")
    wrong = write(tmp_path / "wrong.csv", [HEADER[:3], ["A", "Meets", "x1"]], separator=";")
    assert retract(tmp_path / "store", facts=wrong)["dropped"] == {"retracted": 2}


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({}, "Give one of"),
        ({"source": "log.tsv", "since": "2025"}, "Give one of"),
        ({"source": "lag.tsv"}, "has not ingested lag.tsv"),
        ({"source": "log.tsv"}, "without facts"),
        ({"since": "2025-02"}, "holds no such fact"),
        ({"since": "2025-01-04", "until": "2025-01-03"}, "lies after"),
        ({"since": "2025-01-04T12:00"}, "only whole steps"),
        ({"until": "2025-02-30"}, "2025-02-30"),
    ],
)
def test_a_bad_retraction_is_refused_and_changes_nothing(store, request_, message):
    with pytest.raises(InputError, match=message):
        retract(store, **request_)
    assert describe(store)["version"] == 1


def test_an_old_store_names_the_other_ways_and_those_work(tmp_path):
    store = shutil.copytree(ROOT / "tests/stored/format-2/store", tmp_path / "store")
    facts = named_facts(store)
    from_ledger = Store.find(Folder.at(store)).manifest.source_files
    source = pq.read_table(store / from_ledger[0])["source"][0].as_py()
    with pytest.raises(InputError, match=r"cannot tell which facts.*--facts.*--since.*rollback"):
        retract(store, source=source)

    newer = write(tmp_path / "new.tsv", [HEADER, facts[0], (*facts[0][:3], "2021-03-01")])
    ingest(newer, store)
    retract(store, source=newer)
    assert named_facts(store) == facts  # The first one was stated before.
    retract(store, facts=write(tmp_path / "wrong.tsv", [HEADER, facts[0]]))
    retract(store, since="2021-01-05")
    assert named_facts(store) == [fact for fact in facts[1:] if fact[3] < "2021-01-05"]


def test_a_benchmark_is_corrected_and_restored_with_its_splits(tmp_path):
    store = tmp_path / "store"
    before = ingest(write_benchmark(small_events(), tmp_path / "files"), store)
    facts = named_facts(store)
    assert retract(store, since=2, until=3)["layout"] == before["layout"]
    assert named_facts(store) == [fact for fact in facts if fact[3] not in (2, 3)]
    assert rollback(store)["fingerprint"] == before["fingerprint"]


def test_aliases_of_known_names_lead_to_merge_which_keeps_them_for_later(store, tmp_path):
    aliases = write(tmp_path / "aliases.csv", [["alias", "name"], ["BOO", "bo"]], separator=",")
    later = write(tmp_path / "later.tsv", [HEADER, TYPO, ("Boo", "calls", "Cy", "2025-01-05")])
    with pytest.raises(InputError, match=r"data_service merge .* --aliases"):
        ingest(later, store, aliases=aliases)
    merge(store, aliases=aliases)
    assert named_facts(store) == [RIGHT, OTHER]
    ingest(later, store)
    assert named_facts(store) == [RIGHT, OTHER, (*OTHER[:3], "2025-01-05")]


def test_a_merged_name_can_be_merged_on_but_not_in_a_circle(store, tmp_path):
    merge(store, aliases=write(tmp_path / "a", [["Boo", "Bo"]]))
    with pytest.raises(InputError, match="has aliases, and is one of"):
        merge(store, aliases=write(tmp_path / "b", [["Bo", "Cy"], ["Cy", "Bo"]]))
    with pytest.raises(InputError, match="Did you mean"):
        merge(store, aliases=write(tmp_path / "c", [["Bo", "Adda"]]))
    merge(store, aliases=write(tmp_path / "d", [["Bo", "Cy"]]))
    ingest(write(tmp_path / "later.tsv", [HEADER, TYPO]), store)
    assert {end for s, _, o, _ in named_facts(store) for end in (s, o)} == {"Ada", "Cy"}


def test_a_rollback_keeps_later_ids_and_forgets_later_files(store, tmp_path):
    later = write(tmp_path / "later.tsv", [HEADER, ("Di", "warns", "Ed", "2025-01-09")])
    names = ingest(later, store)["entities"]
    result = rollback(store)
    assert (result["version"], result["entities"], result["facts"]) == (3, names, 2)
    with pytest.raises(InputError, match="no change to undo"):
        rollback(store)
    with pytest.raises(InputError, match="versions 1 to 3, not 9"):
        rollback(store, to=9)
    assert ingest(later, store)["facts"] == 3
    assert rollback(store, to=1)["facts"] == 2


def test_a_correction_that_loses_a_race_is_made_again(store, tmp_path, monkeypatch):
    commit = Versions.commit

    def overtaken(versions, *arguments):
        monkeypatch.undo()
        ingest(write(tmp_path / "later.tsv", [HEADER, RIGHT]), store)
        return commit(versions, *arguments)

    monkeypatch.setattr(Versions, "commit", overtaken)
    assert retract(store, until="2025-01-03")["version"] == 3
    assert named_facts(store) == [OTHER]


def test_a_growing_graph_is_corrected_by_further_snapshots(tmp_path):
    store = tmp_path / "store"
    ingest(triples(tmp_path / "one", "ab", "bc", "cd"), store)
    ingest(triples(tmp_path / "two", "bc", "de"), store)
    ingest(triples(tmp_path / "one", "ab", "ce"), store, replace=True)
    assert holding(store) == ["ab", "bc", "ce", "de"]
    merge(store, aliases=write(tmp_path / "aliases", [["d", "c"]]))
    assert holding(store) == ["ab", "bc", "ce"]
    retract(store, source=tmp_path / "two")
    assert holding(store) == ["ab", "ce"]
    assert retract(store, facts=triples(tmp_path / "wrong", "ab"))["facts"] == 1
    rollback(store)
    assert holding(store) == ["ab", "ce"]


def test_the_commands_work_on_either_storage(folder, tmp_path):
    def run(*arguments):
        return json.loads(command("data_service", *arguments, "--json").stdout)

    ingest(write(tmp_path / "log.tsv", [HEADER, TYPO, RIGHT, OTHER]), folder.url)
    aliases = write(tmp_path / "aliases", [["Boo", "Bo"]])
    assert run("merge", folder, "--aliases", aliases)["facts"] == 2
    assert run("retract", folder, "--since", "2025-01-04")["facts"] == 1
    assert run("rollback", folder, "--to", 1)["facts"] == 3
    assert run("clean", folder, "--keep", 1)["deleted_versions"] == 3
    assert run("verify", folder)["problems"] == []
    assert named_facts(folder.url) == sorted([TYPO, RIGHT, OTHER])


def test_a_rotated_file_keeps_its_facts_when_its_old_name_is_replaced(store, tmp_path):
    (tmp_path / "log.tsv").rename(tmp_path / "log1.tsv")
    ingest([write(tmp_path / "log.tsv", [HEADER, RIGHT]), tmp_path / "log1.tsv"], store)
    assert ingest(tmp_path / "log.tsv", store, replace=True)["version"] == 3
    assert named_facts(store) == [RIGHT, TYPO, OTHER]


@pytest.mark.parametrize("order", [("log.tsv", "copy.tsv"), ("copy.tsv", "log.tsv")])
def test_the_facts_of_two_copies_go_with_the_second(store, tmp_path, order):
    copy = shutil.copy(tmp_path / "log.tsv", tmp_path / "copy.tsv")
    ingest([copy, write(tmp_path / "more.tsv", [HEADER, RIGHT])], store)
    assert [retract(store, source=name)["facts"] for name in order] == [3, 1]


def test_a_file_that_has_gone_back_and_an_archive_that_has_lost_a_member_are_named(
    store, tmp_path, capsys
):
    for rows in ([TYPO, OTHER, RIGHT], [TYPO, OTHER]):
        ingest(write(tmp_path / "log.tsv", [HEADER, *rows]), store)
    assert "log.tsv has lost rows" in capsys.readouterr().err
    for members in ({"a": RIGHT, "b": OTHER}, {"a": RIGHT}):
        with zipfile.ZipFile(tmp_path / "both.zip", "w") as archive:
            for name, fact in members.items():
                archive.writestr(name, text_of([HEADER, fact]))
        ingest(tmp_path / "both.zip", store)
    assert "both.zip/b has lost rows" in capsys.readouterr().err


def test_a_file_that_cannot_be_read_replaces_nothing(store, tmp_path):
    files = [write(tmp_path / "log.tsv", [["oops"]]), write(tmp_path / "b.tsv", [HEADER, RIGHT])]
    with pytest.raises(InputError, match=r"log\.tsv cannot replace"):
        ingest(files, store, replace=True)


def test_a_test_split_is_not_replaced_alone(tmp_path):
    triples(tmp_path / "set/train.tsv", "ab", "bc")
    triples(tmp_path / "set/test.tsv", "ac")
    ingest(tmp_path / "set", tmp_path / "store")
    with pytest.raises(InputError, match="is the test split"):
        ingest(triples(tmp_path / "set/test.tsv", "ac", "ca"), tmp_path / "store", replace=True)


def test_a_retracted_far_date_takes_its_coverage_along(store, tmp_path, capsys):
    far = ("Ada", "visits", "Cy", "2204-01-01")
    ingest(write(tmp_path / "far.tsv", [HEADER, RIGHT, far]), store, keep_far_dates=True)
    wrong = write(tmp_path / "wrong.tsv", [HEADER, far, ("Nobody", *far[1:])])
    assert retract(store, facts=wrong)["covered"][-1]["until"].startswith("2025-01-05")
    assert "'Nobody' are passed over" in capsys.readouterr().err
