"""The results of `names` and `history` on the terminal."""

from itertools import groupby
from math import ceil
from typing import Any

from cluster.common.shell import say_warnings, show

PLURALS = {"entity": "Entities", "relation": "Relations"}
BAR_WIDTH = 30


def print_names(result: dict[str, Any]) -> None:
    about = result["about"]
    for kind, matches in about["matches"].items():
        rows = [row for row in result["answers"] if row["kind"] == kind]
        like = f" like {about['text']!r}" if about["text"] else ""
        listed = f"{len(rows):,} of " if len(rows) < matches else ""
        show(f"{PLURALS[kind]}{like}: {listed}{matches:,}{_synthetic(about)}")
        table = [[f"{row['count']:,}", row["first"], row["last"], _named(row)] for row in rows]
        _print_table(["Facts", "First", "Last", "Name"], table)
    say_warnings(about["warnings"])


def print_history(result: dict[str, Any]) -> None:
    about, rows = result["about"], result["answers"]
    subject, target = about["subject"] or "anyone", about["object"] or "anyone"
    arrow = "↔" if about["both_ways"] else "→"
    period = about["period"]
    length = {1: "step"}.get(period, f"{period} steps") if isinstance(period, int) else period
    show(f"{subject} {arrow} {target}, by {length}: {about['total']:,} in all{_synthetic(about)}")
    show(f"Relations: {'; '.join(about['relations']) or 'any'}")
    most = max(row["count"] or 0 for row in rows) or 1
    table = []
    for is_unknown, group in groupby(rows, lambda row: row["count"] is None):
        alike = list(group)
        if is_unknown:
            table.append([alike[0]["from"], alike[-1]["until"], "unknown", "0%", ""])
            continue
        for row in alike:
            # Rounding must not make a period look whole, or wholly unknown.
            share = min(max(row["covered"], 0.01), 0.99) if row["covered"] % 1 else row["covered"]
            bar = "#" * ceil(BAR_WIDTH * row["count"] / most)
            table.append([row["from"], row["until"], f"{row['count']:,}", f"{share:.0%}", bar])
    _print_table(["From", "Until", "Events", "Covered", ""], table)
    say_warnings(about["warnings"])


def _print_table(headings: list[str], rows: list[list[Any]]) -> None:
    """Align all columns to the right but the last, which may be of any length."""
    lines = [list(map(str, row)) for row in (headings, *rows)] if rows else []
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for *cells, last in lines:
        show("  ".join(["", *map(str.rjust, cells, widths), last]).rstrip())


def _named(row: dict[str, Any]) -> str:
    return f"{row['name']}  {row['label']}" if row.get("label") else row["name"]


def _synthetic(about: dict[str, Any]) -> str:
    return " (synthetic data)" if about["synthetic"] else ""
