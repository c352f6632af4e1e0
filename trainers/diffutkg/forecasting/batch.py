"""A file of queries to a file of answers."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from cluster.runtime.tasks import task_runner
from cluster.storage.folder import Folder
from trainers.diffutkg.forecasting.forecaster import Forecaster
from trainers.diffutkg.forecasting.questions import EncodedQueries
from trainers.output.tables import format_of, table_bytes

MANY_QUERIES = 200_000  # From here on, they repay the start of a cluster.
TASK_QUERIES = 20_000


def answer_file(
    forecaster: Forecaster, queries: Any, out: Folder, at: Any, **options: Any
) -> dict[str, Any]:
    file_format, asked = format_of(out.name), forecaster.read(queries, at)
    count = len(asked.known)
    with task_runner(count > MANY_QUERIES, count > TASK_QUERIES) as (run_tasks, _):
        if run_tasks.on_cluster:
            starts = range(0, count, TASK_QUERIES)
            tasks = [
                (s, EncodedQueries(*(column[s : s + TASK_QUERIES] for column in asked)))
                for s in starts
            ]
            work = partial(_answer, forecaster, options)
            table = pa.concat_tables(output.rows() for output in run_tasks(work, tasks, "forecast"))
        else:
            table = forecaster.answer(asked, **options)
    if file_format == "csv" and "evidence" in table.column_names:
        table = table.set_column(table.num_columns - 1, "evidence", _as_text(table["evidence"]))
    out.parent.write(out.name, table_bytes(table, file_format))
    return {"out": str(out), "queries": count, "rows": len(table)}


def _answer(
    forecaster: Forecaster, options: dict[str, Any], task: tuple[int, EncodedQueries]
) -> Iterator[tuple[None, pa.Table]]:
    start, asked = task
    table = forecaster.answer(asked, **options)
    yield None, table.set_column(0, "query", pc.add(table["query"], start))


def _as_text(evidence: pa.ChunkedArray) -> pa.Array:
    lists = evidence.combine_chunks()
    time, *names = lists.values.flatten()
    events = pc.binary_join_element_wise(time.cast("str"), *names, " | ")
    return pc.binary_join(pa.ListArray.from_arrays(lists.offsets, events), "; ")
