import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from cluster.common.errors import InputError
from cluster.storage.folder import Folder, MissingFileError, StorageError, json_bytes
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


def test_a_second_writer_is_refused_until_the_first_is_done(folder):
    with (
        sole_writer(folder),
        pytest.raises(InputError, match="being written by process"),
        sole_writer(folder),
    ):
        pass
    with sole_writer(folder):
        assert (folder / ".lease").names() == ["000001.json", "000002.json"]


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
