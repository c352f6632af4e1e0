"""A run or sweep goes on under the default recipe that it began with, whatever today's is."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from cluster.common.errors import InputError
from trainers.config.settings import RunSettings, flatten, read_recipe

Kind = type[RunSettings]


def earlier_values(kind: Kind, config: str) -> Iterator[dict[str, Any]]:
    """For each earlier default recipe, the overrides that make `config` mean what it did."""
    own = {} if config == "default" else flatten(read_recipe(kind.learner, config))
    for name in kind.earlier_defaults:
        values = flatten(read_recipe(kind.learner, name))
        yield {key: value for key, value in values.items() if key not in own}


def earlier_readings(kind: Kind, config: str, changes: Mapping[str, Any]) -> Iterator[RunSettings]:
    for values in earlier_values(kind, config):
        with suppress(InputError):  # Then no run can have been begun so.
            yield kind.load(config, {**values, **changes})


def default_recipe_of(kind: Kind, pinned: Mapping[str, Any]) -> int:
    """How many default recipes came before the one that a folder began, or begins, under."""
    return pinned.get("default_recipe", 0) if pinned else len(kind.earlier_defaults)


def began_earlier(kind: Kind, pinned: Mapping[str, Any]) -> bool:
    return default_recipe_of(kind, pinned) < len(kind.earlier_defaults)


def as_first_written(kind: Kind, values: Mapping[str, Any]) -> dict[str, Any]:
    """Without the later keys that change nothing, so that names made from them stay."""
    return {k: v for k, v in values.items() if (k, v) not in kind.before_added.items()}
