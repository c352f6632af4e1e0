"""`verify` and `clean` on a store, and what an append writes."""

import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from threading import Event

import pyarrow.parquet as pq
import pytest

from cluster.common.errors import InputError, RunError
from cluster.storage import lease
from cluster.storage.errors import DamagedFileError
from cluster.storage.folder import Folder
from cluster.storage.versions import Versions
from data_service import clean, describe, ingest, rollback, verify
from data_service.store.store import Store
from tests.data_service.feeds import named_facts, write
from tests.data_service.stores import HEADER, table
from tests.support import ROOT, Interrupted, command, flip_bit, stored_bytes


@pytest.fixture
def store(tmp_path):
    for day in range(1, 5):
        ingest(table(tmp_path / f"{day}.tsv", [day]), tmp_path / "store")
    return tmp_path / "store"


def test_every_flipped_bit_is_noticed_and_its_file_named(store):
    clean(store, keep=1)
    chance = random.Random(0)
    files = {file: size for file, size in stored_bytes(store).items() if "/." not in str(file)}
    assert {file.parent.name for file in files} >= {"manifests", "facts", "reports", "sources"}
    for file, size in files.items():
        for bit in chance.sample(range(8 * size), 152 if file.parent.name == "facts" else 40):
            flip_bit(file, bit)
            (problem,) = verify(store)["problems"]
            assert str(file) in problem
            if file.parent.name in ("facts", "entities", "relations", "manifests"):
                with pytest.raises(InputError, match=file.name):
                    named_facts(store)
            flip_bit(file, bit)
    assert verify(store)["problems"] == []


def test_no_flipped_bit_changes_what_a_manifest_says(store):
    file, versions = store / "manifests/000004.json", Versions(Folder.at(store), format=3)
    for bit in range(8 * file.read_text().index('"kind"') + 80):  # The seal, and all around it.
        flip_bit(file, bit)
        with pytest.raises(InputError):
            versions.manifest(4)
        flip_bit(file, bit)


def test_the_released_files_have_the_names_of_their_hashes(tmp_path):
    assert verify(ROOT / "tests/stored")["problems"] == []
    store = shutil.copytree(ROOT / "tests/stored/format-2/store", tmp_path / "store")
    flip_bit(file := store / Store.find(Folder.at(store)).fact_files[0], 400)
    with pytest.raises(DamagedFileError, match=file.name):
        named_facts(store)


@pytest.mark.parametrize("content", ["", "[]", "{}", '{"format": 2}', "[" * 10**5])
def test_a_damaged_manifest_gets_one_line(store, content):
    (store / "manifests/000004.json").write_text(content)
    with pytest.raises(InputError, match=r"^[^\n]*000004.json is damaged[^\n]*$"):
        describe(store)


def test_verify_exits_with_1_for_a_missing_file(store):
    (file := store / Store.find(Folder.at(store)).fact_files[0]).unlink()
    done = command("data_service", "verify", store, expect=1)
    assert file.name in done.stdout + done.stderr


def test_clean_leaves_the_kept_versions_and_files_that_are_not_ours(store):
    facts = {version: named_facts(store, version) for version in (3, 4)}
    mine = write(store / f"inbox/{32 * 'a'}.json", [["mine"]])
    (store / "facts/.draft-of-a-killed-writer").write_text("half")
    before = stored_bytes(store)
    planned = clean(store, keep=2, dry_run=True)
    assert stored_bytes(store) == before

    assert clean(store, keep=2) == planned | {"dry_run": False}
    gone = before.keys() - stored_bytes(store).keys()
    assert (planned["deleted_files"], planned["deleted_versions"]) == (len(gone), 2)
    assert planned["deleted_bytes"] == sum(before[file] for file in gone)
    assert store / "facts/.draft-of-a-killed-writer" in gone and mine.exists()
    assert {version: named_facts(store, version) for version in (3, 4)} == facts
    with pytest.raises(InputError, match="has deleted version 2"):
        rollback(store, to=2)
    with pytest.raises(InputError, match="--keep 0"):
        clean(store, keep=0)


def test_clean_deletes_a_damaged_old_version(store):
    flip_bit(store / "manifests/000001.json", 3000)
    assert clean(store, keep=1)["deleted_versions"] == 3


def test_clean_keeps_the_malformed_rows_of_a_file_that_stays(store, tmp_path):
    rows = [HEADER, ["a", "meets", "b", "2025-01-09"], ["a", "meets", "b", "soon"]]
    ingest(write(tmp_path / "bad.tsv", rows), store, max_malformed=1)
    clean(store, keep=1)
    assert "soon" in next((store / "malformed").iterdir()).read_text()


def test_a_killed_clean_leaves_only_whole_versions(store, monkeypatch):
    remove, facts = Folder.remove, named_facts(store)

    def remove_one_and_die(folder, name):
        remove(folder, name)
        if folder.url == str(store):
            raise Interrupted

    monkeypatch.setattr(Folder, "remove", remove_one_and_die)
    for kills in count():
        try:
            clean(store, keep=1)
        except Interrupted:
            assert (verify(store)["problems"], named_facts(store)) == ([], facts)
        else:
            assert kills > 3
            break


def test_clean_waits_for_a_writer_that_has_written_but_not_committed(store, tmp_path, monkeypatch):
    commit, is_waiting, cleanings = Versions.commit, Event(), []

    def commit_beside_clean(versions, *arguments):
        cleanings.append(pool.submit(clean, store, keep=1))
        cleanings[0].add_done_callback(lambda _: is_waiting.set())
        assert is_waiting.wait(30)
        return commit(versions, *arguments)

    monkeypatch.setattr(lease, "say", lambda _: is_waiting.set())
    monkeypatch.setattr(Versions, "commit", commit_beside_clean)
    with ThreadPoolExecutor() as pool:
        ingest(table(tmp_path / "5.tsv", [5]), store)
    assert cleanings[0].result()["kept_versions"] == [5]
    assert (len(named_facts(store)), verify(store)["problems"]) == (10, [])


def test_a_writer_waits_for_clean(store, tmp_path, monkeypatch):
    is_waiting = Event()
    monkeypatch.setattr(lease, "say", lambda _: is_waiting.set())
    with ThreadPoolExecutor() as pool, lease.without_shared_writers(Folder.at(store)):
        writing = pool.submit(ingest, table(tmp_path / "5.tsv", [5]), store)
        assert is_waiting.wait(30)
        assert describe(store)["version"] == 4
    assert writing.result()["version"] == 5


def test_a_writer_that_stood_still_during_clean_does_not_commit(store):
    with lease.shared_writer(Folder.at(store)) as confirm:
        (claim,) = (store / ".writers").iterdir()
        claim.write_text('{"expires": 0}')
        clean(store)
        with pytest.raises(RunError, match="stood still"):
            confirm()


def test_a_reader_whose_version_is_cleaned_away_starts_again(store, tmp_path, monkeypatch):
    times = Store.times

    def overtaken(version):
        monkeypatch.undo()
        rollback(store, to=1)
        clean(store, keep=1)
        return times(version)

    monkeypatch.setattr(Store, "times", overtaken)
    result = describe(store)
    assert (result["version"], result["time"]["last"]) == (5, "2025-01-01")


def test_the_files_of_many_appends_stay_few_and_are_seldom_rewritten(tmp_path):
    store = tmp_path / "store"
    for step in range(64):
        rows = [[f"a{step}-{n}", "meets", f"b{n}", str(step)] for n in range(200)]
        ingest(write(tmp_path / f"{step}.tsv", [HEADER, *rows]), store)
    assert len(Store.find(Folder.at(store)).files) < 30
    # A row is rewritten about log(64) times. Writing all anew would make that 32 times.
    for kind in ("facts", "reports", "entities"):
        written = sum(pq.read_metadata(file).num_rows for file in (store / kind).iterdir())
        assert written < 8 * 64 * 200
