"""Cells that list several actors. Such a row becomes one for each pair of subject and object."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cluster.common.errors import InputError
from data_service.readers.syntax.layout import Chunk

MOST_ACTORS = 100  # In one cell.


def one_pair_a_row(file: str, chunk: Chunk, separator: str) -> Chunk:
    cells, lines = {role: build() for role, build in chunk.cells.items()}, chunk.lines
    for role in ("subject", "object"):
        actors = pc.split_pattern(cells[role].fill_null(""), separator)
        if (is_too_long := np.asarray(pc.list_value_length(actors)) > MOST_ACTORS).any():
            line = lines[is_too_long.argmax()]
            raise InputError(f"{file}, line {line}: a cell lists more than {MOST_ACTORS} actors.")
        rows = pc.list_parent_indices(actors)
        cells = {name: column.take(rows) for name, column in cells.items()}
        cells[role], lines = actors.flatten(), lines[rows.to_numpy()]
    builders = {role: pa.chunked_array([column]).combine_chunks for role, column in cells.items()}
    return replace(chunk, cells=builders, lines=lines, widths=0)
