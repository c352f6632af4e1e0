"""Checking every file of a store, a run or a sweep. It needs to know none of their formats."""

import re
import sys
from typing import Any

from safetensors import SafetensorError, safe_open

from cluster.common.errors import InputError
from cluster.common.shell import print_json, show
from cluster.common.yaml_text import parse_yaml
from cluster.storage.errors import DamagedFileError, MissingFileError
from cluster.storage.folder import Folder, Url
from cluster.storage.integrity import checked_on_disk
from cluster.storage.versions import Versions, files_named

MANIFEST = re.compile(r"(.*/)?manifests/(\d+)\.json")
UNLISTED = re.compile(r"(.*/)?(checkpoints/.*\.safetensors|summaries/.*|(config|sweep)\.yaml)")


def verify(url: Url) -> dict[str, Any]:
    """Check all versions of all that a folder holds. `problems` has a line for each bad file."""
    folder = Folder.at(url)
    names = [name for name in folder.sizes() if "/." not in f"/{name}"]
    manifests = [match for match in map(MANIFEST.fullmatch, names) if match]
    if not manifests:
        raise InputError(f"{folder} is neither a store nor a run.")

    problems: dict[str, InputError] = {}
    named_by: dict[str, str] = {}  # For each file, the newest manifest that lists it.
    for match in manifests:
        prefix = match[1] or ""
        place = folder / prefix.rstrip("/") if prefix else folder
        try:
            manifest = Versions(place, sys.maxsize).manifest(int(match[2]))
        except InputError as error:
            problems[match[0]] = error
        else:
            named_by |= {prefix + file: match[0] for file in files_named(manifest)}
    files = sorted({*named_by, *filter(UNLISTED.fullmatch, names)})
    for name in files:
        try:
            _check_file((folder / name).parent, (folder / name).name)
        except InputError as error:
            problems[name] = error

    # What a writer or `clean` has deleted since the listing, and no version needs, is no damage.
    present = folder.sizes()
    lines = [
        str(error)
        for name, error in problems.items()
        if not isinstance(error, MissingFileError) or named_by.get(name) in present
    ]
    return {"folder": str(folder), "files": len(manifests) + len(files), "problems": lines}


def _check_file(folder: Folder, name: str) -> None:
    with checked_on_disk(folder, name) as path:
        if name.endswith(".yaml"):
            parse_yaml(path.read_bytes(), folder / name)
        elif name.endswith(".safetensors"):  # Early checkpoints have no seal, but may be cut short.
            try:
                safe_open(path, "numpy")
            except SafetensorError as error:
                raise DamagedFileError(f"{folder / name} is damaged: {error}.") from None


def print_verdict(result: dict[str, Any], as_json: bool) -> None:
    """Print what `verify` returned, and exit with status 1 if it found a problem."""
    problems = result["problems"]
    if as_json:
        print_json(result)
    else:
        for problem in problems:
            show(problem)
        show(f"{len(problems):,} of {result['files']:,} files have a problem.")
    if problems:
        sys.exit(1)
