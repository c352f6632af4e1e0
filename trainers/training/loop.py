"""The one training loop: stage after stage, then publishing. All ranks run it; rank 0 writes."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import nn

from cluster.common.errors import DivergedError
from cluster.common.memory import peak_bytes, release_freed_memory
from cluster.training.engine import uses_bf16
from cluster.training.ranks import Tensors
from data_service.batching.batches import Batch
from trainers.ops.randomness import key_of
from trainers.runs.checkpoints import Checkpoint, load_checkpoint, save_checkpoint
from trainers.runs.records import (
    ClusterRecord,
    CompanionRecord,
    EpochRecord,
    RunMetrics,
    RunSeconds,
    RunSummary,
    StageResult,
    TrainingRecord,
)
from trainers.runs.saved_model import SavedModel
from trainers.training.companion import train_companion
from trainers.training.learner import Learner
from trainers.training.plan import Plan
from trainers.training.progress import Message, Milestone, Progress
from trainers.training.stage import Stage
from trainers.training.weights import use_weights


@dataclass(frozen=True)
class Loop:
    plan: Plan
    learner: Learner[Any, Any]
    batches: Callable[[int], Iterator[Batch]]
    """This rank's batches of a stage, from the last checkpoint or from before it."""
    tell: Callable[[Message], None] = lambda _: None
    on_epoch: Callable[[EpochRecord], None] = lambda _: None
    """Every rank calls it after each epoch."""

    @classmethod
    def without_ray(cls, plan: Plan, learner: Learner[Any, Any]) -> Self:
        """A loop that cuts its own batches, on whatever process group this process is in."""
        streams, ranks = learner.streams(plan.settings, plan.store), learner.ranks
        if ranks.is_main:
            for stream in streams[plan.first_stage :]:
                stream.prepare()
        return cls(plan, learner, lambda stage: streams[stage].batches(ranks.rank, ranks.count))

    def fit(self) -> None:
        """Train every stage that is left, then publish the model and its metrics."""
        learner, state = self.learner, self._starting_state()
        learner.skip_test = self.plan.skip_test
        streams = learner.streams(learner.settings, learner.store)
        sizes = [stream.size for stream in streams[state.stage :]]
        last_stage = state.stage + len(sizes) - 1
        progress = Progress(
            self.tell, sum(size.steps for size in sizes) - state.step, self.on_epoch
        )
        release_freed_memory()
        for size in sizes:
            is_last = state.stage == last_stage
            stage = Stage(learner, state, size, progress, self._save)
            state = self._run_stage(stage, is_last)
            if learner.stage_name and stage.state.best_mrr is not None:
                self.tell(Milestone(state.stage, stage.state.best_mrr, is_last))
        if self.plan.update and not sizes:
            self._publish_companion()
        else:
            self._publish(state, self._companion())

    def _companion(self) -> CompanionRecord | None:
        """Train the learner's companion. An update that trains none keeps the one before."""
        plan = self.plan
        if plan.companion:
            companion = self.learner.companion(plan.companion, plan.run.model)
            return train_companion(companion, plan.run.model, self.tell)
        base = SavedModel.find(plan.run.model) if plan.update else None
        return base.manifest.companion if base else None

    def _publish_companion(self) -> None:
        """Publish the newest model again, with nothing new but its companion."""
        plan, companion = self.plan, self._companion()
        if self.learner.ranks.is_main:
            saved = SavedModel.open(plan.run.model, plan.settings.learner)
            manifest = saved.manifest.replace(companion=companion, settings=plan.settings.flat())
            replace(saved, manifest=manifest).republish(plan.run.model)

    def _starting_state(self) -> Checkpoint:
        """The last checkpoint. An update that has none yet starts from the published model."""
        state, damaged = load_checkpoint(self.plan.checkpoints, self.learner.partition)
        for name in damaged:
            self.tell(f"Checkpoint {name} is damaged, and is passed over.")
        if state.step or not self.plan.update:
            return state
        saved = SavedModel.open(self.plan.run.model, self.plan.settings.learner)
        return Checkpoint(
            stage=self.plan.update.stage,
            history=list(saved.manifest.history),
            results=saved.manifest.results,
            seconds=saved.manifest.seconds,
            carried=saved.weights(self.learner.partition),
            carried_optimizer=saved.optimizer(self.learner.partition),
        )

    def _run_stage(self, stage: Stage, is_last: bool) -> Checkpoint:
        """Build, train and evaluate. Returns the state that the next stage starts from."""
        learner, state, started = self.learner, stage.state, time.monotonic()
        if state.step:
            self.tell(f"Resuming {stage.position()}.")
        torch.manual_seed(int(key_of(learner.settings.seed, state.stage)))
        model = learner.build(state.stage, state.carried).to(learner.ranks.device).eval()
        result = learner.start_stage(state.stage, model)
        result = result.replace(seconds={"prepare": time.monotonic() - started})
        try:
            best = stage.train(model, lambda: self.batches(state.stage))
        except DivergedError as error:  # All ranks raise it at the same step.
            published = self.plan.run.model
            if state.best_mrr is None or not is_last or SavedModel.find(published):
                raise
            # There is no model yet, so the best epoch before the divergence is worth having.
            best = state.best or state.weights
            state.optimizer = self._starting_state().optimizer  # As it was before the divergence.
            self._publish(self._end_stage(stage, model, best, result), finished=False)
            learner.ranks.barrier()  # The first rank to fail ends them all, rank 0 included.
            raise DivergedError(f"{error} The best epoch before that is in {published}.") from None
        return self._end_stage(stage, model, best, result)

    def _end_stage(
        self, stage: Stage, model: nn.Module, best: Tensors, at_start: StageResult
    ) -> Checkpoint:
        learner, state = self.learner, stage.state
        use_weights(model, best, learner.ranks.device)
        self.tell(f"Evaluating {stage.name or 'the best epoch'}.")
        started = time.monotonic()
        result = StageResult.of(at_start, learner.evaluate(state.stage, model))
        epochs = [epoch for epoch in state.history if epoch.stage == state.stage]
        seconds = at_start.seconds | {
            "train": _seconds_of(epochs, "train"),
            "valid": _seconds_of(epochs, "valid"),
            "checkpoints": stage.seconds_saving,
            "evaluate": time.monotonic() - started,
        }
        earlier = [one.without(*learner.last_stage_only) for one in state.results]
        optimizer = state.optimizer or state.carried_optimizer
        return Checkpoint(
            stage=state.stage + 1,
            history=state.history,
            results=[*earlier, result.replace(seconds=seconds)],
            seconds=state.seconds,
            carried=best,
            carried_optimizer=optimizer if learner.settings.carries_optimizer else {},
        )

    def _save(self, state: Checkpoint) -> None:
        timed = replace(state, seconds=self._wall_times(state))
        save_checkpoint(self.plan.checkpoints, timed, self.learner.partition)
        # An update shows nothing until it is complete.
        if self.learner.ranks.is_main and not self.plan.update:
            self.plan.run.write_history(state.history)

    def _publish(
        self, state: Checkpoint, companion: CompanionRecord | None = None, finished: bool = True
    ) -> None:
        settings, store, ranks = self.plan.settings, self.plan.store, self.learner.ranks
        wall_times = self._wall_times(state)
        summary = RunSummary(
            data=store.fingerprint,
            synthetic=store.synthetic,
            schedule=settings.schedule if finished else None,
            seconds=RunSeconds(
                total=sum(wall_times.values()),
                train=_seconds_of(state.history, "train"),
                waiting_for_data=_seconds_of(state.history, "waiting_for_data"),
                valid=_seconds_of(state.history, "valid"),
            ),
            cluster=ClusterRecord(
                workers=ranks.count,
                device=ranks.device.type,
                threads=torch.get_num_threads(),
                precision="bf16" if uses_bf16(settings.cluster, ranks.device) else "fp32",
                worker_peak_bytes=int(ranks.all_reduce_max(ranks.to_device(peak_bytes()))),
            ),
        )
        record = TrainingRecord(
            learner=settings.learner,
            settings=settings.flat(),
            metrics=RunMetrics.of(self.learner.metrics(state.results), summary),
            results=state.results,
            history=state.history,
            seconds=wall_times,
        )
        if companion:
            record = record.replace(companion=companion)
        folder = self.plan.run.model
        if ranks.is_main:
            record = record.replace(summaries=self.learner.publish_summaries(folder))
        tensors = state.carried, state.carried_optimizer
        SavedModel.publish(folder, store, record, *tensors, self.learner.partition)

    def _wall_times(self, state: Checkpoint) -> dict[str, float]:
        launched = self.plan.launched
        return state.seconds | {str(launched): time.time() - launched}


def _seconds_of(epochs: list[EpochRecord], part: str) -> float:
    return sum(epoch.seconds[part] for epoch in epochs)
