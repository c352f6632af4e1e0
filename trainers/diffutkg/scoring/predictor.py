"""A model with its history, whose weights stay as they are: what every use but training needs."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from trainers.diffutkg.features.context import QueryContextBuilder
from trainers.diffutkg.metrics import NewAnswers, Uncertainty
from trainers.diffutkg.model.network import DiffuTKG, Prediction
from trainers.diffutkg.scoring.calibration import OBSERVED_COLUMNS, Calibration
from trainers.diffutkg.scoring.evaluation import RANK_COLUMNS, Queries
from trainers.diffutkg.scoring.reliability import ASSESSED_COLUMNS, assess, auroc, reliability


@dataclass(frozen=True)
class QueryResults:
    """How a predictor did on some queries. Each field has a row for each query."""

    ranks: Tensor
    """[queries, RANK_COLUMNS]"""
    seen_logits: np.ndarray
    """The confidence head's logit that the answer has completed this (s, r) before."""
    is_seen: np.ndarray
    """Whether it has."""
    past_answers: np.ndarray
    """log(1 + the number of earlier events with this (s, r))."""
    observed: np.ndarray
    """What `Calibration.observe` returned, or zeros where that was not asked for."""
    assessed: np.ndarray
    """What `assess` returned, or zeros if no calibration was given."""

    @staticmethod
    def joined(parts: list["QueryResults"]) -> "QueryResults":
        names = [name for name in vars(parts[0]) if name != "ranks"]
        arrays = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
        return QueryResults(ranks=torch.cat([part.ranks for part in parts]), **arrays)

    def select(self, rows: np.ndarray | slice) -> "QueryResults":
        return QueryResults(**{name: values[rows] for name, values in vars(self).items()})

    def refresh(self, calibration: Calibration) -> Calibration:
        """Return the calibration with these queries added to it."""
        return calibration.learn(self.observed, self.seen_logits, self.is_seen)

    def uncertainty(self, calibration: Calibration) -> Uncertainty:
        """Summarize how well the calibration, which these results were assessed under, did."""
        chance_new = calibration.chance_of_new(torch.from_numpy(self.seen_logits))
        is_new = ~self.is_seen
        new_answers = NewAnswers(
            share=float(is_new.mean()),
            mean_chance=float(chance_new.mean()),
            auroc=auroc(chance_new.numpy(), is_new),
            auroc_of_count=auroc(-self.past_answers, is_new),
        )
        return Uncertainty(
            **dict(reliability(self.assessed)),
            temperature=1 / calibration.inverse_temperature,
            new_answers=new_answers,
        )


class Predictor:
    """Scores queries with fixed weights, so the entity table is computed only once.

    If `always_candidates` is given, only so many first entities are candidates at any time. The
    others become candidates with their first event.
    """

    def __init__(
        self, model: DiffuTKG, context: QueryContextBuilder, always_candidates: int | None = None
    ) -> None:
        self.model = model
        self.history = context.history
        self._context = context
        self._always_candidates = always_candidates
        with torch.no_grad():
            self.table = model.entity_table()

    @torch.no_grad()
    def __call__(self, subjects: Tensor, relations: Tensor, now: int) -> Prediction:
        prediction = self.model.predict(self._context(subjects, relations, now), self.table, now)
        start = self._always_candidates
        if start is not None and start < self.history.entity_count:
            has_appeared = self._context.has_appeared(now)[start:]
            yet_to_appear = start + (~has_appeared).nonzero()[:, 0]
            prediction.scores.index_fill_(1, yet_to_appear, -torch.inf)
        return prediction

    def scores(self, subjects: Tensor, relations: Tensor, now: int) -> Tensor:
        return self(subjects, relations, now).scores

    def evaluate(
        self, queries: Queries, observe_last: int = 0, calibration: Calibration | None = None
    ) -> QueryResults:
        """Rank the queries and, in the same pass, gather what calibration needs.

        At least the last `observe_last` queries are observed, for a calibration to learn from.
        All are assessed under `calibration`, if one is given.
        """
        first_observed = len(queries) - observe_last

        def measure_rows(
            rows: Tensor, scores: Tensor, seen_logits: Tensor, past_answers: Tensor
        ) -> Tensor:
            answers = queries.answers[rows]
            if int(rows.max()) >= first_observed:
                observed = Calibration.observe(scores, answers)
            else:
                observed = scores.new_zeros(len(rows), OBSERVED_COLUMNS)
            if calibration:
                assessed = assess(calibration, scores, answers)
            else:
                assessed = scores.new_zeros(len(rows), ASSESSED_COLUMNS)
            occurrences = self.history.occurrences(
                queries.subjects[rows], queries.relations[rows], answers, queries.times[rows]
            )
            is_seen = occurrences.count > 0
            ranks = queries.rank_of(rows, scores)
            parts = [ranks, seen_logits, is_seen, past_answers, observed, assessed]
            return torch.column_stack([part.double() for part in parts])

        # The workers exchange one matrix, with the fields of `QueryResults` side by side.
        widths = [len(RANK_COLUMNS), 1, 1, 1, OBSERVED_COLUMNS, ASSESSED_COLUMNS]
        ranks, *others = queries.measure(self, measure_rows, sum(widths)).split(widths, dim=1)
        seen_logits, is_seen, past_answers, observed, assessed = (
            part.cpu().numpy() for part in others
        )
        return QueryResults(
            ranks=ranks,
            seen_logits=seen_logits[:, 0],
            is_seen=is_seen[:, 0] > 0,
            past_answers=past_answers[:, 0],
            observed=observed,
            assessed=assessed,
        )
