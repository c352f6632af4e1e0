"""What the model's process sends back: a status and finished JSON, which is passed on as it is."""

from collections.abc import Awaitable, Callable, Sequence
from http import HTTPStatus
from typing import Any, NamedTuple

from pydantic_core import to_json

from cluster.common.errors import InputError, TidegraphError, redacted
from cluster.storage.errors import StorageError
from trainers.serve.questions import Question

Result = dict[str, Any]
"""`answers` and `about`."""


class OtherLearnerError(InputError):
    """The route belongs to the learner that this run is not of."""


class Reply(NamedTuple):
    status: int
    body: bytes

    @classmethod
    def of(cls, outcome: Result | TidegraphError) -> "Reply":
        if not isinstance(outcome, TidegraphError):
            return cls(HTTPStatus.OK, to_json(outcome, inf_nan_mode="null"))
        if isinstance(outcome, OtherLearnerError):
            return cls.error(HTTPStatus.NOT_FOUND, str(outcome))
        # To a command, a missing file is bad input. A request has named none.
        if isinstance(outcome, InputError) and not isinstance(outcome, StorageError):
            return cls.error(HTTPStatus.BAD_REQUEST, str(outcome))
        return cls.error(HTTPStatus.SERVICE_UNAVAILABLE, str(outcome))

    @classmethod
    def error(cls, status: int, message: str) -> "Reply":
        return cls(status, to_json({"error": redacted(message)}))


Ask = Callable[[Sequence[Question]], Awaitable[list[Reply]]]
"""Answers one question, or several of the kind `Forecast`, from one version."""
