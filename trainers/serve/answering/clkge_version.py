"""One version of a CLKGE run."""

import time
from typing import Self

from cluster.storage.versions import outlasts_clean
from data_service.lookup.loaded import LoadedData
from trainers import clkge
from trainers.clkge.answering.embeddings import Embeddings
from trainers.clkge.metrics import ContinualMetrics
from trainers.serve.answering.version import Version, require_few_rows
from trainers.serve.questions import Names, Neighbours, Predict, PredictBatch, Question
from trainers.serve.replies import OtherLearnerError, Result
from trainers.serve.source import Source


class CLKGEVersion(Version):
    def __init__(self, model: Embeddings, data: LoadedData) -> None:
        self._model, self._data = model, data
        self._metrics = ContinualMetrics.of(model.saved.metrics)

    @classmethod
    @outlasts_clean
    def newest(cls, source: Source) -> Self:
        model = clkge.load(source.run.url, labels=source.labels)
        return cls(model, LoadedData(model.saved.store, source.labels))

    def is_outdated(self) -> bool:
        return self._model.is_outdated()

    def status(self) -> Result:
        saved, metrics = self._model.saved, self._metrics
        rows = [
            {
                "snapshot": number,
                "entities": snapshot.entities,
                "relations": snapshot.relations,
                "mrr_when_learned": metrics.matrix[number][number],
                "mrr": metrics.matrix[-1][number],
            }
            for number, snapshot in enumerate(metrics.snapshots)
        ]
        about = {
            "model_version": saved.version,
            "model_age_seconds": round(time.time() - saved.published),
            "synthetic": self._model.synthetic,
            "test": metrics.test.overall().as_json(),
            "warnings": [],
        }
        return {"answers": rows, "about": about}

    def answer(self, question: Question) -> Result:
        model, arguments = self._model, question.model_dump()
        match question:
            case Names():
                found = self._data.names(**arguments)
                return found | {"about": found["about"] | {"model_version": model.version}}
            case Predict():
                return model.predict(**arguments).as_json()
            case Neighbours():
                return model.neighbours(**arguments).as_json()
            case PredictBatch():
                require_few_rows(len(question.queries) * question.top)
                table = model.predict_many(**arguments)
                return {"answers": table.to_pylist(), "about": clkge.about(table)}
        raise OtherLearnerError("This is a CLKGE run. Ask it for predict, neighbours or names.")
