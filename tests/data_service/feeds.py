"""Small invented files in the feeds' formats."""

import csv
import io
from collections import Counter

from cluster.storage.folder import Folder
from data_service.core.clock import time_label
from data_service.provenance.reports import read_reports
from data_service.store.store import Store

ACTOR = ["Code", "Name", "CountryCode", *(f"Extra{n}" for n in range(7))]
GDELT_HEADER = [
    *("GLOBALEVENTID", "SQLDATE", "MonthYear", "Year", "FractionDate"),
    *(f"Actor{n}{part}" for n in (1, 2) for part in ACTOR),
    *("IsRootEvent", "EventCode", "EventBaseCode", "EventRootCode"),
    *(f"Other{n}" for n in range(30)),
    *("DATEADDED", "SOURCEURL"),
]
ICEWS_HEADER = [
    *("Event ID", "Event Date", "Source Name", "Source Country", "Event Text", "CAMEO Code"),
    *("Target Name", "Target Country", "Publisher"),
]


def gdelt_row(
    one, code, two, added="20250103120000", day=None, width=61, link="https://news.example/a,b"
):
    """Build an event between two actors, each written as `NAME` or `NAME/COUNTRY`."""
    day = day or added[:8]

    def actor(text):
        name, _, country = text.partition("/")
        return [f"{country}GOV" if name else country, name, country, *[""] * 7]

    others = ['Ouidah, "Old Town", Benin', *["1"] * (29 if width == 61 else 26)]
    row = ["7", day, day[:6], day[:4], f"{day[:4]}.5", *actor(one), *actor(two)]
    row += ["1", code, code[:3], code[:2], *others, added, link]
    return row[:width]


def icews_row(number, date, source, code, target, text="", countries=("", "")):
    return [str(number), date, source, countries[0], text, code, target, countries[1], 'The "Post']


def text_of(rows, separator="\t", end="\n"):
    if separator == "\t":
        return "".join("\t".join(row) + end for row in rows)
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=end).writerows(rows)
    return text.getvalue()


def write(file, rows, **style):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(text_of(rows, **style).encode())
    return file


def named_facts(url, version=None):
    store = Store.find(Folder.at(url), version)
    entities, relations = store.entities, store.relations
    return sorted(
        (entities[s], relations[r], entities[o], time_label(t, store.clock))
        for s, r, o, t, *_ in store.facts().tolist()
    )


def named_reports(url):
    """How often the store has counted each fact, and the links that it has for it."""
    store = Store.find(Folder.at(url))
    files = [file for part in store.parts for file in part.reports]
    counts, links = Counter(), {}
    for row in read_reports(store.folder, files).to_pylist():
        ends = store.entities[row["subject"]], store.entities[row["object"]]
        time = time_label(row["time"], store.clock)
        fact = ends[0], store.relations[row["relation"]], ends[1], time
        counts[fact] += row["count"]
        links.setdefault(fact, []).append(row["link"])
    return counts, links
