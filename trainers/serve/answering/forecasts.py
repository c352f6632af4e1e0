"""Single forecasts that are answered together, each as if it had been asked alone."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import torch

from cluster.common.errors import InputError
from cluster.storage.errors import StorageError
from trainers.diffutkg.forecasting.forecaster import NO_CANDIDATE, OF_MANY, Forecaster
from trainers.diffutkg.forecasting.questions import EncodedQueries, EncodedQuery
from trainers.serve.answering.version import require_few_rows
from trainers.serve.questions import Forecast, ForecastBatch
from trainers.serve.replies import Result


class _Options(NamedTuple):
    """What the queries of one pass through the model have in common."""

    step: int
    top: int
    coverage: float | None
    evidence: int
    no_self: bool


def forecast_each(model: Forecaster, questions: Sequence[Forecast]) -> list[Result | InputError]:
    """A bad question gets its error, and the others their answers."""
    outcomes: dict[int, Result | InputError] = {}
    alike: dict[_Options, dict[int, EncodedQuery]] = defaultdict(dict)
    for number, one in enumerate(questions):
        try:
            require_few_rows(most_rows(model, one))
            query = model.encode_one(
                relation=one.relation, subject=one.subject, object=one.object, at=one.at
            )
        except InputError as error:
            outcomes[number] = error
        else:
            options = _Options(query.step, one.top, one.coverage, one.evidence, one.no_self)
            alike[options][number] = query
    for options, queries in alike.items():
        outcomes.update(zip(queries, _one_pass(model, [*queries.values()], options), strict=True))
    return [outcomes[number] for number in range(len(questions))]


def most_rows(model: Forecaster, question: Forecast | ForecastBatch) -> int:
    """The most answers and events of evidence that one query can get."""
    answers, entities = question.top, len(model.entities.names)
    if question.coverage is not None and 0 < question.coverage < 1:
        # Each member of the set has at least this probability, and they add up to 1 at most.
        least = model.calibration.threshold(question.coverage)
        answers = int(1 / max(least, 1 / entities))
    return min(answers, entities) * (1 + question.evidence)


@torch.inference_mode()
def _one_pass(
    model: Forecaster, queries: list[EncodedQuery], options: _Options
) -> Sequence[Result | InputError]:
    _, top, coverage, evidence, no_self = options
    try:
        table = model.answer(EncodedQueries.of(queries), top, coverage, evidence, no_self)
    except StorageError:
        raise
    except InputError as error:
        return [error] * len(queries)
    answers: list[list[Result]] = [[] for _ in queries]
    rows = table.drop_columns(OF_MANY).to_pylist()
    for query, row in zip(table["query"].to_pylist(), rows, strict=True):
        answers[query].append(row)
    return [
        {"answers": own, "about": about | {"chance_new": own[0]["chance_new"]}}
        if own
        else InputError(NO_CANDIDATE)
        for own, about in zip(answers, model.about_each(queries), strict=True)
    ]
