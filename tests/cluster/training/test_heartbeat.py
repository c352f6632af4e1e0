import threading

import pytest

from cluster.training import heartbeat
from cluster.training.heartbeat import Heartbeat, StallDetector, sending_heartbeats


def test_a_heartbeat_tells_a_call_that_hangs_from_calls_that_return(monkeypatch):
    monkeypatch.setattr(heartbeat, "HEARTBEAT_SECONDS", 0.01)
    beats, arrived = [], threading.Semaphore(0)

    def send(beat):
        beats.append(beat)
        arrived.release()

    def wait_for_beats(count):
        """Block on one instruction of this function until `count` heartbeats have come."""
        gate = threading.Lock()
        gate.acquire()
        threading.Thread(
            target=lambda: ([arrived.acquire() for _ in range(count)], gate.release())
        ).start()
        gate.acquire()

    with sending_heartbeats(1, send):
        wait_for_beats(8)
        hung = len(beats)
        for _ in range(8):
            wait_for_beats(1)
    assert any(
        not beat.has_progressed and "wait_for_beats" in beat.location for beat in beats[:hung]
    )
    assert sum(beat.has_progressed for beat in beats[hung:]) >= 3
    assert beats[-1].location is None


@pytest.fixture
def stall_at(monkeypatch):
    """Records heartbeats at a given second, and describes any stall of 60 seconds."""
    detector = StallDetector()

    def record(second, *beats):
        monkeypatch.setattr(heartbeat.time, "monotonic", lambda: second)
        for rank, location, has_progressed in beats:
            detector.record(Heartbeat(rank, "host", location, has_progressed))
        return detector.describe_stall(60)

    return record


def test_a_run_has_stalled_if_one_rank_is_silent_or_none_makes_progress(stall_at):
    assert stall_at(0, (0, "save", True), (1, "all_reduce", True)) is None
    assert stall_at(100, (0, "save", True), (1, "all_reduce", False)) is None
    assert stall_at(165, (0, "all_reduce", False)) == "rank 1 on host does not answer"
    stall = stall_at(170, (0, "all_reduce", False), (1, "sleep", False))
    assert "rank 1 on host stays in sleep" in stall
    assert stall_at(500, (0, "publish", True), (1, None, True)) is None
    assert stall_at(900, (0, "publish", True)) is None


def test_a_silent_rank_is_named_rather_than_the_ranks_that_wait_for_it(stall_at):
    stall_at(0, (0, "all_reduce", True), (1, "step", True))
    stall_at(3, (0, "all_reduce", False), (1, "step", False))
    assert stall_at(62, (0, "all_reduce", False)) is None
    assert stall_at(64, (0, "all_reduce", False)) == "rank 1 on host does not answer"
