"""From an outlook's question in names to its rows, with their dates and warnings."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa

from cluster.common.errors import InputError
from data_service.readers.queries import EMPTY
from data_service.readers.vocabulary import Vocabulary
from trainers.diffutkg.forecasting.answer_files import warnings_column, with_about
from trainers.diffutkg.forecasting.caveats import About
from trainers.diffutkg.forecasting.outlook import Outlook, hides_self
from trainers.diffutkg.forecasting.outlook_questions import (
    Question,
    Relations,
    parse_window,
    questions_in,
)
from trainers.diffutkg.forecasting.questions import read_queries, steps_in

MOST_OUTLOOK_ROWS, MOST_OUTLOOK_EVIDENCE = 10_000, 64


@dataclass(frozen=True)
class OutlookAnswers:
    """The work of `Forecaster.outlook` and `outlook_many`, which explain the arguments."""

    outlook: Outlook
    entities: Vocabulary
    relations: Vocabulary
    about: About

    def one(
        self,
        subject: str | None,
        object: str | None,
        relation: str | Sequence[str] | None,
        within: int | str | None,
        at: Any,
        top: int,
        rising: bool,
        evidence: int,
        no_self: bool | None,
    ) -> pa.Table:
        window = self._window(within, top, evidence)
        ends = [EMPTY if name is None else self.entities.id_of(name) for name in (subject, object)]
        relations, now = Relations.named(relation, self.relations), self.about.target_step(at)
        self.about.require_past(now)
        question = Question(ends[0], relations, ends[1], now)
        rows = self.outlook.ranked(
            question, window, top, rising, hides_self(question, no_self), evidence
        )
        names = [None if end == EMPTY else self.entities.names[end] for end in ends]
        about = {
            "subject": names[0],
            "relation": relations.label,
            "object": names[1],
            "relations": [self.relations.names[one] for one in relations.ids],
            "from": self.about.label(now),
            "until": self.about.label(now + window - 1),
            "steps": window,
            "rising": rising,
            "last_event": self.about.label(self.about.steps.last_before(now)),
            **self.about.model(self.about.timeline.step_of(self.outlook.record.learned_until)),
            "warnings": self._warnings(now, window) + self._unseen_ends(question),
        }
        return with_about(rows, about)

    def many(
        self,
        queries: Any,
        within: int | str | None,
        at: Any,
        evidence: int,
        no_self: bool | None,
        skip_unknown: bool,
    ) -> pa.Table:
        window = self._window(within, 1, evidence)
        table = read_queries(queries, needed=("subject", "object", "relation"))
        steps = steps_in(
            table, self.about.timeline, self.about.next_step, self.about.target_step(at)
        )
        questions = questions_in(table, self.entities, self.relations, steps, skip_unknown)
        self.about.require_past(int(steps.min()))
        warnings_at = cache(partial(self._warnings, window=window))
        about = self.about.many(table, steps[list(questions)], warnings_at)

        by_origin: dict[int, dict[int, Question]] = {}
        for number, question in questions.items():
            by_origin.setdefault(question.origin, {})[number] = question
        tables = []
        for now, some in sorted(by_origin.items()):  # Only one origin's past is kept at a time.
            texts = [" ".join(warnings_at(now) + self._unseen_ends(one)) for one in some.values()]
            rows = self.outlook.first_rows(some, now, window, no_self, evidence)
            tables.append(
                rows.append_column("warnings", warnings_column(texts, np.arange(len(rows))))
            )
        return with_about(pa.concat_tables(tables).sort_by("query"), about | {"steps": window})

    def _window(self, within: Any, top: int, evidence: int) -> int:
        """Check the options, and return the steps of the window."""
        if not (1 <= top <= MOST_OUTLOOK_ROWS and 0 <= evidence <= MOST_OUTLOOK_EVIDENCE):
            raise InputError(
                f"--top must be from 1 to {MOST_OUTLOOK_ROWS:,}, and --evidence from 0 to "
                f"{MOST_OUTLOOK_EVIDENCE}."
            )
        return parse_window(within, self.about.timeline, self.outlook.record.window)

    def _warnings(self, now: int, window: int) -> list[str]:
        return self.about.data_warnings(now) + self.outlook.warnings(now, window)

    def _unseen_ends(self, question: Question) -> list[str]:
        ends = dict.fromkeys(end for end in (question.subject, question.object) if end != EMPTY)
        return [
            self.about.no_event(e)
            for e in ends
            if not self.outlook.has_appeared(e, question.origin)
        ]
