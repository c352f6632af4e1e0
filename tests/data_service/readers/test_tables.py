"""Small tables: what `--data FILE` reads, against `ingest FILE` and against `export`."""

import pytest

from cluster.common.errors import InputError
from cluster.storage.folder import Folder
from data_service import export, ingest
from data_service.core.growth import Snapshot, SnapshotBuilder
from data_service.datasets.sources import open_data
from data_service.readers.syntax import blocks
from data_service.readers.tables import read_table
from tests.data_service.feeds import named_facts, text_of
from tests.support import store_of

ROLES = ("subject", "relation", "object")
# Each cell as it is saved, and the name that it stands for.
AWKWARD = {
    '"Ali "X" Bey"': 'Ali "X" Bey',
    '"Quoted"': "Quoted",
    'Ann ""Q"" Lee': 'Ann ""Q"" Lee',
    "bell\x07\x01rings": "bell rings",
    " Jose\u0301\xa0Paz ": "Jos\xe9 Paz",
    "\u1112\u1161\u11ab": "\ud55c",
    "null": "null",
}


@pytest.fixture
def read(tmp_path):
    def read(text, roles=ROLES, spare=0):
        (tmp_path / "table.txt").write_bytes(text if isinstance(text, bytes) else text.encode())
        table = read_table(Folder.at(tmp_path), "table.txt", roles, spare)
        return dict(zip(table.lines.tolist(), table.rows(), strict=True))

    return read


@pytest.mark.parametrize("separator", "\t,;")
def test_an_awkward_file_gives_the_same_names_with_and_without_ingest(tmp_path, separator):
    names = AWKWARD if separator == "\t" else AWKWARD | {"two\r\nlines": "two lines"}
    file = tmp_path / "facts.csv"
    file.write_bytes(text_of([[cell, "is", "odd"] for cell in names], separator).encode())
    ingest(file, tmp_path / "store")
    graph = open_data(file, "snapshots")
    assert sorted(graph.entities) == sorted([*names.values(), "odd"])
    assert open_data(tmp_path / "store", "snapshots").fingerprint == graph.fingerprint


def test_null_is_no_name_with_or_without_ingest(tmp_path):
    (file := tmp_path / "facts.tsv").write_text("a\tp\tb\nNULL\tp\tb\n")
    assert ingest(file, tmp_path / "store")["dropped"] == {"no actor": 1}
    assert named_facts(tmp_path / "store") == [("a", "p", "b", 0)]
    with pytest.raises(InputError, match=r"facts\.tsv, line 2: the subject is NULL"):
        open_data(file, "snapshots")


@pytest.mark.parametrize("block_bytes", [40, 2**20])
def test_rows_keep_their_lines(read, monkeypatch, block_bytes):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", block_bytes)
    text = 'Title\n\n,o,,s,r,note\n,"b\nb",,a,p\n;;\n\ufeff,O,,S,R,note\n,d,,c,q,x,,\n,f,,e,p,""'
    assert read(text) == {4: ("a", "p", "b b"), 8: ("c", "q", "d"), 9: ("e", "p", "f")}


@pytest.mark.parametrize(
    ("text", "roles", "rows"),
    [
        ("", ROLES, {}),
        ("s,r,o", ROLES, {}),
        ("A\nB\nC\ns;r;o\na;p;b\n", ROLES, {5: ("a", "p", "b")}),
        ("A b\nC d\ns\tr\to\n", ROLES, {}),
        ("a, b, c;0\nd, e, f;1\n", ("name", "id"), {1: ("a, b, c", "0"), 2: ("d, e, f", "1")}),
    ],
)
def test_short_files(read, text, roles, rows):
    assert read(text, roles) == rows


def test_a_spare_column_may_start_after_the_sample(read):
    assert read("a,p,b\n" * 60 + "c,p,d,x\n", spare=1)[61] == ("c", "p", "d")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,p,b\n" * 60 + "c,p,d,x\n", "line 61: expected 3 fields .* found more in 'c,p,d,x'"),
        ("a,,p,b\n" * 60 + "c,x,p,d\n", "line 1: expected 3 fields .* found 4"),
        ("s,r,o\na,p,b,x\n", "line 2: expected 3 fields .* found 4"),
        ("a\nb,p,c\nd,p,e\n", "line 1: expected 3 fields .* found 1"),
        ('a,p,b\nc,p,"d\ne,p,f\n', "line 2: unclosed quote"),
        ("a,p,b\nc,\\N,d\n", r"line 2: the relation is \\N"),
        (b"a,p,b\r\xe9,p,b\r", "line 2: not UTF-8"),
        ("a,p,b\n".encode("utf-16-le"), "is not UTF-8"),
    ],
    ids=range(8),
)
def test_nothing_is_lost_silently(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def export_names(names, folder):
    growth = SnapshotBuilder()
    growth.add(Snapshot([(name, name, name) for name in names]))
    store_of(growth.graph(), folder / "store")
    export(folder / "store", folder / "files")
    return growth.graph()


def test_exported_names_are_read_back_unchanged(tmp_path, capsys):
    names = ['"Ali "X" Bey"', '"Quoted"', '""', '"', '"Q" Lee', '"NULL"', "a, b; c|d", "Zo\xeb"]
    graph = export_names(names, tmp_path)
    assert open_data(tmp_path / "files", "snapshots").fingerprint == graph.fingerprint
    assert "Warning" not in capsys.readouterr().err


def test_export_warns_of_a_name_that_no_file_can_hold(tmp_path, capsys):
    export_names(["NULL"], tmp_path)
    assert "'NULL' will not be read back" in capsys.readouterr().err
