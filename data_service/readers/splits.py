"""Files that are named as the training, validation and test split of one data set."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from posixpath import splitext
from typing import NamedTuple

from cluster.common.errors import InputError
from data_service.readers.syntax.archives import unpacked
from data_service.readers.syntax.files import File, NotEventsError

SPLIT_NAME = re.compile(
    r"(?<![a-z])"
    r"(?:(?P<train>train(ing)?)|(?P<valid>valid(ation)?|val|dev|eval)|(?P<test>test(ing)?))"
    r"(?=(?:set|data)?(?![a-z]))"
)
SHARD_NUMBER = re.compile(r"-\d+-of-\d+.*")
# Toolkits keep such selections, and false triples, beside the splits.
DERIVED = re.compile(r"sample|unseen|neg|_all|2id")
MAP_NAME = re.compile(
    r"(id2)?((?P<entities>ent(ity|ities)?)|rel(ations?)?)(2id|_to_id|_ids?|_map)?"
)
# Where a split lies in several syntaxes, the first of these is read. LibKGE keeps both kinds.
EXTENSIONS = (
    *("txt", "tsv", "csv", "tab", "triples", "del", "dict", "dat", ""),
    *("parquet", "jsonl", "json", "nt", "ttl", "xlsx"),
)
PACKED = re.compile(r"(?i)\.(zip|tar|tgz|tar\.\w+|xlsx)$")
FEW_FILES = 8  # Among more, an archive is taken for a feed's, and is not opened just to see.


@dataclass(frozen=True)
class SplitFolder:
    """The splits in one folder, which may lie in an archive."""

    path: str
    splits: dict[str, str]
    """`train`, `valid` or `test`, by the table's name. A split may have several tables."""
    maps: dict[str, str]
    """The table that names the ids of the `entities`, and that of the `relations`."""

    @property
    def is_openke(self) -> bool:
        """Its columns are subject, object and relation."""
        return all(stem_of(table).endswith("2id") for table in self.splits)

    def holds(self, table: str) -> bool:
        return table in self.splits or table.rpartition("/")[0] == self.path

    def split_of(self, table: str) -> str:
        if table in self.maps.values():
            raise NotEventsError("an id map, which gives the splits their names.")
        if table not in self.splits:
            raise NotEventsError("beside the splits of a data set, and none of them.")
        return self.splits[table]


class _Candidate(NamedTuple):
    """A file, or a folder or archive of tables, whose name has a word for a split."""

    name: str
    split: str
    pattern: str
    """Its name without that word."""
    tables: list[str]


def table_names(files: list[File]) -> list[str]:
    """The files' URLs or, for an archive among a few files, those of its members."""
    names = []
    for file in files:
        if len(files) <= FEW_FILES and PACKED.search(file.url):
            with unpacked(file) as members:
                names += [name for name, _ in members]
        else:
            names.append(file.url)
    return names


def split_named(name: str) -> str | None:
    match = SPLIT_NAME.search(stem_of(name))
    return match.lastgroup if match else None


def find_split_folders(tables: Iterable[str]) -> list[SplitFolder]:
    """A split is a file, as `train.tsv`, or holds its tables, as `train/` and `train.xlsx` do."""
    children: dict[str, dict[str, list[str]]] = {}
    for table in tables:
        parent, _, name = table.rpartition("/")
        children.setdefault(parent, {})[name] = [table]
        grandparent, _, container = parent.rpartition("/")
        if split_named(container):
            children.setdefault(grandparent, {}).setdefault(container, []).append(table)
    folders = []
    for path, inside in children.items():
        names = sorted(inside, key=_preference)
        if splits := _splits_among(path, {name: inside[name] for name in names}):
            maps: dict[str, str] = {}
            for name in names:
                if (match := MAP_NAME.fullmatch(stem_of(name))) and _extension(name) != "json":
                    maps.setdefault("entities" if match["entities"] else "relations", *inside[name])
            folders.append(SplitFolder(path, splits, maps))
    return folders


def stem_of(table: str) -> str:
    """The file's name without a known extension, so that `triples.train` keeps its split."""
    name = _unpacked_name(table)
    stem, extension = splitext(name)
    return stem if extension.removeprefix(".") in EXTENSIONS else name


def _splits_among(path: str, children: dict[str, list[str]]) -> dict[str, str]:
    """Find names that differ only in the split. One for training alone is a mere table."""
    by_stem: dict[str, _Candidate] = {}
    for name, tables in children.items():
        if split := split_named(name):
            pattern = SHARD_NUMBER.sub("", SPLIT_NAME.sub("*", stem_of(name)))
            by_stem.setdefault(stem_of(name), _Candidate(name, split, pattern, tables))
    candidates = list(by_stem.values())
    has_ids = any(stem_of(name).endswith(("2id", "_ids")) for name in children)

    def is_data_set(pattern: str) -> bool:
        splits = {one.split for one in candidates if one.pattern == pattern}
        return "train" in splits and (len(splits) > 1 or (has_ids and pattern in ("*", "*2id")))

    patterns = [one.pattern for one in candidates if is_data_set(one.pattern)]
    if not patterns:
        return {}
    pattern = min(patterns, key=len)
    chosen = [one for one in candidates if one.pattern == pattern]
    for other in candidates:
        if other not in chosen and not DERIVED.search(other.pattern):
            raise InputError(
                f"{path or 'The folder'} has splits such as {chosen[0].name}, and also "
                f"{other.name}, which is named otherwise. Give the files of one data set."
            )
    return {table: one.split for one in chosen for table in one.tables}


def _unpacked_name(table: str) -> str:
    return re.sub(r"\.(gz|bz2|xz|zip)$", "", table.rpartition("/")[2].casefold())


def _extension(table: str) -> str:
    return splitext(_unpacked_name(table))[1].removeprefix(".")


def _preference(table: str) -> int:
    extension = _extension(table)
    return EXTENSIONS.index(extension) if extension in EXTENSIONS else len(EXTENSIONS)
