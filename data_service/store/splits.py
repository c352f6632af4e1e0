"""Where validation and test begin. A split never begins within a time step."""

import numpy as np

from cluster.common.errors import InputError
from data_service.core.clock import Times, time_label, time_of

Boundary = float | int | str | None
"""The share of the events that comes before it, or a time, or None for the default."""
DEFAULT_VALID_FROM, DEFAULT_TEST_FROM = 0.8, 0.9


def choose_splits(
    times: Times, counts: Times, valid_from: Boundary, test_from: Boundary, clock: str | None
) -> tuple[int, int]:
    """The first time of validation and of test, given how many events each time has."""
    if len(times) < 3:
        raise InputError(
            f"Training, validation and test need a time step each, and there are {len(times)}. "
            f"{describe_range(times, clock)} Ingest more, or start a store with a shorter --step."
        )

    def position(boundary: float | int | str) -> int:
        """The index in `times`. The step that holds a quantile goes to the earlier split."""
        if isinstance(boundary, float):
            return int(np.searchsorted(counts.cumsum(), boundary * counts.sum())) + 1
        return int(np.searchsorted(times, time_of(boundary, clock)))

    def share_before(index: int) -> float:
        return float(counts[:index].sum() / counts.sum())

    valid = position(DEFAULT_VALID_FROM if valid_from is None else valid_from)
    test = position(DEFAULT_TEST_FROM if test_from is None else test_from)
    if test_from is None and valid_from is not None:
        # Validation and test halve what training leaves.
        test = position((1 + share_before(valid)) / 2)
    elif valid_from is None and test_from is not None:
        # Validation is as large as test, but takes at most half of what comes before test.
        before_test = share_before(test)
        valid = position(max(2 * before_test - 1, before_test / 2))

    are_shares = isinstance(valid_from, float) and isinstance(test_from, float)
    are_reversed = are_shares and valid > test
    # A boundary that was not given as a time moves, so that every split has a time step.
    if not isinstance(test_from, int | str):
        test = min(max(test, 2, valid + 1), len(times) - 1)
    if not isinstance(valid_from, int | str):
        valid = min(valid, test - 1)
    if are_reversed or not 0 < valid < test < len(times):
        raise InputError(
            f"data.valid_from={valid_from} and data.test_from={test_from} leave "
            f"a split without facts. {describe_range(times, clock)}"
        )
    return int(times[valid]), int(times[test])


def describe_range(times: Times, clock: str | None) -> str:
    return f"The facts run from {time_label(times[0], clock)} to {time_label(times[-1], clock)}."
