"""A user's own tables: what is said, what is asked, and what is refused."""

import re
import shlex

import pytest

from cluster.common.errors import InputError
from cluster.storage.folder import Folder
from data_service import ingest
from data_service.datasets.snapshots import read_snapshot
from tests.data_service.feeds import text_of, write
from tests.support import command


def test_an_ingest_says_what_it_took_and_what_it_left(read, capsys):
    header = "Head,Type,Tail,Date,checked on,weight,seats\n"
    read(header + "Ada,calls,Bo,2025-01-03,2025-06-01,0.5,3\n")
    said = capsys.readouterr().err
    assert "subject = Head, relation = Type, object = Tail, time = Date." in said
    assert "Ada → calls → Bo, at 2025-01-03" in said
    assert "of dates: checked on." in said and "weights: weight." in said
    assert "Too few time steps" in said
    assert read.result["ingested"]["read_as"][0]["columns"]["time"] == "Date"


MISREAD = {
    "a date first": (
        "20200105 OST LUM 051\n20200106 LUM OST 173\n20200211 BRE OST 051\n",
        "subject would be column 1, which holds dates",
        ("BRE", "051", "OST", "2020-02-11"),
    ),
    "a pair and a Unix time": (
        "ann bo 1600000000\nbo cy 1600100000\n",
        "holds Unix times. It has no relation column",
        ("ann", "NAME", "bo", "2020-09-13"),
    ),
    "Gephi's edges": (
        "Source,Target,Type,Weight\nann,bo,Directed,1\nbo,cy,Directed,2\n",
        "column Type, which only says",
        ("ann", "NAME", "bo", 0),
    ),
    "weights": ("ann bo 0.5\nbo cy 2\n", "holds fractions", ("ann", "NAME", "bo", 0)),
    "the relation last": (
        "".join(f"{n} {(n + 1) % 9} {n % 2}\n" for n in range(9)),
        "holds the names of subjects",
        ("0", "0", "1", 0),
    ),
}


@pytest.mark.parametrize("kind", MISREAD)
def test_columns_that_their_values_contradict_are_refused_with_what_to_type(read, kind):
    text, finding, first_fact = MISREAD[kind]
    with pytest.raises(InputError, match=finding) as refusal:
        read(text)
    words = shlex.split(re.search(r"Likelier: (.*)\. To take", str(refusal.value))[1])
    facts = read(text, **{flag[2:]: value for flag, value in zip(*[iter(words)] * 2, strict=True)})
    assert facts[0] == first_fact


@pytest.mark.parametrize(
    ("text", "finding"),
    [
        ("ann\tknows\tbo\t1\n" * 60 + "bo\tknows\tcy\t-1\n", "column 4, which holds only 1 and -1"),
        (
            "".join(f"ann\tcity{n}\tvisits\n" for n in range(9)),
            "more names than there are entities",
        ),
    ],
    ids=["labels", "many relations"],
)
def test_a_refused_table_is_taken_as_it_is_on_request(read, text, finding):
    with pytest.raises(InputError, match=finding) as refusal:
        read(text)
    assert read(text, columns=str(refusal.value).rpartition("--columns ")[2])[0][0] == "ann"


@pytest.mark.parametrize(
    "rows",
    [
        [[f"land{a}", f"tie{r}", f"land{b}"] for a in range(4) for b in range(4) for r in range(9)],
        [["1500000001", "follows", "1600000002"], ["1600000002", "follows", "1400000003"]],
        [["a", "r", "b", "1"], ["b", "r", "c", "1"]],
    ],
    ids=["few entities, many ties", "long ids", "one time step"],
)
def test_unusual_graphs_are_still_taken(read, rows):
    assert len(read(text_of(rows))) == len(rows)


@pytest.mark.parametrize(
    ("header", "cells", "time"),
    [
        ("timestamp,event_date", "1700000000,2021-03-04", "2021-03-04T00:00"),
        ("timestamp,date", "1700000000,2021-03-04", "2021-03-04T00:00"),
        ("timestamp,date", "1700000000,2023-11-14", "2023-11-14T22:00"),
        ("year,date_start,date_end", "2021,2021-03-04,2021-03-09", "2021-03-04T00:00"),
        ("date,occurred_on", "2024-01-01,2021-03-04", "2021-03-04T00:00"),
        ("timestamp,updated_at", "1700000000,2025-01-01", "2023-11-14T22:00"),
        ("date,event_id", "2021-03-04,1120345678", "2021-03-04T00:00"),
        ("timestamp,signed", "1700000000,2021-03-04", None),
        ("timestamp,year", "1700000000,2021", None),
        ("date,when", "2024-01-01,2021-03-04", None),
    ],
)
def test_the_events_own_date_wins_or_the_user_is_asked(read, header, cells, time):
    text = f"subject,relation,object,{header}\na,r,b,{cells}\n"
    if time:
        assert read(text, step="hour")[0][3] == time
    else:
        with pytest.raises(InputError, match=r"--columns time=\w+ or --columns time="):
            read(text)


def test_a_year_stays_beside_a_date_of_something_else(read):
    assert read("subject,relation,object,year,checked\na,r,b,1999,2024-05-06\n")[0][3] == 1999


def test_a_news_source_is_not_taken_for_the_actor(read):
    text = "source,actor,type,target\nWire,Ada,calls,Bo\n"
    with pytest.raises(InputError, match="--columns subject=actor or"):
        read(text)
    assert read(text, columns="subject=actor") == [("Ada", "calls", "Bo", 0)]


ROWS = "Kettle,colour,Red\nToaster,colour,Blue\nKettle,maker,Acme\n"
TRIPLES = [tuple(row.split(",")) for row in ROWS.split()]


@pytest.mark.parametrize(
    "text",
    [
        ROWS,
        "product,attribute,value\n" + ROWS,
        ("product,attribute,value\n" + ROWS).replace("\n", ",\n"),
        "?s,?p,?o\n" + ROWS,
        "0,1,2\n" + ROWS,
        "n.name,type(r),m.name\n" + ROWS,
        "Node 1,Edge,Node 2\n" + ROWS,
        ":START_ID(Item),:END_ID,:TYPE\n" + text_of([(s, o, r) for s, r, o in TRIPLES], ","),
    ],
)
def test_a_header_is_no_fact_with_or_without_ingest(read, tmp_path, text):
    assert [fact[:3] for fact in read(text)] == sorted(TRIPLES)
    assert read_snapshot(Folder.at(tmp_path / "file.csv")).train == TRIPLES


@pytest.mark.parametrize(("header", "count"), [(True, 3), (False, 4)])
def test_a_first_row_that_could_be_either_is_asked_about(read, tmp_path, header, count):
    text = "gadget,trait,setting\n" + ROWS
    with pytest.raises(InputError, match="--header --columns 1,2,3, or --no-header"):
        read(text)
    with pytest.raises(InputError, match="could be a header"):
        read_snapshot(Folder.at(tmp_path / "file.csv"))
    assert len(read(text, header=header, columns="1,2,3")) == count


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("product,attribute,value\nphone,colour,red\nphone,value,high\n", 2),
        ("user,action,item\nuser1,buys,item1\n", 1),
        ("user1,buys,item1\nuser2,likes,item3\n", 2),
    ],
)
def test_headings_and_names_may_share_words(read, text, count):
    assert len(read(text)) == count


def test_a_header_that_begins_with_the_value_is_not_in_the_usual_order(read):
    with pytest.raises(InputError, match="--columns"):
        read("value,attribute,product\n" + ROWS)


def test_a_store_remembers_its_columns_for_that_header(read):
    read("who,whom,did,at\nAda,Bo,calls,1\n", columns="who,did,whom,at")
    assert read("Who;Whom;Did;At\nBo;Cy;calls;2\n", "next.csv")[1] == ("Bo", "calls", "Cy", 2)
    with pytest.raises(InputError, match="--columns"):
        read("whom,who,did,at\nBo,Cy,calls,3\n", "other.csv")


@pytest.mark.parametrize(
    ("rows", "options", "missing"),
    [
        (["Miners,strikes,NA,NA", "Miners,sues,Mine,NA"], {}, 1),
        (
            ["Miners,strikes,None,x", "Cooks,strikes,None,x", "Vets,strikes,None,x", "a,r,b,x"],
            {},
            3,
        ),
        (["Miners,strikes,NA,NA", "Miners,sues,Mine,NA"], {"na": "name"}, 0),
        (["ZA,borders,NA,NA", "BW,borders,NA,NA", "AO,borders,NA,NA", "NA,borders,ZM,x"], {}, 0),
        (["Angola,borders,NA,x", "Angola,borders,Zambia,x"], {}, 0),
        (["Angola,borders,NA,x", "Angola,borders,Zambia,x"], {"na": "missing"}, 1),
    ],
)
def test_na_is_missing_or_a_name_and_either_is_said(read, capsys, rows, options, missing):
    read("\n".join(["subject,relation,object,note", *rows]), **options)
    assert read.result["dropped"].get("no actor", 0) == missing
    assert ("--na" in capsys.readouterr().err) == (not options)


def test_several_names_in_a_cell_draw_a_warning(read, capsys):
    read("subject,relation,object\nAda; Bo,calls,Cy\n")
    assert "semicolon is one name, such as 'Ada; Bo'" in capsys.readouterr().err


def test_a_file_with_tabs_is_never_cut_at_its_commas(read):
    with pytest.raises(InputError, match="--columns"):
        read("Ada\tcalls\tBo\tby phone\tLyon, Rhône, France\n" * 3)


@pytest.mark.parametrize(
    "page",
    [
        "404: Not Found",
        "Internal Server Error\n",
        "502 Bad Gateway",
        "Rate limit exceeded",
        "Entry not found",
        "Too many requests, please wait, then retry",
        "<!DOCTYPE html>\n<p>a b c</p>\n<p>d e f</p>",
        '<?xml version="1.0"?>\n<Error><Code>No such key</Code></Error>',
    ],
)
def test_an_error_page_is_no_fact(read, tmp_path, page):
    with pytest.raises(InputError, match="error message"):
        read(page)
    with pytest.raises(InputError, match="error message"):
        read_snapshot(Folder.at(tmp_path / "file.csv"))


@pytest.mark.parametrize(
    ("text", "time"),
    [
        ("1 2\n2 3\n", 0),
        ("# A graph of three\n# FromNodeId\tToNodeId\n1\t2\n2\t3\n", 0),
        ("user,item\n1,2\n\n2,3\n", 0),
        ("weight,target,source\n0.5,2,1\n0.1,3,2\n", 0),
        ("1,2,2025-01-03\n2,3,2025-01-03\n", "2025-01-03"),
    ],
)
def test_an_edge_list_takes_its_relation_from_an_option(read, text, time):
    with pytest.raises(InputError, match=r"--relation NAME|--columns"):
        read(text)
    assert read(text, relation="cites") == [("1", "cites", "2", time), ("2", "cites", "3", time)]
    assert read.result["rows_read"] == 2


@pytest.mark.parametrize(
    ("written", "step", "time"),
    [
        ("1952-##-##", "year", "1952-01-01"),
        ("+1988-00-00T00:00:00Z", "year", "1988-01-01"),
        ("+1988-05-00T00:00:00Z", "month", "1988-05-01"),
        ("+1988-05-06T00:00:00Z", "day", "1988-05-06"),
        ("1952-##-##", "month", None),
        ("1952-04-##", "week", None),
    ],
)
def test_a_date_with_unknown_parts_needs_a_step_that_holds_it(read, written, step, time):
    if time:
        assert read(f"a\tr\tb\t{written}\n", step=step)[0][3] == time
    else:
        with pytest.raises(InputError, match="needs --step year"):
            read(f"a\tr\tb\t{written}\n", step=step)


SPELLS = "a,r,b,2001-06-01,2003-02-01\nc,r,d,2002-##-##,####-##-##\n"


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("subject,relation,object,start_date,end_date\n" + SPELLS, {"each_step": True}),
        (SPELLS, {"each_step": True}),
        (SPELLS, {"columns": "1,2,3,4,5"}),
    ],
)
def test_a_fact_lasts_from_its_start_to_its_end(read, text, options):
    facts = [(fact[0], fact[3][:4]) for fact in read(text, step="year", **options)]
    assert facts == [("a", "2001"), ("a", "2002"), ("a", "2003"), ("c", "2002")]
    assert (read.result["rows_read"], read.result["dropped"]) == (4, {})


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,r,b,2001-01-01,2101-01-01\n", "line 1: it lasts 36,525 steps"),
        ("a,r,b,2001-01-01,2020-01-01\n" * 3000, "more than 20,000,000 facts"),
        ("a,r,b,2001-01-01,2000-01-01\n", "bad date"),
        ("a,r,b,2001-01-01\n", "--columns"),
    ],
    ids=range(4),
)
def test_spells_within_limits(read, rows, message):
    with pytest.raises(InputError, match=message):
        read(rows, each_step=True)


def test_a_start_that_is_not_used_is_named(read, capsys):
    read("subject,relation,object,start_date,end_date\na,r,b,2001-01-01,\na,r,c,,2002-01-01\n")
    assert re.search("without time.*time=start_date.*--each-step", capsys.readouterr().err)


def test_further_fields_do_no_harm_unless_they_may_have_shifted_a_name(read):
    rows = [["a", "r", "b"], ["a", "r", "c", "since", "1999"], ["a", "r", "d"]]
    with pytest.raises(InputError, match="wrong number of fields"):
        read("subject,relation,object\n" + text_of(rows, ","))
    with pytest.raises(InputError, match="wrong number of fields"):
        read("a,r,b\nb,r,c\nWashington, D.C.,in,USA\n", columns="1,2,3")
    assert [fact[2] for fact in read(text_of(rows), columns="1,2,3")] == ["b", "c", "d"]


def test_a_replacement_character_is_kept_and_a_bad_byte_is_not(read):
    text = "a\tr\tS\ufffdo\n".encode() + b"a\tr\tS\xe3o\n"
    assert read(text, max_malformed=1) == [("a", "r", "S\ufffdo", 0)]
    assert read.result["dropped"] == {"not UTF-8": 1}


@pytest.mark.parametrize("flags", [(), ("--json",)])
def test_nothing_that_steers_a_terminal_is_printed(tmp_path, flags):
    file = write(tmp_path / "a\x1b[2J.tsv", [["a\u202eb", "r", "c\x9b31m"]])
    done = command("data_service", "ingest", file, "--to", tmp_path / "s\x07", *flags)
    assert "a\\u202eb → r → c\\u009b31m" in done.stderr
    assert not re.search("[\x07\x1b\x9b\u202e]", done.stdout + done.stderr)
    assert ingest(file, tmp_path / "s\x07")["facts"] == 1
