"""The fast way through a block of text whose rows all have one width and no quoting.

A GDELT file has 61 columns, of which six matter. A CSV parser copies them all; here one vectorised
pass finds the separators, and only the cells that are wanted are touched again. With Arrow's parser
alone, a whole ingest of a million GDELT rows takes about a quarter longer.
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
    """Return the number of rows, and a function that builds each of the `wanted` columns.

    `wanted` is ascending. The result is None unless every line has `width` fields.
    """
    bounds = _cell_bounds(block, separator, width, wanted)
    if bounds is None:
        return None
    row_count = len(bounds)
    text = pa.py_buffer(block)
    even_positions = pa.array(np.arange(0, 2 * row_count, 2))

    def column(index: int) -> pa.Array:
        # As int64, a cell's start and end are copied as one. With them for offsets, the block is
        # an array of strings in which the column's cells alternate with the text between them.
        offsets = pa.py_buffer(bounds.view(np.int64)[:, index].copy())
        view = pa.Array.from_buffers(pa.string(), 2 * row_count - 1, [None, offsets, text])
        return pc.take(view, even_positions, boundscheck=False)

    return row_count, {position: partial(column, index) for index, position in enumerate(wanted)}


def _cell_bounds(block: bytes, separator: str, width: int, wanted: list[int]) -> np.ndarray | None:
    """Return the start and the end of each wanted cell, as int32 [rows, 2 × wanted]."""
    if not block.endswith(b"\n"):
        return None
    data = np.frombuffer(block, np.uint8)
    # A mark is a separator or a line end. Cell p of a row lies between its marks p - 1 and p.
    wanted_marks = [mark for position in wanted for mark in (position - 1, position)]
    parts = []
    start = 0
    while start < len(block):
        stop = block.find(b"\n", min(start + SLICE_BYTES, len(block) - 1)) + 1
        piece = data[start:stop]
        is_line_end = piece == ord("\n")
        is_mark = piece == ord(separator)
        is_mark |= is_line_end
        marks = is_mark.nonzero()[0]
        rows = np.count_nonzero(is_line_end)
        if len(marks) != rows * width or not is_line_end[marks[width - 1 :: width]].all():
            return None
        bounds = marks.reshape(rows, width)[:, wanted_marks]
        if wanted[0] == 0:  # The mark before a row's first cell ends the line above.
            bounds[1:, 0] = bounds[:-1, 0]
            bounds[0, 0] = -1
        parts.append(bounds + start)
        start = stop

    bounds = np.concatenate(parts).astype(np.int32, order="C")
    bounds[:, ::2] += 1  # A cell starts after its mark.
    return bounds
