"""A stream of text as blocks of whole lines, in UTF-8 and with LF ends, within the limits."""

import re
from collections.abc import Callable, Iterator
from typing import IO

import pyarrow as pa

from cluster.common.errors import InputError

BLOCK_BYTES = 16 * 2**20
LONGEST_LINE = 2**20
# What a spreadsheet leaves of an empty row.
BLANK = re.compile(r"""[\s,;|"]*""")


def text_blocks(
    name: str, stream: IO[bytes], encoding: str, check_size: Callable[[int], None]
) -> Iterator[bytes]:
    """No block ends within a quoted CSV field."""
    if encoding != "utf-8":
        stream = pa.transcoding_input_stream(pa.PythonFile(stream, "r"), encoding, "utf-8")
    rest, after_cr, size = b"", False, 0
    piece = _read(name, stream, encoding).removeprefix(b"\xef\xbb\xbf")
    while piece:
        check_size(size := size + len(piece))
        text, after_cr = piece.removeprefix(b"\n" * after_cr), piece.endswith(b"\r")
        if b"\r" in text:
            text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        piece = _read(name, stream, encoding)
        cut = text.rfind(b"\n") + 1 if piece else 0
        block, rest = (rest + memoryview(text)[:cut], text[cut:]) if cut else (rest + text, b"")
        _check_lines(name, block)
        if piece and (end := _last_row_end(block)) < len(block):
            block, rest = block[:end], block[end:] + rest
        if block:
            yield _as_utf8(block)


def is_binary(start: bytes) -> bool:
    return start.count(b"\0", 0, 1000) > 3


def _read(name: str, stream: IO[bytes], encoding: str) -> bytes:
    try:
        return stream.read(BLOCK_BYTES)
    except UnicodeError as error:
        raise InputError(f"{name} is not {encoding} text: {error}.") from None


def _check_lines(name: str, block: bytes) -> None:
    start = 0
    while len(block) - start > LONGEST_LINE and not is_binary(block):
        start = block.rfind(b"\n", start, start + LONGEST_LINE + 1) + 1
        if not start:
            raise InputError(f"{name} has a line of more than {LONGEST_LINE // 2**20} MiB.")


def _last_row_end(block: bytes) -> int:
    last = end = block.rfind(b"\n") + 1
    is_open = b'"' in block and block.count(b'"', 0, end) % 2
    while is_open and last - end < LONGEST_LINE and end:
        start = block.rfind(b"\n", 0, end - 1) + 1
        is_open, end = is_open ^ block.count(b'"', start, end) % 2, start
    return last if is_open else end  # A quote that nothing closes is just a character.


def _as_utf8(block: bytes) -> bytes:
    """Bytes that are not UTF-8 become U+FFFD, which sets their row aside if it is in a name."""
    offsets = pa.array([0, len(block)], pa.int64()).buffers()[1]
    text = pa.Array.from_buffers(pa.large_string(), 1, [None, offsets, pa.py_buffer(block)])
    try:
        text.validate(full=True)
    except pa.ArrowInvalid:
        return block.decode(errors="replace").encode()
    return block
