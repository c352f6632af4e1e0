"""A saved model that answers by name, in this process and on the CPU."""

import json
import time
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from cluster.common.errors import InputError
from cluster.common.shell import say
from cluster.training.ranks import Ranks
from data_service.core.clock import time_label
from data_service.core.facts import TIME
from data_service.readers.vocabulary import Vocabulary
from trainers.diffutkg.forecasting.evidence import supporting_events
from trainers.diffutkg.forecasting.new_events import NewEvents
from trainers.diffutkg.forecasting.questions import EncodedQueries, QueryTable, step_of
from trainers.diffutkg.metrics import ForecastResult
from trainers.diffutkg.scoring.builder import ModelBuilder
from trainers.diffutkg.scoring.calibration import Calibration
from trainers.diffutkg.scoring.predictor import Predictor
from trainers.diffutkg.settings import DiffuTKGSettings
from trainers.diffutkg.training.learner import DiffuTKGLearner
from trainers.runs.saved_model import SavedModel

ENOUGH_STEPS, LONGEST_REACH = 30, 7
# The prior's spreads then stay under 32 MB. glibc maps larger tensors anew for each chunk.
SCORES_AT_ONCE = 2**20


class Forecaster:
    def __init__(self, saved: SavedModel, news: NewEvents) -> None:
        self.saved, self.graph, graph = saved, news.graph, news.graph
        self.timeline = graph.timeline
        self.entities = Vocabulary(graph.entities, "entity")
        self.relations = Vocabulary(graph.relations, "relation")
        self._settings = DiffuTKGSettings.of(saved.manifest.settings)
        self._warning = news.warning
        self.weights = saved.weights()
        self._steps = (np.unique(graph.facts[:, TIME]) - self.timeline.origin) // self.timeline.step
        self.next_step = int(self._steps[-1]) + 1

    def forecast(
        self,
        *,
        relation: str,
        subject: str | None = None,
        object: str | None = None,
        at: Any = None,
        top: int = 10,
        coverage: float | None = None,
        evidence: int = 3,
    ) -> pa.Table:
        """The answers to (subject, relation, ?) or (?, relation, object), best first.

        Columns: `rank`, `entity`, `probability`, `chance_new` and `evidence`. With `coverage`, the
        rows are the prediction set. `about(table)` gives the dates and warnings.
        """
        if (subject is None) == (object is None):
            raise InputError("Give either the subject or the object. The other one is forecast.")
        known = self.entities.id_of(subject if subject is not None else object or "")
        asked = 2 * self.relations.id_of(relation) + (subject is None)
        now = self.next_step if at is None else step_of(at, self.timeline)
        table = self.answer(
            EncodedQueries(*np.array([[known], [asked], [now]])), top, coverage, evidence
        )
        names = [self.entities.names[known], self.relations.names[asked // 2], None]
        about = dict(
            zip(("subject", "relation", "object"), names[:: -1 if asked % 2 else 1], strict=True)
        )
        about |= self._about(now, known) | {"chance_new": table["chance_new"][0].as_py()}
        return table.drop_columns(["query", "time"]).replace_schema_metadata(
            {"about": json.dumps(about)}
        )

    def forecast_many(
        self,
        queries: Any,
        *,
        at: Any = None,
        top: int = 10,
        coverage: float | None = None,
        evidence: int = 0,
    ) -> pa.Table:
        """For a file or a table of `subject`, `relation`, `object` and perhaps `time`.

        The columns of `forecast`, with `query` (the row, from 0) and `time`. Warnings are printed.
        """
        return self.answer(self.read(queries, at), top, coverage, evidence)

    def read(self, queries: Any, at: Any = None) -> EncodedQueries:
        now = self.next_step if at is None else step_of(at, self.timeline)
        asked = QueryTable.of(queries).resolve(self.entities, self.relations, self.timeline, now)
        for warning in dict.fromkeys(
            w for t in (min, max) for w in self._warnings(int(t(asked.steps)))
        ):
            say(f"Warning: {warning}")
        return asked

    def answer(
        self, asked: EncodedQueries, top: int, coverage: float | None, evidence: int
    ) -> pa.Table:
        check_options(top, coverage, evidence)
        if asked.steps.min() <= self._steps[0]:
            raise InputError(f"No event lies before {self._label(int(asked.steps.min()))}.")
        order, parts = np.argsort(asked.steps, kind="stable"), []
        size = max(1, SCORES_AT_ONCE // len(self.entities.names))
        for group in np.split(order, np.flatnonzero(np.diff(asked.steps[order])) + 1):
            for start in range(0, len(group), size):
                parts.append(
                    self._answer(asked, group[start : start + size], top, coverage, evidence)
                )
        table = pa.concat_tables(parts)
        return table.take(np.argsort(table["query"], kind="stable"))

    def __getstate__(self) -> dict[str, Any]:
        """A task builds the index again, which is quicker than sending it."""
        state = vars(self) | {"calibration": self.calibration}
        return {name: value for name, value in state.items() if name != "predictor"}

    @cached_property
    def calibration(self) -> Calibration:
        return calibration_of(self.saved)

    @cached_property
    def predictor(self) -> Predictor:
        graph = self.graph
        builder = ModelBuilder(
            self._settings, graph.entities, len(graph.relations), graph.facts, self.timeline
        )
        return builder.predictor(builder.model(self.weights).eval(), known=0)

    def _answer(
        self,
        asked: EncodedQueries,
        rows: np.ndarray,
        top: int,
        coverage: float | None,
        evidence: int,
    ) -> pa.Table:
        now = int(asked.steps[rows[0]])
        subjects, relations = (
            torch.from_numpy(ids[rows]) for ids in (asked.known, asked.relations)
        )
        prediction = self.predictor(subjects, relations, now)
        chances = self.calibration.probabilities(prediction.scores)
        least = torch.full((len(rows), 1), torch.finfo(chances.dtype).tiny)  # 0 is no candidate.
        if coverage:
            least = least.maximum(
                chances.amax(1, True).clamp(max=self.calibration.threshold(coverage))
            )
            top = int((chances >= least).count_nonzero(1).max())
        chances, entities = chances.topk(min(top, chances.shape[1]))
        query, rank = (chances >= least).nonzero().T
        entities = entities[query, rank]
        columns = {
            "query": rows[query.numpy()],
            "rank": rank.numpy() + 1,
            "entity": self._names[0].take(entities.numpy()),
            "probability": chances[query, rank].double().numpy(),
            "time": pa.repeat(self._label(now), len(query)),
            "chance_new": self.calibration.chance_of_new(prediction.seen_logits)[query]
            .double()
            .numpy(),
        }
        if evidence:
            columns["evidence"] = self._evidence(
                subjects[query], relations[query], entities, now, evidence
            )
        return pa.table(columns)

    def _evidence(
        self, subjects: Tensor, relations: Tensor, candidates: Tensor, now: int, most: int
    ) -> pa.Array:
        found = supporting_events(
            self.predictor.history, subjects, relations, candidates, now, most
        )
        ends = torch.stack([candidates[:, None].expand_as(found.objects), found.objects])
        ends = torch.where(found.relations % 2 == 1, ends.flip(0), ends)[:, found.present]
        steps, position = np.unique(now - found.gaps[found.present].numpy(), return_inverse=True)
        times = pa.array([self._label(step) for step in [now, *steps]])
        entities, kinds = self._names
        fields = {
            "time": times.take(position + 1),
            "subject": entities.take(ends[0].numpy()),
            "relation": kinds.take((found.relations[found.present] // 2).numpy()),
            "object": entities.take(ends[1].numpy()),
        }
        offsets = np.append(0, found.present.sum(1).cumsum(0)).astype(np.int32)
        return pa.ListArray.from_arrays(
            offsets, pa.StructArray.from_arrays([*fields.values()], [*fields])
        )

    @cached_property
    def _names(self) -> tuple[pa.Array, pa.Array]:
        return pa.array(self.entities.names, "str"), pa.array(self.relations.names, "str")

    def _label(self, step: int) -> str | int:
        return time_label(self.timeline.origin + step * self.timeline.step, self.timeline.clock)

    def _about(self, now: int, known: int) -> dict[str, Any]:
        earlier, warnings = self._steps[self._steps < now], self._warnings(now)
        if not self.predictor.history.activity(torch.tensor([known]), now).count:
            warnings.append(f"{self.entities.names[known]} has no earlier event.")
        return {
            "time": self._label(now),
            "last_event": self._label(earlier[-1]) if len(earlier) else None,
            "model_version": self.saved.version,
            "model_age_seconds": round(time.time() - self.saved.published),
            "learned_until": self._label(self._last_learned),
            "synthetic": self.graph.synthetic,
            "warnings": warnings,
        }

    @cached_property
    def _last_learned(self) -> int:
        last = (self.timeline.last_learned - self.timeline.origin) // self.timeline.step
        return int(self._steps[self._steps <= last][-1])

    def _warnings(self, now: int) -> list[str]:
        learned, last = int((self._steps <= self._last_learned).sum()), self.next_step - 1
        steps = min(learned, int((self._steps < now).sum()))
        chosen_until = (self.timeline.test_from - self.timeline.origin) // self.timeline.step
        causes = {
            self._warning: bool(self._warning),
            f"The last step, {self._label(last)}, is incomplete: its files end early.": (
                now > last and not self.timeline.last_step_is_whole
            ),
            f"Too few time steps to trust: {steps} with events to learn from, of the "
            f"{ENOUGH_STEPS} or more that it takes.": steps < ENOUGH_STEPS,
            f"The model was fitted to events of {self._label(now)} or later. "
            "This is no test of it.": now <= self._last_learned or now < chosen_until,
            f"The last event is {now - last:,} steps before {self._label(now)}. The "
            "probabilities were calibrated one step ahead.": now - last > LONGEST_REACH,
        }
        return [warning for warning, holds in causes.items() if holds]


def check_options(top: int, coverage: float | None, evidence: int) -> None:
    if top < 1 or evidence < 0:
        raise InputError("--top must be 1 or more, and --evidence 0 or more.")
    if coverage is not None and not 0 < coverage < 1:
        raise InputError(f"--coverage {coverage:g} must lie between 0 and 1, such as 0.8.")


def calibration_of(saved: SavedModel) -> Calibration:
    if kept := ForecastResult.of(saved.manifest.results[-1]).calibration:
        return Calibration(**kept)
    say("This model has no calibration yet. Fitting one; `export` or `update` would keep it.")
    settings = DiffuTKGSettings.of(saved.manifest.settings)
    learner = DiffuTKGLearner(settings, saved.store, saved.store.facts(), Ranks())
    return learner.calibrate(learner.builder.model(saved.weights()).eval())[1]
