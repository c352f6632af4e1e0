"""A column as its distinct values, so that the work on text is done once for each, not each row."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
UNTIDY = r'^[ "]|[^ -~]| $'
NOTHING, FALSE = pa.scalar(None, "str"), pa.scalar(False)
QUOTED = r'^"((?:[^"]|"")*|(?:[^"]* "[^"]+")+[^"]*)"$'  # Inner quotes are doubled, or in pairs.


@dataclass(frozen=True)
class Column:
    codes: NDArray[np.int32]
    """For each row, its position in `values`."""
    values: pa.Array
    """Null where the cell is empty or stands for nothing. They need not differ."""

    @classmethod
    def of(cls, cells: pa.Array, missing: Sequence[str]) -> "Column":
        encoded = cells.dictionary_encode()
        values = tidy(encoded.dictionary)
        is_missing = pc.is_in(values, pa.array(missing, "str"))
        if is_missing.true_count:
            values = pc.if_else(is_missing, NOTHING, values)
        return cls(encoded.indices.to_numpy(), values)

    def where(self, of_values: pa.Array) -> Mask:
        """The rows whose value passes a test that was made on `values`."""
        if not of_values.true_count:
            return np.zeros(len(self.codes), bool)
        return np.take(np.asarray(of_values.fill_null(FALSE)), self.codes)

    @cached_property
    def is_missing(self) -> Mask:
        return self.where(self.values.is_null())

    def map(self, change: Callable[[pa.Array], pa.Array]) -> "Column":
        return Column(self.codes, change(self.values))

    def look_up(self, meaning: Callable[[str], str | None]) -> "Column":
        """Like `map`, value by value: for the few hundred codes of a code book."""
        meanings = [value and meaning(value) for value in self.values.to_pylist()]
        return Column(self.codes, pa.array(meanings, "str"))

    def join(self, other: "Column", combine: Callable[[pa.Array, pa.Array], pa.Array]) -> "Column":
        """A column made from two, once for each pair of values that occurs."""
        base = max(len(other.values), 1)
        pairs = pa.array(self.codes.astype(np.int64) * base + other.codes).dictionary_encode()
        mine, theirs = np.divmod(pairs.dictionary.to_numpy(), base)
        values = combine(self.values.take(mine), other.values.take(theirs))
        return Column(pairs.indices.to_numpy(), values)


class Cells(Mapping[str, Column]):
    """A chunk's columns by role. Each is encoded when it is first asked for: some seldom are."""

    def __init__(self, texts: Mapping[str, Callable[[], pa.Array]], missing: Sequence[str]) -> None:
        self._texts, self._missing = texts, missing
        self._columns: dict[str, Column] = {}

    def __getitem__(self, role: str) -> Column:
        if role not in self._columns:
            self._columns[role] = Column.of(self._texts[role](), self._missing)
        return self._columns[role]

    def __contains__(self, role: object) -> bool:
        return role in self._texts

    def __iter__(self) -> Iterator[str]:
        return iter(self._texts)

    def __len__(self) -> int:
        return len(self._texts)


def tidy(values: pa.Array) -> pa.Array:
    """Spellings that look the same are the same name, and no name holds a tab or a line break."""
    if _is_plain(values):
        return values
    untidy = pc.match_substring_regex(values, UNTIDY)
    some = pc.replace_substring_regex(values.filter(untidy), r"[\x00-\x1f\x{a0}]+", " ")
    some = pc.utf8_trim_whitespace(some)
    inner = pc.replace_substring(pc.utf8_slice_codeunits(some, 1, -1), '""', '"')
    some = pc.utf8_trim_whitespace(pc.if_else(pc.match_substring_regex(some, QUOTED), inner, some))
    return pc.replace_with_mask(values, untidy, pc.utf8_normalize(some, "NFC"))


def holds(values: pa.Array, text: str) -> bool:
    """Whether `text` may be in some value: one look at all their bytes."""
    return text.encode() in (values.buffers()[2] or pa.py_buffer(b"")).to_pybytes()


def _is_plain(values: pa.Array) -> bool:
    """Whether nothing matches UNTIDY, without the cost of a regular expression."""
    _, offsets, content = values.buffers()
    if not content or not len(values):
        return True
    ends = np.frombuffer(offsets, np.int32)[values.offset : values.offset + len(values) + 1]
    text = np.frombuffer(content, np.uint8)[: max(ends[-1], 1)]
    edges = text.take(np.concatenate([ends, ends - 1]), mode="clip")
    return bool(text.min() >= ord(" ") and text.max() <= ord("~") and edges.min() > ord('"'))
