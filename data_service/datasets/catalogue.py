"""Public data sets by name: where they are published, and what their files must hash to."""

import hashlib
import io
import os
import zipfile
from dataclasses import dataclass
from functools import cache
from importlib import resources
from pathlib import Path

import requests
import yaml

from cluster.common.errors import InputError
from cluster.common.shell import say
from data_service.core.facts import Kind

MIRROR_VARIABLE = "TIDEGRAPH_MIRROR"
GITHUB = "https://raw.githubusercontent.com"


@dataclass(frozen=True)
class Entry:
    """A public data set, as catalogue.yaml lists it."""

    name: str
    kind: Kind
    source: str
    """`owner/repository/commit/path` of a folder or a zip archive on GitHub."""
    files: dict[str, str]
    """The SHA-256 of each unpacked file."""


@cache
def catalogue() -> dict[str, Entry]:
    """Return the entries by their names in lower case."""
    file = resources.files("data_service.datasets") / "catalogue.yaml"
    listed = yaml.safe_load(file.read_text())
    return {name.casefold(): Entry(name, **entry) for name, entry in listed.items()}


def download(entry: Entry, target: Path) -> None:
    """Write the entry's files into `target`, each checked against its hash."""
    server = os.environ.get(MIRROR_VARIABLE, GITHUB).rstrip("/")
    url = f"{server}/{entry.source}"
    say(f"Downloading {entry.name} from {url}")
    if url.endswith(".zip"):
        contents = _unzip(url)
    else:
        contents = [_fetch(f"{url}/{name}") for name in entry.files]
    # Found by hash, since archives name and nest their members as they please.
    by_hash = {hashlib.sha256(content).hexdigest(): content for content in contents}
    for name, digest in entry.files.items():
        if digest not in by_hash:
            raise InputError(f"{url}: {name} fails its SHA-256 check. Nothing was kept.")
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        (target / name).write_bytes(by_hash[digest])


def _fetch(url: str) -> bytes:
    try:
        reply = requests.get(url, timeout=(10, 60))
        reply.raise_for_status()
    except requests.RequestException as error:
        cause = error.response.status_code if error.response is not None else type(error).__name__
        raise InputError(
            f"Cannot download {url} ({cause}). Give --data a folder that holds the files, "
            f"or set {MIRROR_VARIABLE}."
        ) from error
    return reply.content


def _unzip(url: str) -> list[bytes]:
    try:
        with zipfile.ZipFile(io.BytesIO(_fetch(url))) as archive:
            return [archive.read(member) for member in archive.infolist()]
    except zipfile.BadZipFile as error:
        raise InputError(f"{url} is damaged: {error}. Nothing was kept.") from error
