"""Safetensors files of whole tensors, written and read by ranks that each hold only their rows.

The library's own writer needs all tensors in memory at once, so this one writes the same layout
slice by slice: the header's length in 8 bytes, the JSON header, and then each tensor's bytes.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from safetensors import safe_open
from torch import Tensor

from cluster.storage.folder import Folder
from cluster.training.partition import ROWS_AT_ONCE, RowPartition
from cluster.training.ranks import Tensors

DTYPES = {
    torch.float64: "F64",
    torch.float32: "F32",
    torch.float16: "F16",
    torch.bfloat16: "BF16",
    torch.int64: "I64",
    torch.int32: "I32",
    torch.int16: "I16",
    torch.int8: "I8",
    torch.uint8: "U8",
    torch.bool: "BOOL",
}


@contextmanager
def tensor_file(
    folder: Folder,
    tensors: Tensors,
    partition: RowPartition,
    metadata: dict[str, str] | None = None,
) -> Iterator[Path | None]:
    """Give rank 0 a file to write to `folder`, and the others None. Every rank must call this."""
    # The widest types come first, which keeps every tensor aligned.
    keys = sorted(tensors, key=lambda key: (-tensors[key].element_size(), key))
    sizes = {key: partition.whole_size(tensors[key]) for key in keys if _is_divided(key, partition)}

    def pieces() -> Iterator[Tensor]:
        for key in keys:
            if key in sizes:
                yield from partition.gathered_slices(tensors[key], sizes[key])
            else:
                yield from torch.atleast_1d(tensors[key]).split(ROWS_AT_ONCE)

    if not partition.ranks.is_main:
        for _ in pieces():
            pass  # This rank only serves its rows.
        yield None
        return
    with folder.scratch_file() as path:
        with path.open("wb") as file:
            file.write(_header({key: tensors[key] for key in keys}, sizes, metadata))
            for piece in pieces():
                flat = piece.detach().clone(memory_format=torch.contiguous_format).view(-1)
                file.write(flat.view(torch.uint8).numpy().data)
        yield path


def read_tensors(path: Path, partition: RowPartition) -> Tensors:
    """Return this rank's rows of each divided table, and all of every other tensor."""
    with safe_open(path, "pt") as file:
        shapes = {key: file.get_slice(key).get_shape() for key in file.keys()}  # noqa: SIM118
    return {
        key: _own_rows(path, key, shape[0], partition)
        if _is_divided(key, partition)
        else _read(path, key).clone()
        for key, shape in shapes.items()
    }


def read_metadata(path: Path) -> dict[str, str]:
    with safe_open(path, "pt") as file:
        return file.metadata()


def _read(path: Path, key: str) -> Tensor:
    """Map a tensor into memory. The pages that are read stay there for as long as it lives."""
    with safe_open(path, "pt") as file:
        return file.get_tensor(key)


def _own_rows(path: Path, key: str, size: int, partition: RowPartition) -> Tensor:
    own = torch.empty_like(partition.own_rows(_read(path, key)))
    for start in range(0, size, ROWS_AT_ONCE):
        rows = partition.own_rows(_read(path, key)[start : start + ROWS_AT_ONCE], start)
        first = len(range(partition.ranks.rank, start, partition.owners))
        own[first : first + len(rows)] = rows
    return own


def _is_divided(key: str, partition: RowPartition) -> bool:
    return partition.divides(key.rpartition(":")[2])  # A checkpoint's keys start with a group.


def _header(tensors: Tensors, sizes: dict[str, int], metadata: dict[str, str] | None) -> bytes:
    entries: dict[str, object] = {"__metadata__": metadata} if metadata else {}
    start = 0
    for key, tensor in tensors.items():
        shape = torch.Size([sizes[key], *tensor.shape[1:]]) if key in sizes else tensor.shape
        stop = start + shape.numel() * tensor.element_size()
        entries[key] = {
            "dtype": DTYPES[tensor.dtype],
            "shape": shape,
            "data_offsets": [start, stop],
        }
        start = stop
    header = json.dumps(entries, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    return len(header).to_bytes(8, "little") + header
