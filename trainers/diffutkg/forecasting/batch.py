"""Many forecasts at once, on a cluster if that is worth it."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import pyarrow as pa

from cluster.runtime.tasks import task_runner
from trainers.diffutkg.forecasting.answer_files import with_about
from trainers.diffutkg.forecasting.forecaster import Forecaster
from trainers.diffutkg.forecasting.questions import EncodedQueries

MANY_QUERIES = 200_000  # From here on, they repay the start of a cluster.
TASK_QUERIES = 20_000


def answer_many(
    forecaster: Forecaster, queries: Any, at: Any, skip_unknown: bool, **options: Any
) -> pa.Table:
    """Do as `Forecaster.forecast_many`. `options` are those of `Forecaster.answer`."""
    encoded, about = forecaster.read(queries, at, skip_unknown)
    count = len(encoded)
    with task_runner(count > MANY_QUERIES, count > TASK_QUERIES) as (run_tasks, _):
        if not run_tasks.on_cluster:
            return with_about(forecaster.answer(encoded, **options), about)
        starts = range(0, count, TASK_QUERIES)
        tasks = [encoded.select(slice(start, start + TASK_QUERIES)) for start in starts]
        outputs = run_tasks(partial(_answer_task, forecaster, options), tasks, "forecast")
        return with_about(pa.concat_tables(output.rows() for output in outputs), about)


def _answer_task(
    forecaster: Forecaster, options: dict[str, Any], queries: EncodedQueries
) -> Iterator[tuple[None, pa.Table]]:
    yield None, forecaster.answer(queries, **options)
