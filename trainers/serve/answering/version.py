"""What the service needs of one version of a run, whichever learner's it is."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Self

from cluster.common.errors import InputError
from trainers.serve.questions import MOST_ROWS, Question
from trainers.serve.replies import Result
from trainers.serve.source import Source


class Version(ABC):
    """A model with its data. It never changes, so a request sees one whole version."""

    @classmethod
    @abstractmethod
    def newest(cls, source: Source) -> Self:
        """Load it, with whatever its first forecast would otherwise have to wait for."""

    @abstractmethod
    def is_outdated(self) -> bool: ...

    @abstractmethod
    def status(self) -> Result:
        """It reads no file, so it answers during an outage too."""

    @abstractmethod
    def answer(self, question: Question) -> Result: ...

    def answer_all(self, questions: Sequence[Question]) -> Sequence[Result | InputError]:
        """An error that is raised is that of all questions, and one that is returned of one."""
        return [self.answer(question) for question in questions]


def require_few_rows(rows: int) -> None:
    if rows > MOST_ROWS:
        raise InputError(
            f"That may give {rows:,} answers and events of evidence, and {MOST_ROWS:,} are the "
            "most. Ask for fewer at once."
        )
