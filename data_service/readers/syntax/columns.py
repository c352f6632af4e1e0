"""Dictionary-encoded columns, so that work on text is done once for each value, not each row."""

import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
QUOTED = r'^"((?:[^"]|"")*|(?:[^"]* "[^"]+")+[^"]*)"$'  # Inner quotes are doubled, or in pairs.
# Text within Latin-1 and Latin Extended, below the combining marks, is in NFC already.
MAY_COMPOSE = r"[^\x00-\x{2ff}]"
NULL_TEXT = pa.scalar(None, "str")
FALSE = pa.scalar(False)


@dataclass(frozen=True)
class Column:
    """A column of text, as a short list of values and an index into it for each row."""

    codes: NDArray[np.int32]
    """For each row, its position in `values`."""
    values: pa.Array
    """Null for a missing value. Tidying or mapping can make two of them equal."""

    @classmethod
    def of(cls, cells: pa.Array, missing: Sequence[str]) -> "Column":
        """Encode and tidy the cells. Those that then equal a text in `missing` become null."""
        encoded = cells.dictionary_encode(null_encoding="encode")  # A short row may lack a cell.
        values = tidy(encoded.dictionary)
        is_missing = pc.is_in(values, pa.array(missing, "str"))
        if is_missing.true_count:
            values = pc.if_else(is_missing, NULL_TEXT, values)
        return cls(encoded.indices.to_numpy(), values)

    def text(self, row: int) -> str:
        return self.values[self.codes[row]].as_py()

    def texts(self) -> list[str]:
        return np.array(self.values.to_pylist(), object)[self.codes].tolist()

    def filter(self, rows: Mask | NDArray[np.int64]) -> "Column":
        return Column(self.codes[rows], self.values)

    def where(self, value_passes: pa.Array) -> Mask:
        """Turn a test of `values` into a mask of the rows."""
        if not value_passes.true_count:
            return np.zeros(len(self.codes), bool)
        return np.take(np.asarray(value_passes.fill_null(FALSE)), self.codes)

    @cached_property
    def is_missing(self) -> Mask:
        return self.where(self.values.is_null())

    def map(self, change: Callable[[pa.Array], pa.Array]) -> "Column":
        return Column(self.codes, change(self.values))

    def look_up(self, meaning: Callable[[str], str | None]) -> "Column":
        """Map the values one by one in Python, which suits the few hundred of a code book."""
        meanings = [value and meaning(value) for value in self.values.to_pylist()]
        return Column(self.codes, pa.array(meanings, "str"))

    def join(self, other: "Column", combine: Callable[[pa.Array, pa.Array], pa.Array]) -> "Column":
        """Combine two columns into one, computing each pair of values that occurs only once."""
        base = max(len(other.values), 1)
        pairs = pa.array(self.codes.astype(np.int64) * base + other.codes).dictionary_encode()
        left, right = np.divmod(pairs.dictionary.to_numpy(), base)
        values = combine(self.values.take(left), other.values.take(right))
        return Column(pairs.indices.to_numpy(), values)


class Cells(Mapping[str, Column]):
    """A chunk's columns by role. Each is encoded on first use, since some are seldom needed."""

    def __init__(self, texts: Mapping[str, Callable[[], pa.Array]], missing: Sequence[str]) -> None:
        self._texts = texts
        self._missing = missing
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
    """Give one spelling to names that look the same.

    Control characters and no-break spaces become a space, so no name holds a tab or a line break.
    Spaces and quotes around a name go, and accents are composed (Unicode's NFC).
    """
    may_be_untidy = _may_be_untidy(values)
    if not may_be_untidy.any():
        return values
    is_untidy = pa.array(may_be_untidy)
    texts = pc.replace_substring_regex(values.filter(is_untidy), r"[\x00-\x1f\x{a0}]+", " ")
    texts = pc.utf8_trim_whitespace(texts)
    unquoted = pc.replace_substring(pc.utf8_slice_codeunits(texts, 1, -1), '""', '"')
    texts = pc.if_else(pc.match_substring_regex(texts, QUOTED), unquoted, texts)
    texts = _composed(pc.utf8_trim_whitespace(texts))
    return pc.replace_with_mask(values, is_untidy, texts)


def may_contain(values: pa.Array, text: str) -> bool:
    """Tell whether `text` may be in some value, by one search through all their bytes."""
    content = values.buffers()[2]
    return content is not None and text.encode() in content.to_pybytes()


def _composed(texts: pa.Array) -> pa.Array:
    # Arrow's utf8_normalize decomposes for NFC too in pyarrow 23 to 25 (apache/arrow#51225).
    may_compose = pc.match_substring_regex(texts, MAY_COMPOSE)
    if not may_compose.true_count:
        return texts
    composed = [unicodedata.normalize("NFC", t) for t in texts.filter(may_compose).to_pylist()]
    return pc.replace_with_mask(texts, may_compose, pa.array(composed, "str"))


def _may_be_untidy(values: pa.Array) -> Mask:
    """Find the values that `tidy` may change, by their bytes: much faster than a regex is."""
    _, offset_buffer, content = values.buffers()
    if not content or not len(values):
        return np.zeros(len(values), bool)
    all_offsets = np.frombuffer(offset_buffer, np.int32)
    offsets = all_offsets[values.offset : values.offset + len(values) + 1]
    text = np.frombuffer(content, np.uint8)[: max(offsets[-1], 1)]
    first, last = text.take(offsets[:-1], mode="clip"), text.take(offsets[1:] - 1, mode="clip")
    may_be = np.minimum(first, last) <= ord('"')  # A space sorts just below the quote.
    if text.min() < ord(" ") or text.max() > ord("~"):
        # In UTF-8, C2 starts the no-break space, and CC and above the combining marks and all
        # that follows them. The accented Latin letters lie between, and are tidy as they are.
        odd_bytes = np.flatnonzero((text < ord(" ")) | (text == 0xC2) | (text >= 0xCC))
        may_be |= np.diff(np.searchsorted(odd_bytes, offsets)) > 0
    return may_be
