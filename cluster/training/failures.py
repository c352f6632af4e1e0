"""An error of the training loop as one message, whether a worker or the calling process met it."""

import re
import traceback
from pathlib import Path

from cluster.common.errors import RunError

OUT_OF_MEMORY = re.compile(
    r"out ?of ?memory|MemoryError|can(no|')t allocate memory|bad_alloc", re.I
)
LESS_MEMORY = (
    "Raise train.accumulation, which a run may change as it resumes; or start a smaller one, "
    "with a higher data.min_count or a lower model.width."
)


def lack_of_memory(who: str, error: BaseException) -> RunError | None:
    if not (isinstance(error, MemoryError | RuntimeError) and OUT_OF_MEMORY.search(repr(error))):
        return None
    lines = str(error).splitlines()
    cause = lines[0][:300] if lines else "MemoryError"
    return RunError(f"{who} ran out of memory ({cause}). {LESS_MEMORY}")


def unexpected(who: str, error: BaseException, advice: str) -> RunError:
    """Name the error and its source line."""
    place = ""
    if frames := traceback.extract_tb(error.__traceback__):
        innermost = frames[-1]
        place = f" in {innermost.name} ({Path(innermost.filename).name}:{innermost.lineno})"
    return RunError(f"{who} failed{place} with {type(error).__name__}: {error}\n{advice}")
