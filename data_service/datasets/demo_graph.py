"""A synthetic knowledge graph of an invented world, which gains people, firms and relations."""

import random
from itertools import cycle, product

from data_service.core.graph import Graph
from data_service.core.growth import ANY, Snapshot, SnapshotBuilder, Triple
from data_service.datasets.demo_events import COUNTRIES

SNAPSHOTS = 4
PEOPLE_A_SNAPSHOT = 400
TOWNS = 48
TRADES = ("Mills", "Shipping", "Bank", "Glassworks")
SYLLABLES = ("al", "be", "cor", "da", "el", "fi", "gan", "ho", "is", "ju", "ka", "lo", "mi", "nor")


def demo_snapshots() -> Graph:
    """Generate people whose facts follow from their town, so that held-out ones can be inferred."""
    chance = random.Random(0)
    words = ["".join(parts).title() for parts in product(SYLLABLES, repeat=2)]
    towns = [(f"{word}ton", country) for word, country in zip(words[:TOWNS], cycle(COUNTRIES))]
    full_names = [f"{first} {last}" for first, last in product(words, repeat=2)]
    newcomers = iter(chance.sample(full_names, 2000))
    residents: dict[str, list[str]] = {town: [] for town, _ in towns}
    growth = SnapshotBuilder()
    for number in range(SNAPSHOTS):
        facts: list[Triple] = []
        if number == 0:
            facts += [(town, "lies in", country) for town, country in towns]
        for _ in range(PEOPLE_A_SNAPSHOT):
            person = next(newcomers)
            town, country = chance.choice(towns)
            birthplace = town if chance.random() < 0.8 else chance.choice(towns)[0]
            facts += [
                (person, "lives in", town),
                (person, "was born in", birthplace),
                (person, "is a citizen of", country),
                (person, "speaks", f"{country} dialect"),
                (person, "works for", f"{town} {chance.choice(TRADES[: number + 1])}"),
            ]
            if number >= 1:
                facts.append((person, "supports", f"{town} United"))
            if number >= 2:
                facts.append((person, "studied at", f"University of {country}"))
            friends = chance.sample(residents[town], min(3, len(residents[town])))
            facts += [(person, "knows", friend) for friend in friends]
            residents[town].append(person)

        removed = []
        if number == SNAPSHOTS - 1:  # A firm closes.
            first_town, _ = towns[0]
            removed.append((ANY, "works for", f"{first_town} {TRADES[0]}"))
        chance.shuffle(facts)
        tenth = len(facts) // 10
        valid, test, train = facts[:tenth], facts[tenth : 2 * tenth], facts[2 * tenth :]
        growth.add(Snapshot(train, valid, test, removed))
    return growth.graph(synthetic=True)
