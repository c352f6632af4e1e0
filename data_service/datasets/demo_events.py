"""Synthetic data about an invented world, small enough to learn in a minute."""

import random
from collections import defaultdict

import numpy as np

from data_service.core.graph import Graph, event_graph

COUNTRIES = (
    "Aldoria", "Brevia", "Caldera", "Dunmark", "Estrel", "Fenwick",
    "Galdor", "Halvia", "Istrana", "Jorvale", "Kestria", "Lumora",
)  # fmt: skip
ROLES = ("Government", "President", "Police", "Army", "Rebels", "Protesters", "Court", "Press")

# What starts a story: (role, action, role, whether the other party is abroad).
OPENINGS = (
    ("President", "Make a visit", "President", True),
    ("Government", "Accuse", "Government", True),
    ("Government", "Provide aid", "Government", True),
    ("Protesters", "Protest against", "Government", False),
    ("Rebels", "Attack", "Army", False),
    ("Press", "Criticize", "President", False),
)
# How the target's side answers a day or two later: (a role, or None for the target itself; action).
REPLIES = {
    "Make a visit": (None, "Praise"),
    "Praise": (None, "Sign an agreement with"),
    "Accuse": (None, "Reject"),
    "Reject": ("Army", "Threaten"),
    "Provide aid": ("President", "Praise"),
    "Protest against": ("Police", "Arrest"),
    "Arrest": ("Court", "Investigate"),
    "Attack": (None, "Fight"),
}
DAYS = 100
STORIES_A_DAY = 24
VALID_FROM = 80
TEST_FROM = 90

Actor = tuple[str, str]  # role, country


def demo_events() -> Graph:
    """Generate stories that unfold over days, between countries whose partners slowly change."""
    chance = random.Random(0)
    partner = {country: _other_than(country, chance) for country in COUNTRIES}
    due: dict[int, list[tuple[Actor, str, Actor]]] = defaultdict(list)
    for day in range(DAYS):
        shifting = chance.choice(COUNTRIES)
        partner[shifting] = _other_than(shifting, chance)
        for _ in range(STORIES_A_DAY):
            role, action, target_role, abroad = chance.choice(OPENINGS)
            home = chance.choice(COUNTRIES)
            away = partner[home] if chance.random() < 0.7 else _other_than(home, chance)
            due[day].append(((role, home), action, (target_role, away if abroad else home)))
        for actor, action, target in due[day]:
            if action in REPLIES and chance.random() < 0.7:
                replying_role, reply = REPLIES[action]
                target_role, target_country = target
                replier = (replying_role or target_role, target_country)
                due[day + chance.choice((1, 1, 2))].append((replier, reply, actor))

    actors = [(role, country) for country in COUNTRIES for role in ROLES]
    actions = sorted({action for day in range(DAYS) for _, action, _ in due[day]})
    events = [
        (actors.index(actor), actions.index(action), actors.index(target), day)
        for day in range(DAYS)
        for actor, action, target in due[day]
    ]
    names = [f"{role} ({country})" for role, country in actors]
    return event_graph(np.array(events), names, actions, VALID_FROM, TEST_FROM, synthetic=True)


def _other_than(country: str, chance: random.Random) -> str:
    return chance.choice([other for other in COUNTRIES if other != country])
