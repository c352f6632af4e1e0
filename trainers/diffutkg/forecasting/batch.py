"""A file of queries to a file of answers."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from cluster.runtime.tasks import task_runner
from cluster.storage.folder import Folder
from trainers.diffutkg.forecasting.evidence import evidence_as_text
from trainers.diffutkg.forecasting.forecaster import Forecaster
from trainers.diffutkg.forecasting.questions import EncodedQueries
from trainers.output.tables import format_of, table_bytes

MANY_QUERIES = 200_000  # From here on, they repay the start of a cluster.
TASK_QUERIES = 20_000


def answer_file(
    forecaster: Forecaster, queries: Any, out: Folder, at: Any, **options: Any
) -> dict[str, Any]:
    """Answer the queries into the file `out`. `options` are those of `Forecaster.answer`."""
    file_format = format_of(out.name)
    encoded = forecaster.read(queries, at)
    count = len(encoded)
    with task_runner(count > MANY_QUERIES, count > TASK_QUERIES) as (run_tasks, _):
        if run_tasks.on_cluster:
            tasks = [
                (start, encoded.select(slice(start, start + TASK_QUERIES)))
                for start in range(0, count, TASK_QUERIES)
            ]
            outputs = run_tasks(partial(_answer_task, forecaster, options), tasks, "forecast")
            table = pa.concat_tables(output.rows() for output in outputs)
        else:
            table = forecaster.answer(encoded, **options)
    if file_format == "csv" and "evidence" in table.column_names:
        table = _with_column(table, "evidence", evidence_as_text(table["evidence"]))
    out.parent.write(out.name, table_bytes(table, file_format))
    return {"out": str(out), "queries": count, "rows": len(table)}


def _answer_task(
    forecaster: Forecaster, options: dict[str, Any], task: tuple[int, EncodedQueries]
) -> Iterator[tuple[None, pa.Table]]:
    """Answer a slice of the queries, and number them as the whole file does."""
    start, queries = task
    table = forecaster.answer(queries, **options)
    yield None, _with_column(table, "query", pc.add(table["query"], start))


def _with_column(table: pa.Table, name: str, values: pa.Array) -> pa.Table:
    return table.set_column(table.column_names.index(name), name, values)
