"""A run or sweep goes on under the recipes that it began with, whatever today's are."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from cluster.common.errors import InputError
from trainers.config.recipes import flatten, read_recipe
from trainers.config.settings import RunSettings


def earlier_values(kind: type[RunSettings], config: str) -> Iterator[dict[str, Any]]:
    """For each earlier default recipe, the overrides that make `config` mean what it did then.

    They come newest first. Each such recipe says how it differs from the next. One in a folder
    of its own, such as `release_0_2/default`, may have other recipes of its release beside it.
    """
    own = {} if config == "default" else flatten(read_recipe(kind.recipes(), config))
    values: dict[str, Any] = {}
    for name in reversed(kind.earlier_defaults):
        folder, _, default = name.rpartition("/")
        recipes = kind.recipes() / folder if folder else kind.recipes()
        changed = flatten(read_recipe(recipes, default))
        values = values | {key: value for key, value in changed.items() if key not in own}
        if folder and f"{config}.yaml" in (file.name for file in recipes.iterdir()):
            values |= flatten(read_recipe(recipes, config))
        yield values


def earlier_readings(
    kind: type[RunSettings], config: str, changes: Mapping[str, Any]
) -> Iterator[RunSettings]:
    """The settings that the same command gave under each earlier default recipe."""
    for values in earlier_values(kind, config):
        with suppress(InputError):  # The command was not valid then, so it began no run.
            yield kind.load(config, {**values, **changes})
