"""The errors that a command shows as one message, without a traceback."""

import re
from collections.abc import Iterable
from difflib import get_close_matches


class TidegraphError(Exception):
    """A failure whose message names its cause."""

    exit_code = 1


class InputError(TidegraphError):
    """The request cannot be served as it was given."""

    exit_code = 2


class RunError(TidegraphError):
    """A valid request failed while it ran."""


class DivergedError(RunError):
    """The same settings would fail in the same way again."""


def did_you_mean(word: str, known: Iterable[str], most: int = 1) -> str:
    """A sentence that offers the known words nearest to `word`, or nothing if none is near."""
    spellings = {name.casefold(): name for name in known}
    near = get_close_matches(word.casefold(), spellings, n=most)
    return f" Did you mean {' or '.join(repr(spellings[name]) for name in near)}?" if near else ""


def redacted(text: str) -> str:
    """Without the passwords and signed queries of the URLs in it."""
    text = re.sub(r"(://[^/\s:@]*:)[^/\s]*@", r"\1***@", text)
    return re.sub(
        r"(?i)([?&][\w-]*(?:sig|key|token|secret|credential)[\w-]*=)[^&\s/]+", r"\1***", text
    )
