import pytest

from cluster.common.errors import InputError
from cluster.storage.folder import Folder
from data_service.core.growth import Snapshot
from data_service.datasets.snapshots import read_snapshots
from data_service.datasets.sources import open_data
from tests.support import write_snapshots

CLEAN = '007\tborn in\tParis, Texas\n7\tknows\t"Q" Lee\nNA\tknows\t007\n'


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(" ", "\N{NO-BREAK SPACE}").replace("\t", "\t\t"),
        "\ufeff" + CLEAN.replace("\n", "\r\n\r\n"),
        'Mine\nHead,Relation,Tail\n007,born in,"Paris, Texas"\n7,knows,"""Q"" Lee"\nNA,knows,007',
        '007;born in;Paris, Texas;\n;;;\n7;knows;"""Q"" Lee";\nNA;knows;007;\n',
        'tail\thead\trelation\nParis, Texas\t007\tborn in\n"Q" Lee\t7\tknows\n007\tNA\tknows\n',
    ],
)
def test_names_stay_text_however_the_file_was_saved(tmp_path, text):
    (tmp_path / "facts.csv").write_bytes(text.encode())
    graph = read_snapshots(Folder.at(tmp_path / "facts.csv"))
    assert graph.entities == ["007", "Paris, Texas", "7", '"Q" Lee', "NA"]
    assert graph.facts[:, :3].tolist() == [[0, 0, 1], [2, 1, 3], [4, 1, 0]]


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("3/train.txt", "a\tp\tb\n", r"/2 is missing, though snapshot 3 is there"),
        ("01/train.txt", "a\tp\tb\n", r"snapshot 1 twice"),
        ("2/test.txt", "a\tp\tb\n", r"2/train\.txt is missing"),
        ("1/valid.txt", "a\tp\tb\na\tp\n", r"1/valid\.txt, line 2: expected 3 fields"),
        ("1/test.txt", "a\tp\tb\na\tp\tb\t2014\n", r"1/test\.txt, line 2: expected 3 fields"),
        ("1/test.txt", "Ann Lee\tknows\n", r"line 1: expected 3 fields .* but found 2"),
        ("1/test.txt", "Facts, 2024, final\nfrom,type,to\n", r"line 2 is a header, but line 1"),
        ("1/removed.txt", "*\t*\t*\n", r"removed\.txt, line 1: this would remove every fact"),
    ],
)
def test_bad_snapshots_are_named(tmp_path, file, text, message):
    write_snapshots([Snapshot([("a", "p", "b")]), Snapshot([("b", "p", "c")])], tmp_path)
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text(text)
    with pytest.raises(InputError, match=message):
        open_data(tmp_path, "snapshots")


def test_names_that_look_the_same_are_one_and_near_ones_get_a_warning(tmp_path, capsys):
    (tmp_path / "facts.tsv").write_text("Zo\u00eb\tknows\tBo\nBo\tKnows.\tZoe\u0308\n")
    graph = read_snapshots(Folder.at(tmp_path / "facts.tsv"))
    assert (graph.entities, graph.relations) == (["Zoë", "Bo"], ["knows", "Knows."])
    assert capsys.readouterr().err == "Warning: 'knows' and 'Knows.' are kept as two names.\n"


def test_data_for_the_other_learner_is_refused_before_a_download():
    with pytest.raises(InputError, match="holds snapshots, and this learner needs events"):
        open_data("ENTITY", "events")


@pytest.mark.parametrize(
    ("name", "entities", "facts"),
    [
        ("HYBRID", [8631, 10043, 12780, 14395, 14541], 310116),
        ("WN_CKGE", [24567, 28660, 32754, 36848, 40943], 93003),
    ],
)
def test_the_public_sets_have_their_published_sizes(real_data, name, entities, facts):
    graph = read_snapshots(Folder.at(real_data / "growing" / name))
    assert (graph.snapshots.entities, len(graph.facts), graph.dropped) == (entities, facts, {})
