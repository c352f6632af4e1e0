"""A file of readable labels, for a graph whose names are codes such as `/m/06rf7`."""

from cluster.common.errors import InputError
from cluster.storage.folder import Folder, Url
from data_service.readers.tables import read_table

SPARE_COLUMNS = 8  # Such as a description.


def read_labels(url: Url | None, entities: list[str], relations: list[str]) -> dict[str, str]:
    """Return the label of each name that the file lists, or none without a file."""
    if url is None:
        return {}
    file, known = Folder.at(url), {*entities, *relations}
    table = read_table(file.parent, file.name, ("id", "name"), SPARE_COLUMNS)
    names, labels = (table.columns[role].texts() for role in ("id", "name"))
    if not table.has_header and len(known.intersection(labels)) > len(known.intersection(names)):
        names, labels = labels, names
    found: dict[str, str] = {}
    for row, (name, label) in enumerate(zip(names, labels, strict=True)):
        if name in known and found.setdefault(name, label) != label:
            table.refuse(row, f"{name!r} has the label {found[name]!r} already.")
    if not found:
        raise InputError(
            f"{file} labels none of the graph's names. It needs a column `id` with names such as "
            f"{entities[0]!r}, and a column `label`."
        )
    return found
