"""CSV and its kin. Every line ends up in a row, or is reported with its number."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from http import HTTPStatus
from itertools import chain, islice

from data_service.readers.syntax.blocks import BLANK, LONGEST_LINE
from data_service.readers.syntax.cutting import cut_block
from data_service.readers.syntax.layout import SAMPLE_ROWS, Chunk, Sample, TableLayout

SEPARATORS = ("\t", ";", "|", ",")  # The rarest within names comes first.
SAMPLE_SEARCH_LINES = 10_000  # How far to look for rows that are not empty.

HTTP_ERRORS = "|".join(status.phrase for status in HTTPStatus if status >= 400)
ERROR_MESSAGE = re.compile(
    rf"(?i)\b({HTTP_ERRORS}|error|invalid|denied|rate limit|exceeded|expired|timed out|upstream)\b"
    r"|^\s*[45]\d\d: |^version https://git-lfs".encode()
)

# A quoted field of the sample may span several of the longest lines.
csv.field_size_limit(max(csv.field_size_limit(), 16 * LONGEST_LINE))


class Delimited:
    """Blocks of text whose fields are divided by one of the SEPARATORS, or by spaces.

    A separator that gives most rows `min_width` fields is preferred to one that does not.
    """

    has_header = False

    def __init__(
        self, first_block: bytes, rest: Iterator[bytes], min_width: int = 3, has_tabs: bool = False
    ) -> None:
        self._first_block = first_block
        self._rest = rest
        self._min_width = min_width
        self._has_tabs = has_tabs  # Known, as for the text of a sheet.
        self.separator = "\t"
        self._sample_lines: list[int] = []  # The line, from 0, that each sampled row starts on.

    def samples(self) -> Iterator[Sample]:
        lines = _first_filled_lines(self._first_block)
        for separator in ["\t"] if self._has_tabs else _likely_separators(lines, self._min_width):
            self.separator = separator
            self._sample_lines, rows = _cut_sample(lines, separator)
            yield rows

    def chunks(self, layout: TableLayout) -> Iterator[Chunk]:
        if layout.first_row < len(self._sample_lines):
            skipped_lines = self._sample_lines[layout.first_row]
        else:  # The header is the sample's last row.
            skipped_lines = self._sample_lines[-1] + 1
        next_line = skipped_lines + 1
        for block in chain([_without_lines(self._first_block, skipped_lines)], self._rest):
            if text := _without_padding(block, self.separator):
                chunk, next_line = cut_block(text, next_line, self.separator, layout)
                yield chunk


def is_error_page(text: bytes) -> bool:
    """Tell what a server sent in place of a file: a web page, or a line such as `Bad Gateway`."""
    if re.match(rb"(?i)\s*<(!doctype html|html|head>|\?xml[^>]*>\s*<(error|html|!doctype))", text):
        return True
    is_short = len(text) < 500 and text.strip().count(b"\n") < 3
    has_separator = re.search(rb"\t|[,;|]\S|^\s*[<@{[]", text)
    first_line = text.strip().partition(b"\n")[0]
    return is_short and not has_separator and bool(ERROR_MESSAGE.search(first_line))


def _first_filled_lines(block: bytes) -> dict[int, str]:
    """Return the lines of the sample by their numbers, counted from 0."""
    lines = {}
    for number, match in enumerate(islice(re.finditer(rb".*\n?", block), SAMPLE_SEARCH_LINES)):
        line = match[0].decode()
        if not BLANK.fullmatch(line):
            lines[number] = line
        if len(lines) == SAMPLE_ROWS:
            break
    return lines


def _likely_separators(lines: dict[int, str], min_width: int) -> Iterator[str]:
    """Yield the separators that half of the lines hold, the likeliest first, and else a space."""

    def regularity(separator: str) -> tuple[bool, int]:
        _, rows = _cut_sample(lines, separator)
        usual_width, row_count = Counter(map(len, rows)).most_common(1)[0]
        return usual_width >= min_width, row_count

    lines_with = {mark: sum(mark in line for line in lines.values()) for mark in SEPARATORS}
    common = [mark for mark, count in lines_with.items() if count and 2 * count >= len(lines)]
    if not common:  # In a short file, the lines of the title may outnumber the rows.
        yield from (mark for mark in ("\t", ";") if lines_with[mark])
    if "\t" in common:  # A tab is never part of a name, as the others may be.
        common.remove("\t")
        yield "\t"
        if 2 * sum("\t" in line.strip() for line in lines.values()) >= len(lines):
            return  # Unless the tabs only pad the lines, the others are parts of names.
    yield from sorted(common, key=regularity, reverse=True) or [" "]


def _cut_sample(lines: dict[int, str], separator: str) -> tuple[list[int], Sample]:
    """Return the line that each row starts on, and the rows' cells."""
    numbers = list(lines)
    if separator == "\t":
        return numbers, [line.rstrip("\n").split("\t") for line in lines.values()]
    texts = (line.strip() if separator == " " else line for line in lines.values())
    reader = csv.reader(texts, delimiter=separator, skipinitialspace=True)
    starts, rows = [], []
    lines_read = 0
    for row in reader:
        starts.append(numbers[lines_read])
        rows.append(row)
        lines_read = reader.line_num
    return starts, rows


def _without_lines(block: bytes, count: int) -> bytes:
    if not count:
        return block
    parts = block.split(b"\n", count)
    return parts[count] if len(parts) > count else b""


def _without_padding(block: bytes, separator: str) -> bytes:
    """Remove the spaces that Arrow would take for empty fields, or that would hide a quote."""
    if separator == " ":
        trimmed = re.sub(rb"(?m)^ +| +$", b"", block)
        return re.sub(rb" +", b" ", trimmed)
    if separator != "\t" and f'{separator} "'.encode() in block:  # As in `a, "b, c"`.
        return re.sub(f'(?<={re.escape(separator)}) +"(?!")'.encode(), b'"', block)
    return block
