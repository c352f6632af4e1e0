"""Folders with files for training, validation and test."""

import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cluster.common.errors import InputError
from cluster.storage.folder import Folder
from data_service import ingest
from data_service.core.clock import time_label
from data_service.datasets.sources import open_data
from data_service.store.store import Store
from tests.data_service.feeds import write
from tests.data_service.stores import view_of

SPLITS = [
    [("Ann", "knows", "Bo"), ("Bo", "knows", "Cy")],
    [("Cy", "likes", "Ann")],
    [("Ann", "likes", "Cy")],
]
IDS = {"Ann": "2", "Bo": "0", "Cy": "1", "knows": "1", "likes": "0"}
ENTITIES, RELATIONS = ["Bo", "Cy", "Ann"], ["likes", "knows"]


def by_role(graph):
    roles = [[], [], []]
    for s, r, o, _, role in graph.facts.tolist():
        roles[role].append((graph.entities[s], graph.relations[r], graph.entities[o]))
    return roles


def ingested(source, store, **options):
    ingest(source, store, **options)
    return Store.find(Folder.at(store)).graph()


def write_splits(folder, names, row=tuple, first=lambda _: [], **style):
    for name, triples in zip(names.split(), SPLITS, strict=True):
        write(folder / name, [*first(triples), *map(row, triples)], **style)
    return folder


def as_ids(triple):
    return [IDS[name] for name in triple]


@pytest.mark.parametrize(
    "names",
    [
        "train.tsv valid.tsv test.tsv",
        "Train.csv Val.csv Test.csv",
        "train.txt dev.txt test.txt",
        "kg_2014_training.txt kg_2014_validation.txt kg_2014_testing.txt",
        "triples.train triples.dev triples.test",
        "train valid test",
        "trainSet.tsv evalSet.tsv testSet.tsv",
        "train-00000-of-00002.tsv validation-00000-of-00001.tsv test-00000-of-00001.tsv",
    ],
)
def test_test_files_are_never_trained_on(tmp_path, names):
    folder = write_splits(tmp_path / "set", names, separator="," if "csv" in names else "\t")
    write(folder / "all.tsv", [triple for triples in SPLITS for triple in triples])
    packed = shutil.make_archive(tmp_path / "set", "gztar", folder)
    graphs = [ingested(folder, tmp_path / "a"), ingested(packed, tmp_path / "b")]
    for graph in (*graphs, open_data(folder, "snapshots")):
        assert (graph.snapshots.count, by_role(graph)) == (1, SPLITS)


def test_splits_in_parquet_without_validation(tmp_path):
    (tmp_path / "set").mkdir()
    for name, triples in (("train", SPLITS[0]), ("test", SPLITS[2])):
        table = pa.table(list(zip(*triples, strict=True)), ["head", "relation", "tail"])
        pq.write_table(table, tmp_path / f"set/{name}.parquet")
    for graph in (
        ingested(tmp_path / "set", tmp_path / "a"),
        open_data(tmp_path / "set", "snapshots"),
    ):
        assert by_role(graph) == [SPLITS[0], [], SPLITS[2]]


def test_openkes_layout(tmp_path):
    names, folder = "train2id.txt valid2id.txt test2id.txt", tmp_path / "set"
    write_splits(
        folder,
        names,
        lambda t: as_ids((t[0], t[2], t[1])),
        lambda rows: [[len(rows)]],
        separator=" ",
    )
    assert ingest(folder / "train2id.txt", tmp_path / "alone")["relations"] == 1
    for name, kind in (("entity2id.txt", ENTITIES), ("relation2id.txt", RELATIONS)):
        write(folder / name, [[str(len(kind))], *([one, IDS[one]] for one in kind)])
    assert by_role(ingested(folder, tmp_path / "a")) == SPLITS

    write(folder / "test2id.txt", [["1"], ["0", "7", "0"]])
    with pytest.raises(InputError, match=r"test2id.txt: the object 7 is not in .*entity2id"):
        ingest(folder, tmp_path / "b")


def test_libkges_layout(tmp_path):
    folder = write_splits(tmp_path / "set", "train.del valid.del test.del", as_ids)
    write_splits(
        folder, "train_sample.del valid_without_unseen.del test_without_unseen.del", as_ids
    )
    for name, kind in (("entity_ids.del", ENTITIES), ("relation_ids.del", RELATIONS)):
        write(folder / name, [[IDS[one], one] for one in kind])
    assert by_role(ingested(folder, tmp_path / "a")) == SPLITS


def test_numbered_folders_of_splits_are_snapshots_in_their_order(tmp_path):
    for number in range(11):
        write(tmp_path / f"set/{number}/train.tsv", [(f"e{number}", "r", "x")])
        write(tmp_path / f"set/{number}/test.tsv", [("x", "r", f"e{number}")])
    graph = ingested(tmp_path / "set", tmp_path / "a")
    assert [s for s, _, _ in by_role(graph)[0]] == [f"e{number}" for number in range(11)]


def write_dated(folder, **days):
    for split, some in days.items():
        write(folder / f"{split}.txt", [("a", "r", "b", f"2014-01-{day:02d}") for day in some])
    return folder


@pytest.mark.parametrize(
    ("days", "starts"),
    [
        ({"train": [1, 2], "valid": range(3, 9), "test": range(9, 30)}, ["03", "09"]),
        ({"train": range(1, 19), "test": [19, 20]}, ["17", "19"]),
    ],
)
def test_dated_splits_stay_the_splits_of_a_run(tmp_path, days, starts):
    ingest(write_dated(tmp_path / "set", **days), tmp_path / "store")
    timeline = view_of(tmp_path / "store").timeline
    labels = [time_label(time, "day") for time in (timeline.valid_from, timeline.test_from)]
    assert [label[-2:] for label in labels] == starts


def test_splits_that_overlap_in_time_are_refused_or_pooled_on_request(tmp_path, capsys):
    folder = write_dated(tmp_path / "set", train=[1, 5], valid=[3], test=[4])
    with pytest.raises(InputError, match=r"valid split begins at 2014-01-03.*--format table"):
        ingest(folder, tmp_path / "store")
    assert ingest(folder, tmp_path / "store", format="table")["facts"] == 4
    assert "is not held out" in capsys.readouterr().err


def test_a_split_that_cannot_be_read_refuses_them_all(tmp_path):
    folder = write_splits(tmp_path / "set", "train.tsv valid.tsv test.tsv")
    (folder / "train.tsv").write_text("404: Not Found")
    with pytest.raises(InputError, match=r"train\.tsv is a web page"):
        ingest(folder, tmp_path / "store")


def test_a_file_about_trains_is_no_split(tmp_path):
    for name in ("train", "bus"):
        write(tmp_path / f"feed/{name}.csv", [("a", name, "b")])
    assert ingest(tmp_path / "feed", tmp_path / "store")["facts"] == 2


def test_a_split_may_be_a_folder_of_tables(tmp_path):
    folder = write_splits(tmp_path / "set", "train/a.tsv dev/a.tsv test/a.tsv")
    write(folder / "train/b.tsv", [("Di", "knows", "Ann")])
    train, *held_out = by_role(ingested(folder, tmp_path / "store"))
    assert (len(train), held_out) == (3, SPLITS[1:])


def test_a_second_data_set_in_the_folder_is_not_left_out(tmp_path):
    folder = write_splits(tmp_path / "set", "a_train.tsv a_valid.tsv a_test.tsv")
    write(folder / "train_2023.tsv", SPLITS[0])
    with pytest.raises(InputError, match=r"also train_2023\.tsv"):
        ingest(folder, tmp_path / "store")


@pytest.mark.parametrize("extension", ["txt", "tsv"])
def test_a_short_test_file_may_have_more_relations_than_entities(tmp_path, extension):
    rows = [
        (f"land{a}", f"tie{r}", f"land{b}") for a in range(4) for b in range(4) for r in range(9)
    ]
    write(tmp_path / f"set/train.{extension}", rows[9:])
    write(tmp_path / f"set/test.{extension}", rows[:9])
    assert ingest(tmp_path / "set", tmp_path / "store")["facts"] == len(rows)


@pytest.mark.parametrize(
    ("row", "entities", "message"),
    [
        (as_ids, [["Bo", "0"], ["Bo", "1"], ["Ann", "2"]], "has 'Bo' on 2 lines"),
        (lambda t: (t[0], t[2], t[1]), [["Bo", "0"]], "--columns 1,3,2"),
    ],
)
def test_id_maps_are_checked_against_the_splits(tmp_path, row, entities, message):
    folder = write_splits(tmp_path / "set", "train.txt valid.txt test.txt", row)
    write(folder / "entity2id.txt", entities)
    write(folder / "relation2id.txt", [[name, IDS[name]] for name in RELATIONS])
    with pytest.raises(InputError, match=message):
        ingest(folder, tmp_path / "store")
