"""A run or sweep goes on under the default recipe that it began with, whatever today's is."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from cluster.common.errors import InputError
from trainers.config.recipes import flatten, read_recipe
from trainers.config.settings import RunSettings


def earlier_values(kind: type[RunSettings], config: str) -> Iterator[dict[str, Any]]:
    """For each earlier default recipe, the overrides that make `config` mean what it did then."""
    own = {} if config == "default" else flatten(read_recipe(kind.recipes(), config))
    for name in kind.earlier_defaults:
        values = flatten(read_recipe(kind.recipes(), name))
        yield {key: value for key, value in values.items() if key not in own}


def earlier_readings(
    kind: type[RunSettings], config: str, changes: Mapping[str, Any]
) -> Iterator[RunSettings]:
    """The settings that the same command gave under each earlier default recipe."""
    for values in earlier_values(kind, config):
        with suppress(InputError):  # The command was not valid then, so it began no run.
            yield kind.load(config, {**values, **changes})
