"""A forecast on the terminal."""

from typing import Any

from cluster.common.shell import say, show

ROLES = ("subject", "relation", "object")
SECONDS_IN = {"day": 86_400, "hour": 3600, "minute": 60}


def print_forecast(result: dict[str, Any]) -> None:
    """`result` is what `forecast --json` prints."""
    question = " → ".join(result[role] or "?" for role in ROLES)
    synthetic = " (synthetic data)" if result["synthetic"] else ""
    show(f"{question}, for {_when(result['time'])}{synthetic}")
    show(
        f"Last event: {_when(result['last_event'])}. Model: version {result['model_version']}, "
        f"{_duration(result['model_age_seconds'])} old, "
        f"trained on events up to {_when(result['learned_until'])}."
    )
    show(
        f"If that happens, the chance that the answer is a new one is {result['chance_new']:.0%}.\n"
    )
    for answer in result["answers"]:
        show(f"{answer['rank']:>3}  {answer['probability']:>6.1%}  {answer['entity']}")
        for event in answer.get("evidence", []):
            show(f"{'':15}{_when(event['time'])}: {' → '.join(event[role] for role in ROLES)}")
    for warning in result["warnings"]:
        say(f"Warning: {warning}")


def _when(time: str | int | None) -> str:
    return f"step {time}" if isinstance(time, int) else time or "none"


def _duration(seconds: float) -> str:
    """In the largest unit that it has at least two of."""
    unit = next((unit for unit, length in SECONDS_IN.items() if seconds >= 2 * length), "minute")
    count = round(seconds / SECONDS_IN[unit])
    return f"{count} {unit}" if count == 1 else f"{count} {unit}s"
