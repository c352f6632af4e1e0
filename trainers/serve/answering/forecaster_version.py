"""One version of a forecaster's run, with the version of its store that it was loaded with."""

from collections.abc import Sequence
from functools import cached_property, lru_cache, partial
from typing import Self

import pyarrow as pa

from cluster.common.errors import InputError
from cluster.storage.versions import outlasts_clean
from data_service.lookup.loaded import LoadedData
from data_service.readers.queries import EMPTY_CELLS
from trainers import diffutkg
from trainers.diffutkg.forecasting.forecaster import FEW_SUBJECTS, Forecaster
from trainers.diffutkg.forecasting.questions import EncodedQueries, EncodedQuery
from trainers.serve import questions as kinds
from trainers.serve.answering.forecasts import forecast_each, most_rows
from trainers.serve.answering.status import ForecasterStatus
from trainers.serve.answering.trend import trend
from trainers.serve.answering.version import Version, require_few_rows
from trainers.serve.answering.watch import watch_list
from trainers.serve.questions import MOST_RANKED, MOST_TIMES, EventQuery, Forecast, Question
from trainers.serve.replies import OtherLearnerError, Result
from trainers.serve.source import Source

WATCH_LISTS_KEPT = 16


class ForecasterVersion(Version):
    def __init__(self, model: Forecaster) -> None:
        self._model = model
        self._status = ForecasterStatus(model)
        # Everyone's page opens with one, and it takes the past of two steps.
        self._watch_list = lru_cache(WATCH_LISTS_KEPT)(partial(watch_list, model))

    @classmethod
    @outlasts_clean
    def newest(cls, source: Source) -> Self:
        model = diffutkg.load(source.run.url, data=source.data)
        # With more than a few subjects, the model indexes the past of all.
        subjects = range(min(FEW_SUBJECTS + 1, len(model.entities.names)))
        queries = [EncodedQuery(subject, 0, model.next_step) for subject in subjects]
        model.answer(EncodedQueries.of(queries), top=1, coverage=None, evidence=1)
        return cls(model)

    def is_outdated(self) -> bool:
        return self._model.is_outdated()

    def status(self) -> Result:
        return self._status.now()

    def answer_all(self, questions: Sequence[Question]) -> Sequence[Result | InputError]:
        forecasts = [question for question in questions if isinstance(question, Forecast)]
        if not forecasts:
            return super().answer_all(questions)
        return [
            outcome if isinstance(outcome, InputError) else self._with_versions(outcome)
            for outcome in forecast_each(self._model, forecasts)
        ]

    def answer(self, question: Question) -> Result:
        model, arguments = self._model, question.model_dump()
        match question:
            case kinds.Names():
                result = self._data.names(**arguments)
            case kinds.History():
                result = self._data.history(**arguments)
            case kinds.Outlook():
                result = _result(model.outlook(**arguments))
            case kinds.Watch():
                result = self._watch_list(question)
            case kinds.Trend():
                result = trend(model, question)
            case kinds.ForecastBatch():
                _require_few_times(question.queries)
                require_few_rows(len(question.queries) * most_rows(model, question))
                result = _result(model.forecast_many(**arguments))
            case kinds.OutlookBatch():
                _require_few_times(question.queries)
                _require_few_ranked(question.queries)
                result = _result(model.outlook_many(**arguments))
            case _:
                raise OtherLearnerError("This is a forecaster's run. Ask for forecast or outlook.")
        return self._with_versions(result)

    @cached_property
    def _data(self) -> LoadedData:
        return LoadedData(self._model.source or self._model.saved.store)

    def _with_versions(self, result: Result) -> Result:
        return result | {"about": result["about"] | self._status.versions()}


def _result(answers: pa.Table) -> Result:
    return {"answers": answers.to_pylist(), "about": diffutkg.about(answers)}


def _require_few_times(queries: list[EventQuery]) -> None:
    if (count := len({query.time for query in queries})) > MOST_TIMES:
        raise InputError(f"The queries have {count} times, and {MOST_TIMES} are the most.")


def _require_few_ranked(queries: list[EventQuery]) -> None:
    def is_open(end: str | None) -> bool:
        return (end or "").strip() in EMPTY_CELLS

    count = sum(is_open(query.subject) or is_open(query.object) for query in queries)
    if count > MOST_RANKED:
        raise InputError(f"{count} queries leave an end open, and {MOST_RANKED} are the most.")
