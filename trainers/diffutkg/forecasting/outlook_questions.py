"""Questions about a window of time, as people write them and as the outlook takes them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cluster.common.errors import InputError
from data_service.core.clock import DAY, Clock
from data_service.core.layouts import Timeline
from data_service.readers.feeds.codebooks import relation_name
from data_service.readers.queries import EMPTY, UNKNOWN, QueryRows
from data_service.readers.vocabulary import Vocabulary
from data_service.readers.words.cameo import codes_meant

LONGEST_WINDOW = 3000  # In steps, which is a month of quarter-hours.
MOST_QUERIES = 100_000
MONTH = 30 * DAY
JOINER = " + "  # Between relations that count together.


class Relations(NamedTuple):
    """Relations that count together. Without ids, that is any."""

    ids: tuple[int, ...] = ()
    label: str | None = None

    @classmethod
    def named(cls, names: str | Sequence[str] | None, vocabulary: Vocabulary) -> "Relations":
        """Each text may join several names with JOINER, as a label does."""
        single_names = []
        for text in [names] if isinstance(names, str) else names or ():
            single_names += [text] if text in vocabulary.names else text.split(JOINER)
        ids: set[int] = set()
        labels = []
        for name in single_names:
            ids.update(found := vocabulary.ids_of(name))
            is_root = len(found) > 1
            labels.append(
                relation_name(codes_meant(name)[0], "root")
                if is_root
                else vocabulary.names[found[0]]
            )
        return cls(tuple(sorted(ids)), JOINER.join(map(str, dict.fromkeys(labels))) or None)


@dataclass(frozen=True)
class Question:
    """An end that is EMPTY is ranked."""

    subject: int
    relations: Relations
    object: int
    origin: int


def parse_window(within: Any, timeline: Timeline, default: int) -> int:
    """Return the steps of `7`, `week`, `month`, `2 weeks` and the like."""
    text = str(default if within is None else within).strip()
    if text.isdecimal():
        steps = int(text[:12])
    else:
        try:
            span = Clock.of(text)
        except InputError:
            raise InputError(f"--within {text}: give a number of steps, week or month.") from None
        if not timeline.clock:
            raise InputError(f"This data has no dates, so --within {text} must count time steps.")
        step = Clock.of(timeline.clock)
        steps = round((span.seconds + span.months * MONTH) / (step.seconds + step.months * MONTH))
    if not 1 <= steps <= LONGEST_WINDOW:
        unit = f" of one {timeline.clock}" if (timeline.clock or "").isalpha() else ""
        raise InputError(f"--within {text} must be from 1 to {LONGEST_WINDOW:,} time steps{unit}.")
    return steps


def questions_in(
    table: QueryRows,
    entities: Vocabulary,
    relations: Vocabulary,
    origins: np.ndarray,
    skip_unknown: bool,
) -> dict[int, Question]:
    """By the number of each query, but for those that are skipped."""
    if len(origins) > MOST_QUERIES:
        raise InputError(f"There are {len(origins):,} queries, and {MOST_QUERIES:,} are the most.")
    sets: list[Relations] = []

    def number_of(text: str) -> int:
        sets.append(Relations.named(text, relations))
        return len(sets) - 1

    subjects = table.ids("subject", entities.id_of, skip_unknown)
    objects = table.ids("object", entities.id_of, skip_unknown)
    rows = np.column_stack(
        [subjects, table.ids("relation", number_of, skip_unknown), objects, origins]
    )
    return {
        number: Question(subject, Relations() if chosen == EMPTY else sets[chosen], target, origin)
        for number, (subject, chosen, target, origin) in enumerate(rows.tolist())
        if UNKNOWN not in (subject, chosen, target)
    }
