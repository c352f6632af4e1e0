import errno
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import Mock

import pytest

from cluster.common.errors import InputError
from cluster.storage.errors import MissingFileError, StorageError
from cluster.storage.folder import Folder, json_bytes
from cluster.storage.lease import sole_writer
from cluster.storage.versions import Versions
from tests.support import command


def test_files_are_written_listed_read_and_removed(folder):
    assert folder.names() == []
    folder.write("a/b.txt", b"old")
    folder.write("a/b.txt", b"new")
    folder.write("c.txt", b"")
    assert folder.names() == ["a", "c.txt"]
    assert (folder / "a").read("b.txt") == b"new"
    folder.remove("c.txt")
    with pytest.raises(MissingFileError, match=r"c\.txt"):
        folder.read("c.txt")


def test_a_large_file_goes_through_the_disk_and_leaves_nothing_behind(folder):
    with folder.scratch_file() as file:
        file.write_bytes(b"weights")
        folder.write("a", file)
    assert (folder.names(), file.exists()) == (["a"], False)
    with folder.on_disk("a") as file:
        assert file.read_bytes() == b"weights"
    assert folder.read("a") == b"weights"
    with pytest.raises(MissingFileError), folder.on_disk("b"):
        pass


def test_a_copy_has_the_same_name_and_outlives_its_source(folder):
    source, target = folder / "source", folder / "target"
    source.write("facts/a.parquet", b"rows")
    source.copy_to(target, "facts/a.parquet")
    assert source.read("facts/a.parquet") == b"rows"
    source.remove_all()
    assert (target / "facts").names() == ["a.parquet"]
    assert target.read("facts/a.parquet") == b"rows"


def test_a_copy_replaces_an_existing_file_and_can_be_repeated(folder):
    source, target = folder / "source", folder / "target"
    source.write("a", b"whole")
    target.write("a", b"damaged")
    for _ in range(2):
        source.copy_to(target, "a")
        assert (source.read("a"), target.read("a")) == (b"whole", b"whole")
    assert target.names() == ["a"]


def test_a_file_is_copied_to_and_from_local_disk(folder, tmp_path):
    before, after = Folder.at(tmp_path / "before"), Folder.at(tmp_path / "after")
    before.write("facts/a", b"rows")
    before.copy_to(folder, "facts/a")
    folder.copy_to(after, "facts/a")
    assert after.read("facts/a") == b"rows"


def test_a_copy_on_one_disk_is_a_hard_link_that_a_later_write_leaves_alone(tmp_path):
    source, target = Folder.at(tmp_path / "source"), Folder.at(tmp_path / "target")
    source.write("facts/a", b"rows")
    source.copy_to(target, "facts/a")
    assert (tmp_path / "target/facts/a").stat().st_ino == (
        tmp_path / "source/facts/a"
    ).stat().st_ino
    target.write("facts/a", b"other rows")
    assert source.read("facts/a") == b"rows"


def test_a_copy_to_another_disk_moves_the_bytes(tmp_path, monkeypatch):
    def refuse(link, original):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    monkeypatch.setattr(Path, "hardlink_to", refuse)
    source, target = Folder.at(tmp_path / "source"), Folder.at(tmp_path / "target")
    source.write("a", b"rows")
    source.copy_to(target, "a")
    assert target.read("a") == b"rows"
    assert (tmp_path / "source/a").stat().st_nlink == 1


def test_a_copy_on_one_s3_server_is_made_by_the_server(s3, monkeypatch):
    source, target = Folder.at("s3://events/copied"), Folder.at("s3://runs/copied")
    source.write("a", b"rows")
    with monkeypatch.context() as patch:
        patch.setattr(Folder, "read", lambda *_: pytest.fail("The file was downloaded."))
        source.copy_to(target, "a")
    assert target.read("a") == b"rows"
    source.remove_all()
    target.remove_all()


def test_a_copy_of_a_missing_file_names_the_source(tmp_path):
    with pytest.raises(MissingFileError, match="source/a: no such file"):
        Folder.at(tmp_path / "source").copy_to(Folder.at(tmp_path / "target"), "a")


def test_a_race_for_a_version_has_exactly_one_winner(folder):
    versions = Versions(folder, format=1)
    with ThreadPoolExecutor(6) as pool:
        won = list(pool.map(lambda writer: versions.commit(1, {"writer": writer}), range(6)))
    assert sum(won) == 1
    assert versions.latest() == 1
    assert versions.manifest(1) == {"format": 1, "writer": won.index(True)}


def test_a_later_format_is_refused(tmp_path):
    Versions(Folder.at(tmp_path), format=2).commit(1, {})
    with pytest.raises(InputError, match=r"format 2.*Upgrade"):
        Versions(Folder.at(tmp_path), format=1).manifest(1)


def test_a_file_at_the_root_is_not_looked_for_in_the_working_directory():
    assert (Folder.at("/facts.tsv").parent / "facts.tsv").url == "/facts.tsv"


def test_results_are_not_put_where_ray_would_delete_them(tmp_path, monkeypatch):
    (copy := tmp_path / "runtime_resources/working_dir_files/_ray_pkg_0").mkdir(parents=True)
    monkeypatch.chdir(copy)
    with pytest.raises(InputError, match="runs/mine lies in the job's temporary"):
        Folder.for_results("runs/mine")


def test_an_unknown_protocol_is_one_message():
    with pytest.raises(StorageError, match="nosuch://bucket"):
        Folder.at("nosuch://bucket").names()


def test_an_outage_is_waited_out_only_at_a_server_that_has_answered(monkeypatch):
    server = Mock()
    monkeypatch.setattr(Folder, "locate", lambda self, name: (server, name))
    monkeypatch.setattr("cluster.storage.folder._reached_protocols", set())
    monkeypatch.setattr("cluster.storage.folder.RETRY_SECONDS", 0)
    folder, outage = Folder("pretend://bucket"), ConnectionError("no answer")

    server.cat_file.side_effect = [outage, b"first"]
    with pytest.raises(StorageError, match="Cannot read pretend://bucket/a: no answer"):
        folder.read("a")
    assert folder.read("a") == b"first"

    server.cat_file.side_effect = [outage, outage, b"second"]
    assert folder.read("a") == b"second"

    server.size.side_effect = [outage, 5]
    with folder.on_disk("a") as copy:
        server.get_file.assert_called_once_with("a", str(copy))

    server.cat_file.side_effect = [PermissionError("denied"), b"never read"]
    with pytest.raises(StorageError, match="denied"):
        folder.read("a")


def test_a_second_writer_is_refused_until_the_first_is_done(folder):
    with (
        sole_writer(folder),
        pytest.raises(InputError, match="being written by process"),
        sole_writer(folder),
    ):
        pass
    with sole_writer(folder):
        assert (folder / ".lease").names() == ["000001.json", "000002.json"]
    with sole_writer(folder):
        assert (folder / ".lease").names() == ["000002.json", "000003.json"]


def test_a_living_writer_keeps_its_lease_past_the_lifetime(tmp_path):
    folder = Folder.at(tmp_path)
    with sole_writer(folder, lifetime=1.5):
        time.sleep(2)
        with pytest.raises(InputError), sole_writer(folder):
            pass


def test_the_lease_of_a_writer_on_another_machine_expires(tmp_path):
    folder = Folder.at(tmp_path)

    def claim(seconds):
        holder = {"host": "elsewhere", "pid": 1, "expires": time.time() + seconds}
        folder.write(".lease/000001.json", json_bytes(holder))

    claim(60)
    with pytest.raises(InputError, match="elsewhere"), sole_writer(folder):
        pass
    claim(-1)
    with sole_writer(folder):
        assert folder.read_json(".lease/000002.json")["host"] != "elsewhere"


def test_the_lease_of_a_writer_that_died_here_is_taken_at_once(tmp_path):
    die = (
        "import os, sys; from cluster.storage.lease import *\n"
        "with sole_writer(Folder.at(sys.argv[1])): os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", die, tmp_path], check=True)
    folder = Folder.at(tmp_path)
    assert folder.read_json(".lease/000001.json")["expires"] > time.time()
    with sole_writer(folder):
        assert folder.read_json(".lease/000002.json")["expires"] > time.time()


def test_wrong_credentials_and_a_missing_bucket_name_what_to_change(s3, tmp_path):
    environment = os.environ | {"AWS_ACCESS_KEY_ID": "nobody"}
    done = command("data_service", "describe", "s3://events/x", expect=2, env=environment)
    assert "AWS_ACCESS_KEY_ID" in done.stderr
    with pytest.raises(InputError, match="Create the bucket 'absent'"):
        Folder.at("s3://absent/run").names()


def test_a_password_in_a_url_is_never_shown():
    assert (
        str(Folder.at("sftp://ann:se@cret@host/a?X-Amz-Signature=1"))
        == "sftp://ann:***@host/a?X-Amz-Signature=***"
    )


def test_the_latest_version_is_the_highest_number(tmp_path):
    versions = Versions(Folder.at(tmp_path), format=1)
    versions.folder.write("manifests/a-note-beside-them.json", b"{}")
    assert versions.latest() == 0
    for number in (2, 10, 999_999, 1_000_000):
        versions.commit(number, {})
        assert versions.latest() == number
