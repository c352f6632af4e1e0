import threading

from cluster.training import heartbeat
from cluster.training.heartbeat import Beat, Pulse, beating


def test_a_beat_tells_a_call_that_hangs_from_calls_that_return(monkeypatch):
    monkeypatch.setattr(heartbeat, "BEAT_SECONDS", 0.01)
    beats, arrived = [], threading.Semaphore(0)

    def send(beat):
        beats.append(beat)
        arrived.release()

    def wait_for_beats(count):
        gate = threading.Lock()
        gate.acquire()
        threading.Thread(
            target=lambda: ([arrived.acquire() for _ in range(count)], gate.release())
        ).start()
        gate.acquire()

    with beating(1, send):
        wait_for_beats(8)
        hung = len(beats)
        for _ in range(8):
            wait_for_beats(1)
    assert any(not beat.moved and "wait_for_beats" in beat.place for beat in beats[:hung])
    assert sum(beat.moved for beat in beats[hung:]) >= 3
    assert beats[-1].place == ""


def test_a_run_has_stalled_if_one_rank_is_silent_or_none_moves(monkeypatch):
    def at(second, *beats):
        monkeypatch.setattr(heartbeat.time, "monotonic", lambda: second)
        for rank, place, moved in beats:
            pulse.note(Beat(rank, "host", place, moved))
        return pulse.stall(60)

    pulse = Pulse()
    assert at(0, (0, "save", True), (1, "all_reduce", True)) is None
    assert at(100, (0, "save", True), (1, "all_reduce", False)) is None
    assert at(165, (0, "all_reduce", False)) == "rank 1 on host does not answer"
    assert "rank 1 on host stays in sleep" in at(170, (0, "all_reduce", False), (1, "sleep", False))
    assert at(500, (0, "publish", True), (1, "", True)) is None
    assert at(900, (0, "publish", True)) is None
