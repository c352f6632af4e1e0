"""Training one stage: steps, epochs, validation, early stopping and when to checkpoint."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import Any

import torch
from torch import nn

from cluster.common.errors import DivergedError
from cluster.training.compiling import compile_model, compile_obstacle, wants_compiling
from cluster.training.engine import Engine
from cluster.training.ranks import Tensors
from cluster.training.threads import prefetch
from data_service.batching.batches import Batch
from data_service.batching.streams import StageSize
from trainers.ops.optimizers import make_optimizer
from trainers.ops.randomness import key_of
from trainers.runs.checkpoints import Checkpoint
from trainers.runs.records import EpochRecord
from trainers.training.learner import Learner
from trainers.training.progress import Milestone, Progress, Status
from trainers.training.weights import drop_weights, take_weights, use_weights

STEPS_BETWEEN_SYNCS = 10  # Reading the losses makes the host wait for a GPU, so it is seldom done.


class Stage:
    """Trains one stage, and keeps `state` up to date for checkpoints.

    Every decision follows from values that the ranks have summed, so all ranks decide alike.
    """

    def __init__(
        self,
        learner: Learner[Any, Any],
        state: Checkpoint,
        size: StageSize,
        progress: Progress,
        save: Callable[[Checkpoint], None],
    ) -> None:
        self.state = state
        self.name = f"{learner.stage_name} {state.stage}" if learner.stage_name else ""
        self._learner, self._size, self._progress, self._save = learner, size, progress, save
        self._settings, self._ranks = learner.training.scaled(size.scale), learner.ranks
        self._saved_at, self.seconds_saving = time.monotonic(), 0.0
        self._micro_batches = 1  # Of a step, on this rank.

    def train(self, model: nn.Module, batches: Callable[[], Iterator[Batch]]) -> Tensors:
        """Returns the weights that validate best. `model` is left without weights of its own."""
        state = self.state
        if state.weights:
            model.load_state_dict(state.weights)
        if not self._is_done():
            engine, stream = self._start(take_weights(model).train(), batches())
            while not self._is_done():
                self._train_epoch(engine, stream)
                self._end_epoch(engine, model)
            engine.close()
        self._progress.skip(self._size.steps - state.step)
        return state.best or state.weights or {k: v.cpu() for k, v in model.state_dict().items()}

    def position(self) -> str:
        """Such as `snapshot 2, epoch 1/5, step 40/120`."""
        step, steps = self.state.step, self._size.steps_per_epoch
        parts = [self.name] if self.name else []
        parts.append(f"epoch {math.ceil(step / steps)}/{self._size.epochs}")
        if step % steps:
            parts.append(f"step {step % steps}/{steps}")
        return ", ".join(parts)

    def _is_done(self) -> bool:
        state = self.state
        return state.step >= self._size.steps or state.stale_epochs >= self._settings.patience

    def _start(self, model: nn.Module, batches: Iterator[Batch]) -> tuple[Engine, Iterator[Batch]]:
        """The engine and the batches, both as they are at the current step."""
        state, train, cluster = self.state, self._settings, self._learner.settings.cluster
        moments = state.optimizer or _grown(state.carried_optimizer, model)
        upcoming = next(batch for batch in batches if batch.step >= state.step)
        assert upcoming.step == state.step, "The batches start after the checkpoint."
        self._micro_batches = len(upcoming.split(train.accumulation))
        if wants_compiling(cluster):
            if cause := compile_obstacle(cluster, self._ranks.device):
                self._progress.line(f"The step is not compiled: {cause}")
            else:
                compile_model(model, self._ranks.device, self._micro_batches)
        engine = start_engine(self._learner, model, self._micro_batches, self._size.scale)
        if moments:
            engine.restore_optimizer(moments, state.step, self._inputs([upcoming]))
        state.optimizer, state.carried_optimizer = {}, {}  # The engine has them now.
        return engine, chain(iter([upcoming]), batches)  # A list would keep its shard alive.

    def _train_epoch(self, engine: Engine, batches: Iterator[Batch]) -> None:
        state, steps = self.state, self._size.steps_per_epoch
        last = (state.step // steps + 1) * steps
        waits: list[float] = []
        inputs = self._inputs(_timed(islice(batches, last - state.step), waits))
        with prefetch(inputs, self._learner.lookup_threads) as inputs:
            while True:
                checkpoint_is_due = self._take_steps(engine, inputs, last - state.step)
                # The prefetching thread may append meanwhile, so the list is not cleared.
                waited = sum(waits.pop() for _ in range(len(waits)))
                _add(state.epoch_seconds, {"waiting_for_data": waited})
                if state.step == last:
                    return
                self._progress.status(status := self._status())
                if self._progress.is_due:
                    self._progress.line(f"{self.position().capitalize()}: loss {status.loss:.3f}")
                if checkpoint_is_due:
                    if state.best_mrr is not None and not state.best:
                        state.best = state.weights  # They are about to be replaced.
                    state.weights = engine.weights()
                    self._checkpoint(engine)

    def _take_steps(self, engine: Engine, inputs: Iterator[Any], most: int) -> bool:
        """Take a few steps and sum their losses over the ranks. True if a checkpoint is due."""
        state, started, cpu_before = self.state, time.monotonic(), time.process_time()
        losses: Tensors = {}
        for _ in range(min(STEPS_BETWEEN_SYNCS, most)):
            _add(losses, self._step(engine, inputs))
            state.step += 1
            self._progress.advance()

        overdue = time.monotonic() - self._saved_at >= self._settings.checkpoint_seconds
        values = torch.stack([*losses.values(), self._ranks.to_device(float(overdue))])
        *sums, ranks_overdue = self._ranks.all_reduce_sum(values.double()).tolist()
        if not all(map(math.isfinite, sums)):
            advice = self._learner.divergence_advice
            raise DivergedError(f"The loss became {sum(sums)} in {self.position()}. {advice}")
        _add(state.epoch_losses, dict(zip(losses, sums, strict=True)))
        cpu_seconds = time.process_time() - cpu_before
        _add(state.epoch_seconds, {"train": time.monotonic() - started, "train_cpu": cpu_seconds})
        return ranks_overdue > 0

    def _step(self, engine: Engine, inputs: Iterator[Any]) -> Tensors:
        state = self.state
        # Dropout follows from the step, so that a resumed run draws what this one would.
        seed = key_of(self._learner.settings.seed, state.stage, state.step, self._ranks.rank)
        torch.manual_seed(int(seed))
        rate = self._settings.rate_at((state.step + 0.5) / self._size.steps)
        return engine.step(islice(inputs, self._micro_batches), rate)

    def _inputs(self, batches: Iterable[Batch]) -> Iterator[Any]:
        """The model's inputs for each micro-batch in turn."""
        for batch in batches:
            for part in batch.split(self._settings.accumulation):
                yield self._learner.inputs(self.state.stage, part)

    def _end_epoch(self, engine: Engine, model: nn.Module) -> None:
        state, steps, started = self.state, self._size.steps_per_epoch, time.monotonic()
        use_weights(model, engine.live_weights(), self._ranks.device)
        mrr = self._learner.validate(state.stage, model)
        drop_weights(model)
        if mrr is None or state.best_mrr is None or mrr > state.best_mrr:
            state.best = {}  # Empty means that `state.weights` are the best.
            state.best_mrr, state.stale_epochs = mrr, 0
        else:
            state.best = state.best or state.weights
            state.stale_epochs += 1
        state.weights = {}  # Or three copies could be in memory at once.
        state.weights = engine.weights()

        losses = {name: total / steps for name, total in state.epoch_losses.items()}
        status = replace(self._status(), valid_mrr=mrr)
        speed = status.queries_per_second
        own_cpu = self._ranks.to_device(state.epoch_seconds.get("train_cpu", 0.0))
        state.epoch_seconds["train_cpu"] = self._ranks.all_reduce_max(own_cpu).item()
        epoch = EpochRecord(
            stage=state.stage,
            epoch=state.step // steps,
            loss=sum(losses.values()),
            losses=losses,
            valid_mrr=mrr,
            queries_per_second=speed,
            seconds=state.epoch_seconds | {"valid": time.monotonic() - started},
        )
        state.history.append(epoch)
        state.epoch_losses, state.epoch_seconds = {}, {}
        self._checkpoint(engine)
        validation = "" if mrr is None else f", validation MRR {mrr:.4f}"
        self._progress.line(
            f"{self.position().capitalize()}: loss {epoch.loss:.3f}{validation}, "
            f"{speed:,.0f} queries/s"
        )
        self._progress.status(status, at_once=True)
        self._progress.on_epoch(epoch)
        if mrr is not None and not self._learner.stage_name:
            self._progress.tell(Milestone(epoch.epoch, mrr, self._is_done()))

    def _status(self) -> Status:
        state, size, seconds = self.state, self._size, self.state.epoch_seconds
        steps = (state.step - 1) % size.steps_per_epoch + 1  # Done in this epoch.
        queries = size.rows * self._learner.queries_per_row * steps / size.steps_per_epoch
        return Status(
            stage=state.stage,
            epoch=state.step / size.steps_per_epoch,
            loss=sum(state.epoch_losses.values()) / steps,
            queries_per_second=queries / seconds["train"],
            waiting_for_data=seconds["waiting_for_data"] / seconds["train"],
            valid_mrr=state.history[-1].valid_mrr if state.history else None,
        )

    def _checkpoint(self, engine: Engine) -> None:
        started = time.monotonic()
        self.state.optimizer = engine.optimizer_state()
        self._save(self.state)
        if not self._is_done():
            self.state.optimizer = {}
        self._saved_at = time.monotonic()
        self.seconds_saving += self._saved_at - started


def start_engine(
    learner: Learner[Any, Any], model: nn.Module, micro_batches: int = 1, scale: int = 1
) -> Engine:
    """An engine for steps of `scale` times the recipe's batch, in so many parts on each rank."""
    settings, train = learner.settings, learner.training.scaled(scale)
    return Engine(
        model,
        partial(make_optimizer, settings=train, sparse=settings.sparse),
        settings.cluster,
        learner.ranks,
        accumulation=micro_batches,
        clip=train.clip,
        # Given the batches' summed gradient, Adagrad moves as it would in a step for each, and its
        # sums mean the same in stages of different scales.
        loss_scale=scale if train.optimizer == "adagrad" else 1,
        tables=learner.partition.tables,
    )


def _timed(batches: Iterator[Batch], waits: list[float]) -> Iterator[Batch]:
    """Appends to `waits` the seconds that each batch took to come."""
    asked = time.monotonic()
    for batch in batches:
        waits.append(time.monotonic() - asked)
        yield batch
        asked = time.monotonic()


def _grown(moments: Tensors, model: nn.Module) -> Tensors:
    """An earlier stage's optimizer state, with zeros for the rows that are new."""
    grown = {}
    for key, moment in moments.items():
        grown[key] = moment.new_zeros(model.get_parameter(key.rpartition("/")[0]).shape)
        grown[key][: len(moment)] = moment
    return grown


def _add(totals: dict[str, Any], amounts: dict[str, Any]) -> None:
    for name, amount in amounts.items():
        totals[name] = totals.get(name, 0) + amount
