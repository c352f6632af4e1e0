"""A synthetic knowledge graph of an invented world, which gains people, firms and relations."""

import random
from itertools import product

from data_service.core.graph import Graph
from data_service.core.growth import ANY, Snapshot, SnapshotBuilder, Triple
from data_service.datasets.demo_events import COUNTRIES

SNAPSHOTS, PEOPLE_A_SNAPSHOT = 4, 400
TRADES = ("Mills", "Shipping", "Bank", "Glassworks")
SYLLABLES = ("al", "be", "cor", "da", "el", "fi", "gan", "ho", "is", "ju", "ka", "lo", "mi", "nor")


def demo_snapshots() -> Graph:
    """People's facts follow from their home town, so that held-out ones can be inferred."""
    chance = random.Random(0)
    words = ["".join(parts).title() for parts in product(SYLLABLES, repeat=2)]
    towns = [(f"{word}ton", COUNTRIES[at % len(COUNTRIES)]) for at, word in enumerate(words[:48])]
    newcomers = iter(chance.sample([f"{a} {b}" for a, b in product(words, repeat=2)], 2000))
    residents: dict[str, list[str]] = {town: [] for town, _ in towns}
    growth = SnapshotBuilder()
    for number in range(SNAPSHOTS):
        facts: list[Triple] = [(town, "lies in", land) for town, land in towns if not number]
        for _ in range(PEOPLE_A_SNAPSHOT):
            person, (town, country) = next(newcomers), chance.choice(towns)
            facts += [
                (person, "lives in", town),
                (person, "was born in", town if chance.random() < 0.8 else chance.choice(towns)[0]),
                (person, "is a citizen of", country),
                (person, "speaks", f"{country} dialect"),
                (person, "works for", f"{town} {chance.choice(TRADES[: number + 1])}"),
                *[(person, "supports", f"{town} United")] * (number >= 1),
                *[(person, "studied at", f"University of {country}")] * (number >= 2),
            ]
            friends = chance.sample(residents[town], min(3, len(residents[town])))
            facts += [(person, "knows", friend) for friend in friends]
            residents[town].append(person)
        chance.shuffle(facts)
        tenth = len(facts) // 10
        closed = [(ANY, "works for", f"{towns[0][0]} {TRADES[0]}")] * (number == SNAPSHOTS - 1)
        growth.add(Snapshot(facts[2 * tenth :], facts[:tenth], facts[tenth : 2 * tenth], closed))
    return growth.graph(synthetic=True)
