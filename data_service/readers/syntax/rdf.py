"""N-Triples and Turtle, as a table of the triples between resources."""

import codecs
from collections.abc import Callable, Iterator
from itertools import islice
from typing import IO

import numpy as np
import pyarrow as pa

from cluster.common.errors import InputError
from data_service.readers.syntax.layout import Chunk, Sample, TableLayout
from data_service.readers.syntax.records import ROWS_AT_ONCE

HEADER = ["subject", "predicate", "object"]
LITERAL = "literal"
# After any comments: a directive, or a statement of two resources and more that ends in a mark.
RDF_START = (
    rb"(?:\s*#[^\n]*\n)*\s*"
    rb"(?:@prefix\s|@base\s|(?i:prefix)\s+\w*:\s*<"
    rb"|(?:<[^>\s]*>|_:\S+)\s+<[^>\s]*>\s+[<\"_][^\n]*[>\"\s][.;,][ \t\r]*(?:\n|$))"
)


class Rdf:
    """A statement's number stands for its line. One whose object is a literal is dropped."""

    has_header = True

    def __init__(self, name: str, stream: IO[bytes], check_size: Callable[[int], None]) -> None:
        self._name = name
        self._stream = stream
        self._check_size = check_size
        self._size = 0  # A long prefix can make the names far larger than the file.
        self._blank_nodes: dict[str, int] = {}

    def samples(self) -> Iterator[Sample]:
        yield [HEADER]

    def chunks(self, layout: TableLayout) -> Iterator[Chunk]:
        statements = enumerate(self._statements(), 1)
        while some := list(islice(statements, ROWS_AT_ONCE)):
            triples = {number: triple for number, triple in some if triple}
            yield _chunk(triples, layout, literals=len(some) - len(triples))

    def _statements(self) -> Iterator[list[str] | None]:
        from pyoxigraph import Literal, RdfFormat, parse  # A training host may lack it.

        if self._stream.read(len(codecs.BOM_UTF8)) != codecs.BOM_UTF8:
            self._stream.seek(0)
        try:
            # Lenient, because public graphs such as YAGO have relative and invalid IRIs.
            for quad in parse(self._stream, RdfFormat.TURTLE, lenient=True):
                is_literal = isinstance(quad.object, Literal)
                yield None if is_literal else [self._name_of(str(term)) for term in quad.triple]
        except SyntaxError as error:
            raise InputError(f"{self._name} is not N-Triples or Turtle: {error.msg}") from None

    def _name_of(self, term: str) -> str:
        """`term` is written as in N-Triples."""
        self._size += len(term)
        self._check_size(self._size)
        if term.startswith("_:"):  # A blank node's label means something only within its file.
            number = self._blank_nodes.setdefault(term, len(self._blank_nodes))
            return f"_:{self._name}#{number}"
        return term[1:-1] if term.count("<") == 1 else term


def _chunk(triples: dict[int, list[str]], layout: TableLayout, literals: int) -> Chunk:
    cells = {}
    for role, position in layout.columns.items():
        names = [triple[position] for triple in triples.values()]
        cells[role] = pa.chunked_array([names], "str").combine_chunks
    lines = np.array(list(triples), np.int64)
    return Chunk(cells, lines, lambda line: " ".join(triples[line]), dropped={LITERAL: literals})
