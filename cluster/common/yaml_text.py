"""YAML as users write it, within limits that keep reading it quick."""

from typing import Any

import yaml

from cluster.common.errors import InputError

DEEPEST_NESTING = 32
MOST_VALUES = 100_000  # With every alias written out.


class _Loader(yaml.SafeLoader):
    def construct_date(self, node: yaml.ScalarNode) -> Any:
        """Leave an impossible date as text, so that its setting can say what is wrong with it."""
        try:
            return self.construct_yaml_timestamp(node)
        except ValueError:
            return node.value

    def construct_document(self, node: yaml.Node) -> Any:
        _check_extent(node)
        return super().construct_document(node)


_Loader.add_constructor("tag:yaml.org,2002:timestamp", _Loader.construct_date)


def parse_yaml(text: str | bytes, place: object) -> Any:
    try:
        return yaml.load(text, _Loader)
    except RecursionError:
        cause = f"it is nested more than {DEEPEST_NESTING} deep"
    # A value that does not fit its tag, such as `!!bool maybe`, raises one of Python's own errors.
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:
        cause = " ".join(str(error).split())
    raise InputError(f"{str(place)[:200]} is not valid YAML: {cause[:300]}")


def _check_extent(root: yaml.Node) -> None:
    """Walk the document level by level, following aliases, and stop at either limit."""
    level, count = [root], 0
    for _ in range(DEEPEST_NESTING + 1):
        below: list[yaml.Node] = []
        for node in level:
            if isinstance(node, yaml.MappingNode):
                below += [part for pair in node.value for part in pair]
            elif isinstance(node, yaml.SequenceNode):
                below += node.value
            if count + len(below) > MOST_VALUES:
                raise ValueError(f"with its aliases, it has more than {MOST_VALUES:,} values.")
        if not below:
            return
        level, count = below, count + len(below)
    raise ValueError(f"it is nested more than {DEEPEST_NESTING} deep, or refers to itself.")
