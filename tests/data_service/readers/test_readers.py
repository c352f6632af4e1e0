"""Each kind of file, as it is published and as people save it again."""

import gzip
import json
import zipfile
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cluster.common.errors import InputError
from data_service import describe, ingest
from data_service.readers.feeds import codebooks
from data_service.readers.syntax import blocks, files
from tests.data_service.feeds import (
    GDELT_HEADER,
    ICEWS_HEADER,
    gdelt_row,
    icews_row,
    text_of,
    write,
)
from tests.support import command, small_events, write_benchmark

VISITS, RELIEF, PROTEST = map(codebooks.relation_name, ("042", "0233", "141"))
GDELT = [
    gdelt_row("POLICE/BEN", "042", "NA/NAM", day="20240103"),
    gdelt_row("POLICE/NGA", "042", "NA/NAM"),
    gdelt_row("BENIN/BEN", "0233", "CÔTE", "20250113234500"),
    gdelt_row("STUDENT", "141", ""),
    gdelt_row("STUDENT", "141", "POLICE/BEN"),
]
GDELT_FACTS = [
    ("BENIN", RELIEF, "CÔTE", "2025-01-13"),
    ("POLICE", VISITS, "NA", "2025-01-03"),
    ("STUDENT", PROTEST, "POLICE", "2025-01-03"),
]
TABLE = [
    ["subject", "relation", "object", "date"],
    ["NA", "trades with", 'Zoë "Z", Ltd', "2025-01-02"],
    ["007", "None", "NA", "2025-01-31"],
]
TABLE_FACTS = sorted(map(tuple, TABLE[1:]))


def changed(rows, change):
    return [[change(at, cell) for at, cell in enumerate(row)] for row in rows]


def zipped(members):
    sink = pa.BufferOutputStream()
    with zipfile.ZipFile(sink, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return sink.getvalue().to_pybytes()


def as_parquet(columns):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(columns), sink)
    return sink.getvalue().to_pybytes()


GDELT_FILES = {
    "as published": text_of(GDELT),
    "gzip": gzip.compress(text_of(GDELT).encode()),
    "zip of a zip": zipped({"a.zip": zipped({"x.CSV": text_of(GDELT)}), "__MACOSX/._x": "\0"}),
    "commas": text_of(GDELT, ","),
    "header": text_of([GDELT_HEADER, *GDELT], ";", "\r\n"),
    "header twice": text_of([GDELT_HEADER, *GDELT[:2], GDELT_HEADER, *GDELT[2:]], ","),
    "title": "\ufeffEvents, 2025\n\n" + text_of([list(map(str.lower, GDELT_HEADER)), *GDELT], ","),
    "title and no header": "Events\n" + text_of(GDELT) + "\t\t\t\n\n",
    "NULL": text_of(changed(GDELT, lambda _, cell: cell or "NULL"), ","),
    "numbers": text_of(changed(GDELT, lambda at, c: c.lstrip("0") if 26 <= at <= 28 else c)),
    "index": text_of([[str(at), *row] for at, row in enumerate(GDELT)], ","),
    "description": text_of([[*row[:27], " Some words", *row[27:]] for row in GDELT], ","),
    "NA for nothing": text_of(
        [GDELT_HEADER, *changed(GDELT, lambda _, c: c or "None")], ","
    ).replace(",NA,", ",na,"),
    "lower case": text_of(GDELT).lower(),
    "parquet": as_parquet(dict(zip(GDELT_HEADER, zip(*GDELT, strict=True), strict=True))),
}


@pytest.mark.parametrize("form", GDELT_FILES)
def test_gdelt_gives_one_store_however_it_was_exported(read, form):
    assert read(GDELT_FILES[form]) == GDELT_FACTS
    assert (read.result["rows_read"], read.result["dropped"]) == (5, {"no actor": 1, "repeat": 1})
    protests = read.result["by_cameo_root"]["14"]
    assert (protests["rows_read"], protests["facts"]) == (2, 1)
    assert protests["dropped"] == {"no actor": 1}


@pytest.mark.parametrize(
    ("options", "first"),
    [
        ({"actors": "name-country"}, ("POLICE (Benin)", VISITS, "NA (Namibia)", "2025-01-03")),
        ({"actors": "code"}, ("BENGOV", VISITS, "NAMGOV", "2025-01-03")),
        ({"actors": "country"}, ("Benin", VISITS, "Namibia", "2025-01-03")),
        ({"date": "event"}, ("POLICE", VISITS, "NA", "2024-01-03")),
        ({"step": "15min"}, ("POLICE", VISITS, "NA", "2025-01-03T12:00")),
        ({"step": "week"}, ("POLICE", VISITS, "NA", "2024-12-30")),
        ({"cameo": "root"}, ("POLICE", "confers with (04)", "NA", "2025-01-03")),
    ],
)
def test_gdelt_choices(read, options, first):
    assert read(text_of(GDELT[:1]), **options) == [first]


def test_a_country_is_not_added_to_its_own_name(read):
    assert read(text_of(GDELT[2:3]), actors="name-country")[0][::2] == ("BENIN", "CÔTE")


def test_backfiles_have_their_own_date_even_among_daily_rows(read):
    rows = [
        gdelt_row("A", "042", "B", "20160728", day="20150729", width=58),
        gdelt_row("C", "042", "D", "20130601", day="19790101", width=57),
        gdelt_row("E", "042", "F", "20130203", day="19820505", width=58),
    ]
    assert [fact[3] for fact in read(text_of(rows))] == ["2016-07-28", "1979-01-01", "1982-05-05"]


def test_the_first_daily_file_is_no_backfile(read):
    row = gdelt_row("A", "042", "B", "20130401", day="20120401", width=58)
    assert read(text_of([row]))[0][3] == "2013-04-01"


def test_events_that_gdelt_dated_1920_are_moved_to_2020(read):
    row = gdelt_row("A", "042", "B", "20200101001500", day="19200101")
    assert read(text_of([row]), date="event")[0][3] == "2020-01-01"


def test_a_rounded_timestamp_is_never_a_date(read):
    text = text_of(
        [GDELT_HEADER, *changed(GDELT, lambda at, c: "2.02E+13" if at == 59 else c)], ","
    )
    with pytest.raises(InputError, match=r"line 2: .* 2\.02E\+13.* --date event"):
        read(text)
    assert ("POLICE", VISITS, "NA", "2024-01-03") in read(text, date="event")


def test_icews_has_no_quoting_and_agrees_with_gdelt_on_relations(read):
    rows = [
        icews_row(1, "2021-03-01", '"Police (Benin)"', "42", 'Ann "Bee'),
        icews_row(2, "2021-03-01", "Benin", "233", "Togo"),
        icews_row(3, "2021-03-02", "Benin", "13y", "Togo", text="Make a visit"),
        *(icews_row(4, "2021-03-02", "Benin", "141", none) for none in ("", "NULL", "None", "NA")),
    ]
    assert read(text_of([ICEWS_HEADER, *rows])) == [
        ("Benin", RELIEF, "Togo", "2021-03-01"),
        ("Benin", VISITS, "Togo", "2021-03-02"),
        ("Police (Benin)", VISITS, 'Ann "Bee', "2021-03-01"),
    ]
    assert read.result["dropped"] == {"no actor": 4}


def test_icews_of_2017_has_no_codes_and_its_months_first(read):
    rows = [ICEWS_HEADER, icews_row(1, "1/2/2017", "Benin", "", "Togo", "make a VISIT")]
    assert read(text_of([row[:5] + row[6:] for row in rows])) == [
        ("Benin", VISITS, "Togo", "2017-01-02")
    ]


def dated(spelling):
    def respell(at, cell):
        is_date = at == 3 and cell != "date"
        return f"{datetime.fromisoformat(cell):{spelling}}" if is_date else cell

    return text_of(changed(TABLE, respell), ",")


TABLE_FILES = {
    **{f"separator {s!r}": text_of(TABLE, s) for s in "\t,;|"},
    "no header": text_of(TABLE[1:]),
    "CR": text_of(TABLE, ",", "\r"),
    "title and empty rows": "\ufeffsep=;\nTrade\n;;;\n" + text_of(TABLE, ";", "\r\n;;;\r\n\r\n"),
    "other order": text_of([[row[3], "x", *row[2::-1]] for row in TABLE], ","),
    "separator at the end": text_of([TABLE[0], *([*row, ""] for row in TABLE[1:])], ","),
    "spaces": text_of(changed(TABLE, lambda _, cell: f" {cell}\xa0")),
    "other columns with likely names": text_of(
        [["t", "source", "type", "year", *TABLE[0]], *(["1", "x", "y", "3", *r] for r in TABLE[1:])]
    ),
    "year, month, day": text_of(
        [[*TABLE[0][:3], "year", "month", "day"], *(r[:3] + r[3].split("-") for r in TABLE[1:])]
    ),
    "serial dates": text_of([TABLE[0], [*TABLE[1][:3], "45659"], [*TABLE[2][:3], "45688"]]),
    "ragged": text_of([[*TABLE[0], "note"], TABLE[1], [*TABLE[2], "x", "", ""]], ","),
    "space before a quote": text_of(TABLE, ",").replace(',"Zo', ', "Zo'),
    "decomposed": text_of(TABLE).replace("ë", "e\u0308"),
    "line breaks in a note": text_of([[*row, 'a\n"b",c,d,e,f'] for row in TABLE], ","),
    "jsonl": "\n\n".join(json.dumps(dict(zip(TABLE[0], r, strict=True))) for r in TABLE[1:]),
    "parquet": as_parquet(
        {name: [row[at] for row in TABLE[1:]] for at, name in enumerate(TABLE[0][:3])}
        | {"time": [datetime(2025, 1, day, 9, tzinfo=UTC) for day in (2, 31)]}
    ),
    **{
        spelling: dated(spelling)
        for spelling in ("%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%Y%m%d", "%b %d, %Y", "%d-%b-%y")
    },
}


@pytest.mark.parametrize("form", TABLE_FILES)
@pytest.mark.parametrize("block_bytes", [160, 2**20])
def test_a_table_gives_one_store_however_it_was_saved(read, monkeypatch, form, block_bytes):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", block_bytes)
    assert read(TABLE_FILES[form]) == TABLE_FACTS
    assert (read.result["rows_read"], read.result["dropped"]) == (2, {})


@pytest.mark.parametrize(
    "columns", ["who,did,whom,at", "1,2,3,4", "time=At,object=3,relation=did,subject=who"]
)
def test_columns_name_what_the_header_does_not(read, columns):
    text = text_of([["who", "did", "whom", "at"], *TABLE[1:]], ",")
    with pytest.raises(InputError, match="--columns"):
        read(text)
    assert read(text, columns=columns) == TABLE_FACTS


def test_other_encodings_are_named_not_guessed(read):
    with pytest.raises(InputError, match=r"line 2: not UTF-8.*--encoding"):
        read(text_of(TABLE).encode("latin-1"))
    with pytest.raises(InputError, match="--encoding utf-16"):
        read(text_of(TABLE).encode("utf-16"))
    assert read(text_of(TABLE).encode("utf-16"), encoding="utf-16") == TABLE_FACTS


def test_a_date_that_could_be_either_is_asked_about(read):
    text = "head,relation,tail,date\na,r,b,01/02/2025\n"
    with pytest.raises(InputError, match=r"'01/02/2025'.*--date-order"):
        read(text)
    assert read(text, date_order="dmy")[0][3] == "2025-02-01"


@pytest.mark.parametrize(
    ("text", "fact"),
    [
        ("date,head,tail,relation_type\n788918400,0,1,5\n", ("0", "5", "1", "1995-01-01")),
        ("ts,head,tail,relation_type\n1999,Q1,Q2,P6\n", ("Q1", "P6", "Q2", 1999)),
    ],
)
def test_tgb_edge_lists(read, text, fact):
    assert read(text, "tkgl-x_edgelist.csv") == [fact]


@pytest.mark.parametrize("block_bytes", [200, 2**20])
def test_malformed_rows_are_kept_with_their_lines(read, tmp_path, monkeypatch, block_bytes):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", block_bytes)
    lines = ["Title", "s,r,o,time,note", 'a,r,b,2025-01-01,"two', 'lines"', "", "short,row"]
    lines += [f"a,r,b{n},2025-01-02," for n in range(60)]
    lines += [
        "a,r,c,2025-02-30,",
        "a,r,,2025-01-01,",
        'a,r,d,2025-01-01,"open',
        "a,r,e,2025-01-01,",
    ]
    with pytest.raises(InputError, match=r"4 of 66 rows are malformed.*line 6"):
        read("\r\n".join(lines))
    assert len(read("\r\n".join(lines), max_malformed=0.1)) == 61
    (side_file,) = (tmp_path / "store/malformed").iterdir()
    rows = [json.loads(line) for line in side_file.read_text().splitlines()]
    assert [(row["line"], row["reason"]) for row in rows] == [
        *((6, "wrong number of fields"), (67, "bad date")),
        *((69, "unclosed quote"), (70, "unclosed quote")),
    ]
    assert all(row["text"] == lines[row["line"] - 1] for row in rows)
    assert {row["source"] for row in rows} == {str(tmp_path / "file.csv")}


def test_one_bad_json_line_costs_only_itself(read):
    lines = [
        json.dumps({"s": n if n % 2 else f"e{n}", "r": "r", "o": "x", "t": n}) for n in range(9)
    ]
    assert len(read("\n".join([*lines[:4], '{"s": ', *lines[4:]]), max_malformed=0.2)) == 9
    assert read.result["malformed"] == 1


OTHER_FILES = {
    "mentions file": text_of([["1", "20250103120000", "20250103120000", *"x" * 13]] * 3),
    "code table": "CODE\tMEANING\r\n01\tTALK\r\n010\tSay something\r\n011\tSay nothing\r\n",
    "no second actor": "source,type,date,place,count\nStudents,protest,2025-01-01,Lomé,3\n",
    "no second actor: it has subject": "subject,relation,time\na,r,2025-01-01\n",
    "columns are not known": "source,target,time\na,b,2025-01-01\n",
    "empty": "",
}


@pytest.mark.parametrize("what", OTHER_FILES)
def test_what_holds_no_events_is_refused_alone_and_listed_in_a_folder(tmp_path, what):
    write(tmp_path / "feed/events.CSV", GDELT)
    (other := tmp_path / "feed/other.csv").write_text(OTHER_FILES[what])
    with pytest.raises(InputError, match=what):
        ingest(other, tmp_path / "store")
    assert not (tmp_path / "store").exists()
    result = ingest(tmp_path / "feed", tmp_path / "store")
    assert what in result["ingested"]["skipped"][str(other)]
    assert result["rows_read"] == 5


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"s,r,o\n" + b"a" * 2**21, "line of more than 1 MiB"),
        (gzip.compress(b"s,r,o\n" + b"a,b,c\n" * 2**20), "once unpacked"),
        (zipped({"a.csv": "a,b,c\n" * 2**20}), "once unpacked"),
        (zipped({"a.csv": text_of(GDELT)})[:-30], "damaged"),
        (gzip.compress(text_of(GDELT).encode())[:-30], "damaged"),
        (as_parquet({"s": ["a"]})[:-9], "not a whole Parquet file"),
        (as_parquet({"head": ["a" * 2**21], "type": ["r"], "tail": ["b"]}), "more than 1 MiB"),
    ],
    ids=range(7),
)
def test_limits_and_damage(read, monkeypatch, content, message):
    monkeypatch.setattr(files, "ALWAYS_ALLOWED", 2**22)
    with pytest.raises(InputError, match=message):
        read(content)


def test_a_packed_benchmark_is_the_benchmark(tmp_path):
    folder = write_benchmark(small_events(), tmp_path / "set")
    members = {f"data/set/{file.name}": file.read_bytes() for file in folder.iterdir()}
    (tmp_path / "set.zip").write_bytes(zipped(members))
    assert ingest(tmp_path / "set.zip", tmp_path / "a")["fingerprint"] == small_events().fingerprint


def test_an_archive_of_two_benchmarks_is_refused(read):
    with pytest.raises(InputError, match=r"Give one of .*a/train\.txt and .*b/train\.txt"):
        read(zipped({"a/train.txt": "a\tp\tb\n", "b/train.txt": "c\tp\td\n"}), "sets.zip")


def test_the_real_feeds_are_accounted_for(real_data, tmp_path):
    store = tmp_path / "store"
    done = command(
        "data_service", "ingest", real_data / "raw/gdelt2/*.CSV", "--to", store, "--json"
    )
    result = json.loads(done.stdout)
    rows = [line.split("\t") for f in (real_data / "raw/gdelt2").iterdir() for line in f.open()]
    plain = {(row[6], row[26], row[16], row[59][:8]) for row in rows if row[6] and row[16]}
    assert (result["rows_read"], result["facts"]) == (30_804, len(plain))
    assert result["dropped"] == {"no actor": 30_804 - 19_339, "repeat": 19_339 - len(plain)}
    assert result["time"]["gaps"] == [{"from": "2024-10-23", "to": "2025-01-02", "steps": 72}]

    # Named one by one, so that further samples beside them change nothing here.
    names = "cameo", "gdelt-csv", "gdelt1", "gdelt2", "gdelt2-other", "gdelt2-zip", "icews"
    samples = [real_data / "raw" / name for name in names]
    everything = ingest(samples, store)
    assert (everything["rows_read"], everything["malformed"]) == (60_592, 0)
    assert len(everything.pop("ingested")["skipped"]) == 2
    assert everything == describe(store)
    by_country = ingest(samples, tmp_path / "countries", actors="country")
    feeds = by_country["entities_by_feed"]
    assert feeds["shared"] > 0.9 * feeds["icews"]

    table = ingest(real_data / "raw/tables/icews-2022.tsv.gz", tmp_path / "table")
    sizes = [table[key] for key in ("rows_read", "malformed", "entities", "relations")]
    assert sizes == [342_888, 0, 999, 93]


@pytest.mark.parametrize(
    ("text", "options", "fact"),
    [
        ("s,p,o\nParis,partnership,Tokyo", {}, ("Paris", "partnership", "Tokyo", 0)),
        ("PAR1\tbinds\t{a}", {}, ("PAR1", "binds", "{a}", 0)),
        ('"Ali "X" Bey"\tr\tb\t3', {}, ('Ali "X" Bey', "r", "b", 3)),
        ("w,r,o,date\na,r,b,2025-01-31", {"columns": "subject=w"}, ("a", "r", "b", "2025-01-31")),
        ("a,r,b,25-01-13", {"date_order": "ymd"}, ("a", "r", "b", "2025-01-13")),
        ("a,r,b,202501", {"step": "month"}, ("a", "r", "b", "2025-01-01")),
        ("a,r,b,2025013110", {"step": "hour"}, ("a", "r", "b", "2025-01-31T10:00")),
        (
            "s,r,o,date,time\na,r,b,2025-01-31,10:30",
            {"step": "hour"},
            ("a", "r", "b", "2025-01-31T10:00"),
        ),
    ],
)
def test_rows_that_are_easily_misread(read, text, options, fact):
    assert read(text, **options) == [fact]
