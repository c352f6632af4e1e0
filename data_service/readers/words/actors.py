"""The other names of countries, and of the few organisations that go by their initials."""

import re
from functools import cache

from data_service.readers.feeds.codebooks import countries
from data_service.readers.words.forms import plain

# These are not in the table of countries, which decides the names that an ingest stores.
SHORT_NAMES = {
    "United States": ("USA", "US", "America"),
    "United Kingdom": ("UK", "Britain"),
    "United Arab Emirates": ("UAE",),
    "DR Congo": ("DRC",),
    "North Korea": ("DPRK",),
    "South Korea": ("ROK",),
    "China": ("PRC",),
    "Saudi Arabia": ("KSA",),
    "Netherlands": ("Holland",),
    "Bosnia and Herzegovina": ("Bosnia",),
    "Gaza Strip": ("Gaza",),
    "Vatican City": ("Vatican",),
    "United Nations": ("UN",),
    "UN Security Council": ("UNSC", "United Nations Security Council"),
    "European Union": ("EU",),
    "North Atlantic Treaty Organization": ("NATO", "North Atlantic Treaty Organisation"),
    "Association of Southeast Asian Nations": ("ASEAN",),
    "International Atomic Energy Agency": ("IAEA",),
    "International Monetary Fund": ("IMF",),
    "World Health Organization": ("WHO", "World Health Organisation"),
    "World Trade Organization": ("WTO", "World Trade Organisation"),
}
MOST_WORDS = 12


def other_names(text: str) -> list[str]:
    """Return all the names of the actor that `text` names, the usual one first, or none."""
    by_code, by_name = _tables()
    # A code counts only in capitals, because Ben and Sam are no countries.
    return by_code.get(text.strip()) or by_name.get(plain(text), [])


def roles_in_countries(text: str) -> list[tuple[str, list[str]]]:
    """Read `US police` or `Police (USA)` as a role, and the `other_names` of its country."""
    parts = re.findall(r"[^\s_(),]+", text)
    readings = []
    for cut in range(1, len(parts) if len(parts) <= MOST_WORDS else 0):
        start, end = " ".join(parts[:cut]), " ".join(parts[cut:])
        readings += [(start, other_names(end)), (end, other_names(start))]
    return [(role, names) for role, names in readings if names]


@cache
def _tables() -> tuple[dict[str, list[str]], dict[str, list[str]]]:
    """Return the lists of names by a code, and by the `plain` form of any other name."""
    groups = {name: [name, *others] for name, others in countries().items()}
    by_code, by_name = {}, {}
    for names in groups.values():
        for name in names:
            if name.isupper():
                by_code[name] = names
            else:
                by_name[plain(name)] = names
    for usual, short_names in SHORT_NAMES.items():
        names = groups.get(usual, [usual])
        names.extend(short_names)
        by_name |= {plain(name): names for name in (usual, *short_names)}
    return by_code, by_name
