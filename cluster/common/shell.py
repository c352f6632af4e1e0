"""What every command has in common: results on stdout, progress on stderr, one-line errors."""

import atexit
import errno
import gc
import json
import re
import signal
import sys
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

import typer

from cluster.common.errors import TidegraphError, redacted

JsonFlag = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
# Control characters but for tab and line feed, and the marks that turn the direction of text.
UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]")


def new_app(summary: str) -> typer.Typer:
    return typer.Typer(
        help=summary, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False
    )


def run_app(app: typer.Typer, module: str, default_command: str | None = None) -> None:
    """Run `app` on the process's arguments, taking `default_command` when they name none."""
    arguments = sys.argv[1:]
    if default_command and (not arguments or _is_option_or_setting(arguments[0])):
        arguments = [default_command, *arguments]
    # `ray job stop` sends SIGTERM. Unwinding, rather than dying, frees the run's lease.
    signal.signal(signal.SIGTERM, lambda number, _frame: sys.exit(128 + number))
    atexit.register(gc.freeze)  # A last collection of torch's objects would take a second.
    try:
        app(arguments, prog_name=f"python -m {module}")
    except TidegraphError as error:
        say(f"Error: {error}")
        sys.exit(error.exit_code)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):  # Such as under temporary files.
            raise
        say(f"Error: {error}")
        sys.exit(1)


def _is_option_or_setting(argument: str) -> bool:
    return argument != "--help" and (argument.startswith("-") or "=" in argument)


def printable(text: str) -> str:
    """Escape, as JSON does, what would steer a terminal. Any name or file name may hold that."""
    return UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def show(line: str) -> None:
    """Print a line of a result."""
    print(printable(line))


def say(line: str) -> None:
    """Print a line of progress to standard error, with the secrets of URLs hidden."""
    print(printable(redacted(line)), file=sys.stderr, flush=True)


def say_warnings(warnings: Iterable[str]) -> None:
    for warning in warnings:
        say(f"Warning: {warning}")


def print_json(result: Any) -> None:
    show(json.dumps(result, indent=2, ensure_ascii=False))


def print_fields(result: Mapping[str, Any], as_json: bool) -> None:
    """Print a flat result, one field a line."""
    if as_json:
        print_json(result)
        return
    width = max(map(len, result))
    for name, value in result.items():
        if isinstance(value, Mapping):
            value = ", ".join(f"{key}: {item}" for key, item in value.items()) or "none"
        show(f"{name.replace('_', ' '):<{width}}  {value}")
