"""The one training loop: stage after stage, then publishing. All ranks run it; rank 0 writes."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn

from cluster.common.errors import DivergedError
from cluster.common.memory import peak_bytes, release_freed_memory
from cluster.training.engine import uses_bf16
from cluster.training.ranks import Tensors
from data_service.batching.batches import Batch
from trainers.ops.randomness import key_of
from trainers.ranking.filtered import Metrics
from trainers.runs.checkpoints import Checkpoint, load_checkpoint, save_checkpoint
from trainers.runs.run_folder import RunFolder, schedule_of
from trainers.runs.saved_model import SavedModel
from trainers.training.learner import Learner
from trainers.training.progress import Milestone, Progress, Status
from trainers.training.stage import Stage, StageSize


@dataclass(frozen=True)
class Loop:
    learner: Learner[Any, Any]
    run: RunFolder
    batches: Callable[[int], Iterator[Batch]]
    """This rank's batches of a stage, from its first step."""
    say: Callable[[str | Status | Milestone], None]
    launched: float
    """When the command started, by the wall clock."""

    def fit(self) -> None:
        """Train every stage that is left, then publish the model and its metrics."""
        learner, state = self.learner, self._where_to_start()
        samplers = learner.samplers(learner.settings, learner.store)[state.stage :]
        sizes = [StageSize.of(sampler, learner.facts) for sampler in samplers]
        progress = Progress(self.say, sum(size.steps for size in sizes) - state.step)
        release_freed_memory()
        learner.skip_test, last = self.run.skip_test, state.stage + len(sizes) - 1
        for size in sizes:
            stage = Stage(learner, state, size, progress, self._save)
            state = self._run_stage(stage, is_last=state.stage == last)
            if learner.stage_word and stage.state.best_mrr is not None:
                self.say(Milestone(state.stage, stage.state.best_mrr, state.stage > last))
        self._publish(state)

    def _where_to_start(self) -> Checkpoint:
        state, damaged = load_checkpoint(self.run.checkpoints)
        for name in damaged:
            self.say(f"Checkpoint {name} is damaged, and is passed over.")
        if state.step or not self.run.update:
            return state
        saved = SavedModel.open(self.run.model, self.learner.settings.learner)
        record = {key: saved.manifest[key] for key in ("history", "results", "seconds")}
        stage, weights, optimizer = len(record["results"]), saved.weights(), saved.optimizer()
        return Checkpoint(stage, carried=weights, carried_optimizer=optimizer, **record)

    def _run_stage(self, stage: Stage, is_last: bool) -> Checkpoint:
        """Build, train and evaluate. Returns where the next stage starts."""
        learner, state, started = self.learner, stage.state, time.monotonic()
        if state.step:
            self.say(f"Resuming {stage.place()}.")
        torch.manual_seed(int(key_of(learner.settings.seed, state.stage)))
        model = learner.build(state.stage, state.carried).to(learner.ranks.device).eval()
        results = learner.evaluate_untrained(state.stage, model)
        seconds = {"prepare": time.monotonic() - started}

        try:
            kept = stage.train(model, lambda: self.batches(state.stage))
        except DivergedError as error:  # All ranks meet it together.
            if state.best_mrr is None or not is_last or SavedModel.find(self.run.model):
                raise
            kept = state.best or state.weights
            self._publish(self._evaluate(stage, model, kept, results, seconds), finished=False)
            learner.ranks.barrier()  # The first rank to fail ends them all.
            raise DivergedError(
                f"{error} The best epoch before that is in {self.run.model}."
            ) from None
        return self._evaluate(stage, model, kept, results, seconds)

    def _evaluate(
        self, stage: Stage, model: nn.Module, kept: Tensors, results: Metrics, seconds: Metrics
    ) -> Checkpoint:
        learner, state = self.learner, stage.state
        model.load_state_dict(kept)
        self.say(f"Concluding {stage.name}." if stage.name else "Evaluating the best epoch.")
        started = time.monotonic()
        results |= learner.evaluate(state.stage, model)
        epochs = [epoch for epoch in state.history if epoch["stage"] == state.stage]
        seconds |= _spent(epochs, "train", "valid")
        seconds |= {"checkpoints": stage.seconds_saving, "evaluate": time.monotonic() - started}
        optimizer = state.optimizer or state.carried_optimizer
        outdated = learner.only_of_last_stage
        earlier = [{k: v for k, v in one.items() if k not in outdated} for one in state.results]
        return Checkpoint(
            stage=state.stage + 1,
            history=state.history,
            results=[*earlier, {**results, "seconds": seconds}],
            seconds=state.seconds,
            carried=kept,
            carried_optimizer=optimizer if learner.settings.carries_optimizer else {},
        )

    def _save(self, state: Checkpoint) -> None:
        if self.learner.ranks.is_main:
            save_checkpoint(self.run.checkpoints, replace(state, seconds=self._wall_times(state)))
            if not self.run.update:  # An update shows nothing until it is complete.
                self.run.write_history(state.history)

    def _publish(self, state: Checkpoint, finished: bool = True) -> None:
        learner, settings, ranks = self.learner, self.learner.settings, self.learner.ranks
        if not ranks.is_main:
            return
        wall_times = self._wall_times(state)
        metrics = {
            **learner.metrics(state.results),
            "data": learner.store.fingerprint,
            "synthetic": learner.store.synthetic,
            "schedule": schedule_of(settings) if finished else None,
            "seconds": {
                "total": sum(wall_times.values()),
                **_spent(state.history, "train", "waiting_for_data", "valid"),
            },
            "cluster": {
                "workers": ranks.count,
                "device": ranks.device.type,
                "threads": torch.get_num_threads(),
                "precision": "bf16" if uses_bf16(settings.cluster, ranks.device) else "fp32",
                "worker_peak_bytes": peak_bytes(),
            },
        }
        record = {
            "learner": settings.learner,
            "settings": settings.flat(),
            "metrics": metrics,
            "results": state.results,
            "history": state.history,
            "seconds": wall_times,
        }
        tensors = {"weights": state.carried, "optimizer": state.carried_optimizer}
        SavedModel.publish(self.run.model, learner.store, tensors, record)

    def _wall_times(self, state: Checkpoint) -> dict[str, float]:
        return {**state.seconds, str(self.launched): time.time() - self.launched}


def _spent(epochs: list[dict[str, Any]], *parts: str) -> dict[str, float]:
    return {part: sum((epoch["seconds"][part] for epoch in epochs), 0.0) for part in parts}
