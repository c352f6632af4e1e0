"""The task runner, without a cluster. tests/end_to_end runs it on one."""

import pickle

import pyarrow as pa
import pytest
import ray

from cluster.common.errors import InputError
from cluster.runtime import tasks
from cluster.runtime.tasks import Output, task_runner


def count_up_to(limit):
    for number in range(limit):
        yield f"{number} of {limit}", pa.table({"number": [number]})
    if limit > 2:
        raise InputError("Too many.")


def test_small_work_runs_here_in_the_order_of_its_tasks():
    with task_runner(is_large=False, is_worthwhile=False) as (run, cores):
        assert cores == 1
        outputs = list(run(count_up_to, [2, 1], "count"))
        assert [output.summary for output in outputs] == ["0 of 2", "1 of 2", "0 of 1"]
        assert outputs[1].rows().to_pydict() == {"number": [1]}
        with pytest.raises(InputError, match="Too many"):
            list(run(count_up_to, [3], "count"))


def test_a_block_carries_the_results_of_a_task_and_then_its_error(monkeypatch):
    block = pa.concat_tables(tasks._packed_results(count_up_to, 3))
    *summaries, error = map(pickle.loads, tasks._summaries(block))
    assert summaries == ["0 of 3", "1 of 3", "2 of 3"]
    assert repr(error) == "InputError('Too many.')"
    monkeypatch.setattr(ray, "get", {"reference": block}.get)
    assert Output(summaries[2], "reference", 2).rows().to_pydict() == {"number": [2]}
