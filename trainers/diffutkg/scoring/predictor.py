"""A model with its history, whose weights stay as they are: what every use but training needs."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from trainers.diffutkg.features.context import ContextBuilder
from trainers.diffutkg.metrics import NewAnswers, Uncertainty
from trainers.diffutkg.model.network import DiffuTKG, Prediction
from trainers.diffutkg.scoring.calibration import COVERAGES, NODES, Calibration, auroc, reliability
from trainers.diffutkg.scoring.evaluation import Queries


@dataclass(frozen=True)
class QueryResults:
    """How a predictor did on some queries, with a row for each."""

    ranks: Tensor
    seen_logits: np.ndarray
    is_seen: np.ndarray
    past_answers: np.ndarray
    observed: np.ndarray
    assessed: np.ndarray

    def of(self, rows: np.ndarray | slice) -> "QueryResults":
        return QueryResults(*(column[rows] for column in vars(self).values()))

    def refresh(self, calibration: Calibration) -> Calibration:
        return calibration.learn(self.observed, self.seen_logits, self.is_seen)

    def uncertainty(self, calibration: Calibration) -> Uncertainty:
        chance = calibration.chance_of_new(torch.from_numpy(self.seen_logits))
        is_new = ~self.is_seen
        new_answers = NewAnswers(
            share=float(is_new.mean()),
            mean_chance=float(chance.mean()),
            auroc=auroc(chance.numpy(), is_new),
            auroc_of_count=auroc(-self.past_answers, is_new),
        )
        return Uncertainty(
            **dict(reliability(self.assessed)),
            temperature=1 / calibration.sharpness,
            new_answers=new_answers,
        )


class Predictor:
    def __init__(self, model: DiffuTKG, context: ContextBuilder, known: int | None = None) -> None:
        """Entities from id `known` on are candidates only after their first event."""
        self.model, self._context, self.history = model, context, context.history
        self._known = self.history.entity_count if known is None else known
        with torch.no_grad():
            self.table = model.entity_table()

    @torch.no_grad()
    def __call__(self, subjects: Tensor, relations: Tensor, now: int) -> Prediction:
        prediction = self.model.predict(self._context(subjects, relations, now), self.table, now)
        if self._known < self.history.entity_count:
            unheard_of = (~self._context.has_appeared(now)[self._known :]).nonzero()[:, 0]
            prediction.scores.index_fill_(1, self._known + unheard_of, -torch.inf)
        return prediction

    def scores(self, subjects: Tensor, relations: Tensor, now: int) -> Tensor:
        return self(subjects, relations, now).scores

    def evaluate(
        self, queries: Queries, observe_last: int = 0, calibration: Calibration | None = None
    ) -> QueryResults:
        """In one pass: the ranks, what a calibration learns from, and how `calibration` does."""
        widths = [2, 1, 1, 1, 1 + len(NODES), 2 + 2 * len(COVERAGES)]

        def judge(rows: Tensor, scores: Tensor, seen_logits: Tensor, past: Tensor) -> Tensor:
            answers, blank = queries.answers[rows], scores.new_zeros
            facts = queries.subjects[rows], queries.relations[rows], answers
            is_wanted = int(rows.max()) >= len(queries.answers) - observe_last
            columns = [
                queries.rank_of(rows, scores),
                seen_logits,
                self.history.occurrences(*facts, queries.times[rows]).count > 0,
                past,
                Calibration.observe(scores, answers) if is_wanted else blank(len(rows), widths[4]),
                calibration.assess(scores, answers) if calibration else blank(len(rows), widths[5]),
            ]
            return torch.column_stack([column.double() for column in columns])

        ranks, *others = queries.measure(self, judge, sum(widths)).split(widths, dim=1)
        logits, is_seen, past, observed, assessed = (part.cpu().numpy() for part in others)
        return QueryResults(ranks, logits[:, 0], is_seen[:, 0] > 0, past[:, 0], observed, assessed)
