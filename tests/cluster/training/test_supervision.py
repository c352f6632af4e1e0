"""Which of a worker's errors end the run, and which only follow from a lost process."""

import queue
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist
from ray.exceptions import ActorDiedError, RayTaskError, UserCodeException

from cluster.common.errors import InputError
from cluster.training import supervision
from cluster.training.heartbeat import Heartbeat
from cluster.training.supervision import Supervisor, lasting_failure


def error_raised_by(action):
    with pytest.raises(Exception) as caught:
        action()
    return caught.value


@pytest.mark.parametrize(
    ("action", "error_type"),
    [(lambda: {}["key"], "KeyError"), (lambda: torch.ones(2) + torch.ones(3), "RuntimeError")],
)
def test_a_bug_is_named_with_its_place(action, error_type):
    error = error_raised_by(action)
    for reported in (error, RayTaskError("batch_tables", "", error).as_instanceof_cause()):
        message = str(lasting_failure(2, reported))
        assert message.startswith("Rank 2 failed in <lambda> (test_supervision.py:")
        assert f"{error_type}: {error}" in message


def test_our_own_errors_and_a_lack_of_memory_keep_their_messages():
    assert lasting_failure(0, error := InputError("No.")) is error
    assert "train.accumulation" in str(
        lasting_failure(0, error_raised_by(lambda: torch.zeros(2**55)))
    )


def test_what_follows_from_a_lost_process_is_left_to_be_retried(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    store = dist.HashStore()
    with ThreadPoolExecutor(2) as pool:
        groups = list(
            pool.map(
                lambda rank: dist.ProcessGroupGloo(store, rank, 2, timedelta(seconds=20)), (0, 1)
            )
        )
    groups.pop()  # The peer is gone.
    gloo_error = error_raised_by(lambda: groups[0].allreduce([torch.ones(1)]).wait())
    wrapped = RuntimeError("A read failed.")
    wrapped.__cause__ = ActorDiedError()
    gpu_error = RuntimeError("CUDA error: uncorrectable ECC error encountered")
    peer_errors = gloo_error, dist.DistBackendError("NCCL error"), ConnectionResetError()
    for error in (*peer_errors, gpu_error, ActorDiedError(), wrapped):
        assert lasting_failure(0, error) is None
    for error in (RuntimeError("CUDA error: device-side assert triggered"), UserCodeException()):
        assert lasting_failure(0, error)


class LocalMailbox(queue.Queue):
    """Stands in for the mailbox, whose actor needs a cluster."""

    def get(self, seconds):
        return super().get()

    def close(self):
        pass


def test_the_supervisor_routes_messages_and_ends_the_run_with_the_first_error(monkeypatch, capsys):
    watched, killed = [], []
    monkeypatch.setattr(supervision, "Mailbox", lambda name: LocalMailbox())
    monkeypatch.setattr(supervision.ray, "kill", killed.append)
    supervisor = Supervisor("run", stall_seconds=180, watch=watched.append)
    heartbeat = Heartbeat(0, "host", "step", has_progressed=True, actor="worker 0")

    def fit():
        for message in (heartbeat, "", "Epoch 1", {"step": 7}, InputError("1"), InputError("2")):
            supervisor.messages.put(message)

    with pytest.raises(InputError, match="1"):
        supervisor.fit(SimpleNamespace(fit=fit))
    assert capsys.readouterr().err == "Epoch 1\n"
    assert watched == [{"step": 7}]
    assert set(killed) == {"worker 0"}
