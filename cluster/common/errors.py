"""The errors that a command shows as one message, without a traceback."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

# In both, the group is the text before the secret.
URL_PASSWORD = re.compile(r"(://[^/\s:@]*:)[^/\s]*@")
URL_SECRET_PARAMETER = re.compile(
    r"([?&][\w-]*(?:sig|key|token|secret|credential)[\w-]*=)[^&\s/]+", re.IGNORECASE
)


class TidegraphError(Exception):
    """A failure whose message names its cause."""

    exit_code = 1


class InputError(TidegraphError):
    """The request cannot be served as it was given."""

    exit_code = 2


class RunError(TidegraphError):
    """A valid request failed while it ran."""


class DivergedError(RunError):
    """Training has diverged, and the same settings would make it diverge again."""


def message_of(error: Exception) -> str:
    """Describe any error in one line, for a process that goes on after it."""
    text = str(error) if isinstance(error, TidegraphError) else f"{type(error).__name__}: {error}"
    return redacted(" ".join(text.split()))


def did_you_mean(word: str, known: Iterable[str], most: int = 1) -> str:
    """Return a sentence that offers up to `most` known words near to `word`, or "" if none is."""
    spellings = {name.casefold(): name for name in known}
    matches = get_close_matches(word.casefold(), spellings, n=most)
    if not matches:
        return ""
    suggestions = " or ".join(repr(spellings[match]) for match in matches)
    return f" Did you mean {suggestions}?"


def redacted(text: str) -> str:
    """Hide the passwords, and the signatures and keys in queries, of the URLs in `text`."""
    text = URL_PASSWORD.sub(r"\1***@", text)
    return URL_SECRET_PARAMETER.sub(r"\1***", text)
