"""What a request may ask, and how much. The fields are the Python functions' arguments.

Only the upper limits are checked here. The rest is left to the library, so that a bad question gets
the message that its command would print.
"""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

MOST_CHARACTERS = 1000
MOST_TOP = 1000
MOST_EVIDENCE = 64
MOST_RELATIONS = 50
MOST_WINDOWS = 400
MOST_QUERIES = 1000
MOST_TIMES = 8  # In one batch. Each has its own past, which has to be indexed.
MOST_RANKED = 50  # The queries of an outlook batch that leave an end open, and so rank thousands.
MOST_ROWS = 200_000  # In one reply: its answers, and their events of evidence.

Text = Annotated[str, Field(max_length=MOST_CHARACTERS)]
Top = Annotated[int, Field(le=MOST_TOP, description="How many answers.")]
Evidence = Annotated[int, Field(le=MOST_EVIDENCE, description="How many events for each answer.")]
Relations = Annotated[
    tuple[Text, ...],
    Field(max_length=MOST_RELATIONS, description="They count together. None means any."),
]
At = Annotated[Text | None, Field(description="A date or a step. Default: after the last event.")]
Within = Annotated[Text | None, Field(description="A number of steps, `week`, `month`...")]
Coverage = Annotated[
    float | None, Field(description="In place of `top`: a set that holds the answer so often.")
]


class Question(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class Status(Question):
    pass


class Names(Question):
    text: Text | None = None
    kind: Annotated[Text | None, Field(description="`entity` or `relation`. Default: both.")] = None
    top: Top = 20


class History(Question):
    subject: Text | None = None
    object: Text | None = None
    relation: Relations = ()
    both_ways: bool = False
    since: Text | None = None
    until: Text | None = None
    period: Annotated[Text | None, Field(description="`day`, `week`..., or some steps.")] = None


class Forecast(Question):
    subject: Text | None = None
    relation: Text
    object: Text | None = None
    at: At = None
    top: Top = 10
    coverage: Coverage = None
    evidence: Evidence = 3
    no_self: bool = False


class Watch(Question):
    relation: Relations = ()
    within: Within = None
    top: Top = 10
    rising: bool = False
    evidence: Evidence = 3


class Outlook(Watch):
    subject: Text | None = None
    object: Text | None = None
    at: At = None
    no_self: bool | None = None


class Trend(Question):
    subject: Text | None = None
    object: Text | None = None
    relation: Relations = ()
    within: Within = None
    windows: Annotated[int, Field(ge=1, le=MOST_WINDOWS, description="How many past ones.")] = 26


class Predict(Question):
    head: Text | None = None
    relation: Text
    tail: Text | None = None
    top: Top = 10
    hide_known: bool = False
    seen_only: bool = False


class Neighbours(Question):
    entity: Text
    top: Top = 10


class EventQuery(Question):
    subject: Text | None = None
    relation: Text | None = None
    object: Text | None = None
    time: Text | None = None


class FactQuery(Question):
    head: Text | None = None
    relation: Text | None = None
    tail: Text | None = None


# The library takes a file for `queries` too. These take only a list, so no request names a path.


class ForecastBatch(Question):
    queries: Annotated[list[EventQuery], Field(max_length=MOST_QUERIES)]
    at: At = None
    top: Top = 10
    coverage: Coverage = None
    evidence: Evidence = 0
    no_self: bool = False
    skip_unknown: bool = False


class OutlookBatch(Question):
    queries: Annotated[list[EventQuery], Field(max_length=MOST_QUERIES)]
    within: Within = None
    at: At = None
    evidence: Evidence = 3
    no_self: bool | None = None
    skip_unknown: bool = False


class PredictBatch(Question):
    queries: Annotated[list[FactQuery], Field(max_length=MOST_QUERIES)]
    top: Top = 10
    hide_known: bool = False
    seen_only: bool = False
    skip_unknown: bool = False
