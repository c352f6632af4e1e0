"""Invented events with the shape of real ones."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cluster.storage.folder import Folder
from data_service.core.graph import event_graph
from data_service.store.parquet import parquet_bytes
from data_service.store.store import Store

ACTORS, PLACES, STORIES = 20_000, 5_000, 20_000
PAIR_DRAWS = 600_000  # They give about 400,000 distinct pairs.
CODES = [
    f"{root:02d}{base}{sub}" for sub in ("", "1") for base in range(6) for root in range(1, 21)
]


def skewed(chance: np.random.Generator, values: int, size: int) -> np.ndarray:
    """Zipf's law, which actors and event codes follow closely."""
    return (values ** chance.random(size)).astype(np.int64) - 1


def write_gdelt(
    folder: Path, rows: int, files: int, first_row: int = 0, rows_a_quarter_hour: int = 2000
) -> None:
    """GDELT 2.0 exports: 61 columns, about 400 bytes a row, and 37% of rows without an actor."""
    chance = np.random.default_rng(first_row)
    actors = pa.array(
        [
            f"C{n % 190:02X}GOV\tACTOR NUMBER {n}\tC{n % 190:02X}\t\t\t\t\tGOV\t\t"
            for n in range(ACTORS)
        ]
        + ["\t" * 9]
    )
    codes = pa.array(f"1\t{c}\t{c[:3]}\t{c[:2]}\t1\t2.8\t5\t1\t5\t-5.71776155717762" for c in CODES)
    places = pa.array(
        f"4\tTown {n}, Province, Country\tCO\tCO16\t70184\t18.975\t72.8258\t-{2092174 + n}"
        for n in range(PLACES)
    )
    stories = pa.array(
        f"https://news.example/world/2025/{n}/officials-meet-to-discuss-the-matter-é.html"
        for n in range(STORIES)
    )
    folder.mkdir(parents=True, exist_ok=True)
    for ids in np.array_split(np.arange(first_row, first_row + rows), files):
        size = len(ids)
        quarters, quarter = np.unique(ids // rows_a_quarter_hour, return_inverse=True)
        added = pa.array(np.datetime64("2025-01-01", "s") + quarters * 900)
        ends = skewed(chance, ACTORS, 2 * size).reshape(2, -1)
        ends[chance.random((2, size)) < [[0.09], [0.31]]] = ACTORS
        columns = [
            pa.array(ids + 10**9).cast("str"),
            pc.strftime(added, "%Y%m%d\t%Y%m\t%Y\t%Y.0027").take(quarter),
            *(actors.take(end) for end in ends),
            codes.take(skewed(chance, len(CODES), size)),
            *(places.take(skewed(chance, PLACES, size)) for _ in range(3)),
            pc.strftime(added, "%Y%m%d%H%M%S").take(quarter),
            stories.take(chance.integers(STORIES, size=size)),
        ]
        lines = pc.binary_join_element_wise(*columns, "\t").to_pylist()
        (folder / f"{ids[0]:012d}.export.CSV").write_text("\n".join([*lines, ""]))


def write_recurring_events(folder: Folder, days: int, events_a_day: int) -> None:
    """A Parquet table for each ten days, of distinct events among one fixed set of pairs.

    Pairs of actors follow Zipf's law. Each pair has eight relations of its own, and so there are
    at most eight times as many triples as pairs.
    """
    chance = np.random.default_rng(0)
    pairs = np.unique(skewed(chance, ACTORS, 2 * PAIR_DRAWS).reshape(-1, 2), axis=0)
    first_relation = skewed(chance, len(CODES), len(pairs))
    for first_day in range(0, days, 10):
        times = np.arange(first_day, min(first_day + 10, days))
        pair = np.concatenate([chance.choice(len(pairs), events_a_day, False) for _ in times])
        table = {
            "subject": pairs[pair, 0],
            "relation": (first_relation[pair] + skewed(chance, 9, len(pair))) % len(CODES),
            "object": pairs[pair, 1],
            "time": times.repeat(events_a_day),
        }
        folder.write(f"{first_day:05d}.parquet", parquet_bytes(pa.table(table)))


def event_store(folder: Path, entities: int, events_by_day: list[int]) -> Store:
    """The last two days are validation and test. Names share a role and a land, as in ICEWS."""
    chance, days = np.random.default_rng(0), len(events_by_day)
    times = np.repeat(np.arange(days), events_by_day)
    columns = [skewed(chance, values, len(times)) for values in (entities, len(CODES), entities)]
    names = [f"role{n // 190 % 1000} {n} (land{n % 190})" for n in range(entities)]
    graph = event_graph(np.column_stack([*columns, times]), names, CODES, days - 2, days - 1, True)
    return Store.create(Folder.at(folder), graph)
