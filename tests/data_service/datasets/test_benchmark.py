import json

import pytest

from cluster.common.errors import InputError
from cluster.storage.folder import Folder
from data_service import describe, ingest
from data_service.datasets.benchmark import read_benchmark
from data_service.store.store import Store
from tests.support import command

CLEAN = {
    "train.txt": "0\t0\t1\t24\n1\t1\t2\t48\n",
    "valid.txt": "2\t0\t0\t96\n",
    "test.txt": "0\t1\t2\t120\n",
    "entity2id.txt": 'Ann "Q" Lee\t0\nKorea, South\t1\nNA\t2\n',
    "relation2id.txt": "010\t0\n10\t1\n",
}


def written(folder, **changes):
    folder.mkdir(exist_ok=True)
    files = CLEAN | {f"{name}.txt": text for name, text in changes.items()}
    for name, text in files.items():
        if text is not None:
            (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return Folder.at(folder)


def test_a_clean_folder_is_read_exactly(tmp_path):
    graph = read_benchmark(written(tmp_path))
    assert graph.entities == ['Ann "Q" Lee', "Korea, South", "NA"]
    assert graph.relations == ["010", "10"]
    assert graph.layout.as_json() == {"origin": 24, "step": 24, "valid_from": 96, "test_from": 120}
    timeline = graph.timeline
    assert [timeline.split(graph.facts, name).tolist() for name in ("train", "valid", "test")] == [
        [[0, 0, 1, 0], [1, 1, 2, 1]],
        [[2, 0, 0, 3]],
        [[0, 1, 2, 4]],
    ]


@pytest.mark.parametrize(
    "changes",
    [
        {"train": "\ufeff0\t0\t1\t24\r\n1\t1\t2\t48"},
        {"train": "0 0  1 24\r1 1 2 48\r"},
        {"train": "0;0;1;24;;\n;;;;;\n\n1;1;2;48;;\n"},
        {"train": '"0","0","1","24"\n1, 1, 2, 48.0\n'},
        {"train": "1\t1\t2\t48\t0\n0\t0\t1\t24\t0\n"},
        {"train": "Events of 2014\n\nSubject\tRelation\tObject\tTime\n0\t0\t1\t24\n1\t1\t2\t48\n"},
        {"train": "ts,head_id,tail_id,relation_id\n24,0,1,0\n48,1,2,1\n"},
        {"train": "s\tr\to\tt\n0\t0\t1\t24\ns\tr\to\tt\n1\t1\t2\t48\n"},
        {"relation2id": "2\n010\t0\t1900-##-##\t####-##-##\n10\t1\t1950-01-02\t1960-##-##\n"},
        {"train": None, "Train": CLEAN["train.txt"]},
        {"entity2id": '"Ann ""Q"" Lee"\t0\r\nNA\t2\r\nKorea, South\t1\r\n'},
        {"entity2id": 'entity_id,entity_name\n0,"Ann ""Q"" Lee"\n1,"Korea, South"\n2,NA\n'},
    ],
)
def test_files_as_people_save_them_give_the_same_data(tmp_path, changes):
    clean = read_benchmark(written(tmp_path / "clean"))
    assert read_benchmark(written(tmp_path / "saved", **changes)).fingerprint == clean.fingerprint


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"valid": None}, r"valid\.txt is missing"),
        ({"test": f'["{"x" * 2**20}"]'}, r"test\.txt has a line of more than 1 MiB"),
        ({"test": f"[{'1,' * 100_000}1]"}, r"test\.txt, line 1: expected 4 fields .* found more"),
        ({"entity2id": "a\t0\nNULL\t1\nc\t2\n"}, r"line 2: the name is NULL, which stands for"),
        ({"test": "0\t1\t2\t120\t0\t0\n"}, r"line 1: expected 4 fields .* found 6"),
        ({"test": "\n\n"}, r"test\.txt is empty"),
        ({"train": "0\t0\t1\t24\n\n1\t1\t2\n"}, r"train\.txt, line 3: expected 4 fields"),
        ({"train": "0\t0\t1\n1\t1\t2\t48\n"}, r"train\.txt, line 1: expected 4 fields"),
        ({"train": "0\t0\t1\t24\n1\t\t2\t48\n"}, r"line 2: the relation is empty"),
        ({"train": "0\t0\t1\t2014-01-01\n"}, r"line 1: the time '2014-01-01' is not a whole"),
        ({"train": "0\t0\t1\t1.000\n"}, r"line 1: the time '1.000' is not a whole"),
        ({"test": "0\t1\t3\t120\n"}, r"test\.txt, line 1: the object 3 is not in entity2id"),
        ({"test": "0\t-1\t2\t120\n"}, r"line 1: the relation -1 is not in relation2id"),
        ({"valid": "2\t0\t0\t96\n2\t0\t0\t48\n"}, r"valid\.txt, line 2: .* train\.txt, line 2"),
        ({"test": "0\t1\t2\t96\n"}, r"test\.txt, line 1: .*overlap"),
        ({"entity2id": "a\t0\nb\t1\nc\t3\n"}, r"entity2id\.txt, line 3: id 3 leaves a gap"),
        ({"entity2id": "a\t0\nb\t1\nc\t1\n"}, r"line 3: id 1 was given on line 2"),
        ({"entity2id": "a\t0\nb\t1\na\t2\n"}, r"line 3: 'a' was given on line 1"),
        ({"entity2id": b"a\t0\nS\xe3o\t1\nc\t2\n"}, r"entity2id\.txt, line 2: not UTF-8"),
    ],
)
def test_bad_files_get_a_message_with_file_line_and_cause(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        read_benchmark(written(tmp_path, **changes))


def test_a_store_gives_back_what_went_in_and_accounts_for_every_row(tmp_path):
    source = written(tmp_path / "files", valid="2\t0\t0\t96\n2\t0\t0\t96\n")
    printed = command("data_service", "ingest", source, "--to", tmp_path / "store", "--json")
    summary = json.loads(printed.stdout)
    assert (summary["rows_read"], summary["facts"], summary["dropped"]) == (5, 4, {"repeat": 1})
    assert describe(tmp_path / "store") == summary == ingest(source.url, tmp_path / "store")

    store, graph = Store.find(Folder.at(tmp_path / "store")), read_benchmark(source)
    assert store.facts().tolist() == graph.facts.tolist()
    assert (store.entities, store.relations) == (graph.entities, graph.relations)

    with pytest.raises(InputError, match="holds other data"):
        ingest(written(tmp_path / "other", test="0\t0\t0\t500\n").url, tmp_path / "store")
    assert describe(tmp_path / "store") == summary
    with pytest.raises(InputError, match="cannot become a store"):  # It would hide the files.
        ingest(source.url, source.url)


@pytest.mark.parametrize(
    ("name", "entities", "step", "sizes"),
    [
        ("ICEWS14", 7128, 1, [74845, 8514, 7371]),
        ("ICEWS18", 23033, 24, [373018, 45995, 49545]),
        ("ICEWS05-15", 10488, 1, [368868, 46302, 46159]),
        ("GDELT-3day", 7691, 1, [209579, 15426, 13760]),
        ("WIKI", 12554, 1, [533905, 66493, 61884]),  # Without its repeated rows.
    ],
)
def test_the_public_benchmarks_have_their_published_sizes(real_data, name, entities, step, sizes):
    graph = read_benchmark(Folder.at(real_data / "tkg" / name))
    timeline = graph.timeline
    assert (len(graph.entities), timeline.step) == (entities, step)
    assert [len(timeline.split(graph.facts, s)) for s in ("train", "valid", "test")] == sizes
    assert not any(name.startswith('"') or name.endswith("\r") for name in graph.entities)
