"""The options that say how files are read."""

import codecs
from typing import Literal

from pydantic import Field, field_validator

from cluster.common.settings import Settings
from data_service.core.clock import Clock
from data_service.readers.feeds.codebooks import Level
from data_service.readers.feeds.dates import DateOrder
from data_service.readers.syntax.layout import Feed

Format = Literal[Feed, "tgb", "csv", "tsv", "jsonl", "parquet", "rdf", "benchmark"]


class FactOptions(Settings):
    """The choices that decide what a fact means. A store keeps those that it was created with."""

    step: str = "day"
    date: Literal["known", "event"] = "known"
    actors: Literal["name", "name-country", "code", "country"] = "name"
    cameo: Level = "full"

    @field_validator("step")
    @classmethod
    def _one_spelling(cls, step: str) -> str:
        return str(Clock.of(step))


class FileOptions(Settings):
    """The options for one set of files, which may differ from one ingest to the next."""

    format: Format | None = None
    columns: str | None = None
    date_order: DateOrder | None = None
    encoding: str = "utf-8"
    max_malformed: float = Field(default=0.05, ge=0, le=1)
    keep_far_dates: bool = False
    relation: str | None = Field(default=None, pattern=r"\S")
    """The relation of every row of an edge list."""
    na: Literal["missing", "name"] | None = None
    header: bool | None = None
    each_step: bool = False

    @property
    def further_readings(self) -> str:
        """Those of the last four options that are given, each of which makes other facts."""
        options = {"relation", "na", "header", "each_step"}
        given = self.model_dump(include=options, exclude_defaults=True)
        return repr(given) if given else ""

    @field_validator("encoding")
    @classmethod
    def _is_known(cls, encoding: str) -> str:
        try:
            b" ".decode(encoding, "ignore")
        except LookupError:
            raise ValueError("there is no such text encoding") from None
        return codecs.lookup(encoding).name.removesuffix("-sig")
