"""The fast way through a block of text whose rows all have one width and no quoting.

A feed has 61 columns, of which five matter. A CSV parser copies them all; here one vectorised
pass finds the separators, and only the cells that are wanted are touched again.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

SLICE_BYTES = 2**18  # So that the pass stays within the processor's cache.


def cut_regular(
    block: bytes, separator: str, width: int, wanted: list[int]
) -> tuple[int, dict[int, Callable[[], pa.Array]]] | None:
    """The number of rows and the `wanted` columns; None unless every line has `width` fields."""
    if not block.endswith(b"\n"):
        return None
    data = np.frombuffer(block, np.uint8)
    ends = [at for position in wanted for at in (position - 1, position)]
    found, start = [], 0
    while start < len(block):
        stop = block.find(b"\n", min(start + SLICE_BYTES, len(block) - 1)) + 1
        piece = data[start:stop]
        line_ends, is_mark = piece == ord("\n"), piece == ord(separator)
        marks = np.bitwise_or(is_mark, line_ends, out=is_mark).nonzero()[0]
        rows = np.count_nonzero(line_ends)
        if len(marks) != rows * width or not line_ends[marks[width - 1 :: width]].all():
            return None
        bounds = marks.reshape(rows, width)[:, ends]  # [rows, 2 × wanted]
        if ends[0] == -1:  # The first cell follows the end of the line before.
            bounds[1:, 0], bounds[0, 0] = bounds[:-1, 0], -1
        found.append(bounds + start)
        start = stop

    bounds, text = np.concatenate(found).astype(np.int32, order="C"), pa.py_buffer(block)
    bounds[:, ::2] += 1
    cells = pa.array(np.arange(0, 2 * len(bounds), 2))

    def column(index: int) -> pa.Array:
        # A view of the block in which every other string is a cell of this column.
        offsets = pa.py_buffer(bounds.view(np.int64)[:, index].copy())
        view = pa.Array.from_buffers(pa.string(), 2 * len(bounds) - 1, [None, offsets, text])
        return pc.take(view, cells, boundscheck=False)

    return len(bounds), {at: partial(column, index) for index, at in enumerate(wanted)}
