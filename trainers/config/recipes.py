"""Settings as text: YAML recipes, `key.path=value` overrides, and dotted keys."""

from collections.abc import Iterable, Mapping
from importlib import resources
from importlib.resources.abc import Traversable
from typing import Any

from cluster.common.errors import InputError, did_you_mean
from cluster.common.yaml_text import parse_yaml
from cluster.storage.folder import Folder

Overrides = Iterable[str] | Mapping[str, Any]
"""Either `["train.epochs=3"]` or `{"train.epochs": 3}`."""
PINNED = "pinned"
"""The section of a run's config.yaml that records its data and libraries, not settings."""


def shipped_recipes(name: str) -> Traversable:
    return resources.files("configs").joinpath(name)


def read_recipe(recipes: Traversable, config: str) -> dict[str, Any]:
    """One of the YAML files in `recipes` by its name, or any other by its path or URL."""
    files = (file for file in recipes.iterdir() if file.name.endswith(".yaml"))
    named = {file.name.removesuffix(".yaml"): file for file in files}
    if config in named:
        content = named[config].read_bytes()
    elif "." in config or "/" in config:
        file = Folder.at(config)
        content = file.parent.read(file.name)
    else:
        raise InputError(
            f"There is no recipe {config!r}: there are {', '.join(sorted(named))}, or give a "
            f"YAML file.{did_you_mean(config, named)}"
        )
    recipe = parse_yaml(content, config) or {}
    if not isinstance(recipe, dict):
        raise InputError(f"{config} must hold settings as `key: value` lines.")
    return {key: value for key, value in recipe.items() if key != PINNED}


def parse_overrides(overrides: Overrides) -> dict[str, Any]:
    """The values by dotted key. A value on the command line is read as YAML."""
    if isinstance(overrides, Mapping):
        return flatten(overrides)
    values = {}
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals:
            raise InputError(f"{override!r} is not a setting. Write settings as key.path=value.")
        values[key.strip()] = parse_yaml(text, override)
    return flatten(values)


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """`{"train": {"epochs": 3}}` becomes `{"train.epochs": 3}`."""
    flat: dict[str, Any] = {}
    for name, value in tree.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{name}.")
        else:
            flat[f"{prefix}{name}"] = value
    return flat


def nest(flat: Mapping[str, Any]) -> dict[str, Any]:
    """The inverse of `flatten`."""
    tree: dict[str, Any] = {}
    for key, value in flat.items():
        *sections, name = key.split(".")
        branch = tree
        for part in sections:
            branch = branch.setdefault(part, {})
        branch[name] = value
    return tree


def section(flat: Mapping[str, Any], name: str) -> dict[str, Any]:
    """The values under `name.`, by the rest of their keys."""
    prefix = f"{name}."
    return {key.removeprefix(prefix): v for key, v in flat.items() if key.startswith(prefix)}
