"""Forecasts and outlooks on the terminal."""

from itertools import groupby
from typing import Any

from cluster.common.shell import say_warnings, show
from trainers.diffutkg.verdict import when

ROLES = ("subject", "relation", "object")
SECONDS_IN = {"day": 86_400, "hour": 3600, "minute": 60}


def print_forecast(result: dict[str, Any]) -> None:
    """`result` is what `forecast --json` prints."""
    _print_heading(
        f"{' → '.join(result[role] or '?' for role in ROLES)}, for {when(result['time'])}", result
    )
    show(
        f"If that happens, the chance that the answer is a new one is {result['chance_new']:.0%}.\n"
    )
    for answer in result["answers"]:
        show(f"{answer['rank']:>3}  {answer['probability']:>6.1%}  {answer['entity']}")
        _print_evidence(answer, indent=15)
    say_warnings(result["warnings"])


def print_outlook(result: dict[str, Any]) -> None:
    """`result` is what `outlook --json` prints."""
    _print_heading(
        f"{_cell(result)}, from {when(result['from'])} to {when(result['until'])}", result
    )
    show(f"\n{'Chance':>6}  {'Expected':>8}  {'80% range':>11}  {'Usual':>7}")
    for row in result["answers"]:
        interval = f"{row['low']:,}–{row['high']:,}"
        figures = f"{_count(row['expected']):>8}  {interval:>11}  {_count(row['usual']):>7}"
        show(f"{_chance(row['probability']):>6}  {figures}  {_cell(row)}")
        _print_evidence(row, indent=42)
    if not result["answers"]:
        show("No pair has had such an event.")
    say_warnings(result["warnings"])


def _print_heading(question: str, result: dict[str, Any]) -> None:
    show(f"{question}{' (synthetic data)' if result['synthetic'] else ''}")
    show(
        f"Last event: {when(result['last_event'])}. Model: version {result['model_version']}, "
        f"{_duration(result['model_age_seconds'])} old, "
        f"trained on events up to {when(result['learned_until'])}."
    )


def _print_evidence(answer: dict[str, Any], indent: int) -> None:
    for via, events in groupby(answer.get("evidence", []), lambda event: event.get("via")):
        margin = " " * indent
        if via is not None:
            show(f"{margin}Path via {via}:")
            margin += "  "
        for event in events:
            count = f" ×{event['count']:,}" if event.get("count", 1) > 1 else ""
            link = "".join(f" {link}" for link in event.get("links", [])[:1])
            show(f"{margin}{when(event['time'])}: {_cell(event)}{count}{link}")


def _cell(row: dict[str, Any]) -> str:
    return f"{row['subject'] or '?'} → {row['relation'] or 'any relation'} → {row['object'] or '?'}"


def _chance(probability: float) -> str:
    """Nothing is shown as impossible or as certain."""
    if probability < 0.001:
        return "<0.1%"
    return ">99.9%" if probability > 0.999 else f"{probability:.1%}"


def _count(value: float) -> str:
    if 0 < value < 0.01:
        return "<0.01"
    return f"{value:,.1f}" if value >= 1 else f"{value:.2f}"


def _duration(seconds: float) -> str:
    """In the largest unit that it has at least two of."""
    unit = next((unit for unit, length in SECONDS_IN.items() if seconds >= 2 * length), "minute")
    count = round(seconds / SECONDS_IN[unit])
    return f"{count} {unit}" if count == 1 else f"{count} {unit}s"
