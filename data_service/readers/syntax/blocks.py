"""A stream of text as blocks of whole rows, in UTF-8 and with LF ends, within the size limits."""

import codecs
import io
import re
from collections.abc import Callable, Iterator
from typing import IO, cast

import pyarrow as pa

from cluster.common.errors import InputError

BLOCK_BYTES = 16 * 2**20
LONGEST_LINE = 2**20
# What a spreadsheet leaves of an empty row.
BLANK = re.compile(r"""[\s,;|"]*""")
UNDECODED = "\uffff"
"""Stands for bytes that are not UTF-8. Unlike U+FFFD it is no character, so no name has it."""
codecs.register_error("undecoded", lambda error: (UNDECODED, cast(UnicodeDecodeError, error).end))


class Utf8Text(io.BytesIO):
    """Text that was made of another format, and that `--encoding` does not apply to."""


def text_blocks(
    name: str, stream: IO[bytes], encoding: str, check_size: Callable[[int], None]
) -> Iterator[bytes]:
    """Yield blocks that end with a line, and never within a quoted CSV field."""
    carried = b""  # The start of a row that the next piece completes.
    for text, is_last in _pieces(name, stream, encoding, check_size):
        end = 0 if is_last else text.rfind(b"\n") + 1
        if end:
            block = carried + memoryview(text)[:end]  # The view saves a copy.
            carried = text[end:]
        else:
            block = carried + text
            carried = b""
        _check_line_lengths(name, block)
        row_end = len(block) if is_last else _last_row_end(block)
        if row_end < len(block):
            carried = block[row_end:] + carried
            block = block[:row_end]
        if block:
            yield _as_utf8(block)


def whole_text(
    name: str, stream: IO[bytes], encoding: str, check_size: Callable[[int], None]
) -> bytes:
    """Read a document that need not have lines, such as a JSON array."""
    return _as_utf8(b"".join(text for text, _ in _pieces(name, stream, encoding, check_size)))


def is_binary(start: bytes) -> bool:
    """Tell by its zero bytes whether a file is binary, or UTF-16."""
    return start.count(b"\0", 0, 1000) > 3


def _pieces(
    name: str, stream: IO[bytes], encoding: str, check_size: Callable[[int], None]
) -> Iterator[tuple[bytes, bool]]:
    """Yield the text in pieces that end anywhere, each with whether it is the last."""
    if encoding != "utf-8" and not isinstance(stream, Utf8Text):
        stream = pa.transcoding_input_stream(pa.PythonFile(stream, "r"), encoding, "utf-8")
    size = 0
    follows_cr = False
    piece = _read(name, stream, encoding).removeprefix(codecs.BOM_UTF8)
    while piece:
        size += len(piece)
        check_size(size)
        text = piece.removeprefix(b"\n") if follows_cr else piece  # A CRLF split in two.
        follows_cr = piece.endswith(b"\r")
        if b"\r" in text:
            text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        piece = _read(name, stream, encoding)
        yield text, not piece


def _read(name: str, stream: IO[bytes], encoding: str) -> bytes:
    try:
        return stream.read(BLOCK_BYTES)
    except UnicodeError as error:
        raise InputError(f"{name} is not {encoding} text: {error}.") from None


def _check_line_lengths(name: str, block: bytes) -> None:
    """Jump from line end to line end in the longest strides that are allowed."""
    start = 0
    while len(block) - start > LONGEST_LINE and not is_binary(block):
        line_end = block.rfind(b"\n", start, start + LONGEST_LINE + 1)
        if line_end < 0:
            raise InputError(f"{name} has a line of more than {LONGEST_LINE // 2**20} MiB.")
        start = line_end + 1


def _last_row_end(block: bytes) -> int:
    """Return the end of the last line that has an even number of quotes before it."""
    last_line_end = block.rfind(b"\n") + 1
    if b'"' not in block:
        return last_line_end
    end = last_line_end
    quotes = block.count(b'"', 0, end)
    while quotes % 2:
        if last_line_end - end >= LONGEST_LINE:
            return last_line_end  # A quote that nothing closes is just a character.
        start = block.rfind(b"\n", 0, end - 1) + 1
        quotes -= block.count(b'"', start, end)
        end = start
    return end


def _as_utf8(block: bytes) -> bytes:
    """Replace bytes that are not UTF-8 by UNDECODED, which in a name sets its row aside."""
    # Seen as one Arrow string, the block is validated without a copy.
    offsets = pa.array([0, len(block)], pa.int64()).buffers()[1]
    text = pa.Array.from_buffers(pa.large_string(), 1, [None, offsets, pa.py_buffer(block)])
    try:
        text.validate(full=True)
    except pa.ArrowInvalid:
        return block.decode(errors="undecoded").encode()
    return block
