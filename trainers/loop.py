"""The one training loop. Every worker runs it, in step with the others; rank 0 writes."""

import copy
import math
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import torch
from torch import nn

from cluster.engine import Engine, Tensors, uses_bf16
from cluster.errors import RunError
from data_service.batches import Batch
from trainers.checkpoints import Checkpoint, load_checkpoint, save_checkpoint
from trainers.learner import Learner
from trainers.progress import Progress
from trainers.randomness import key_of
from trainers.run_folder import RunFolder, schedule_of
from trainers.saved_model import publish_model
from trainers.settings import TrainSettings

STEPS_BETWEEN_SYNCS = 10  # Ranks compare losses and clocks this seldom: it stalls a GPU.


@dataclass
class Loop:
    learner: Learner[Any, Any]
    run: RunFolder
    batches: Callable[[int], Iterator[Batch]]
    """This rank's batches of a stage, from its first step."""
    say: Callable[[str], None]
    launched: float
    """When the command started, by the wall clock."""

    def __post_init__(self) -> None:
        learner = self.learner
        self._ranks, self._train = learner.ranks, learner.settings.train
        feeds = learner.feeds(learner.settings, learner.store)
        rows = (feed.select(learner.facts) for feed in feeds)
        self._sizes = [(len(r), len(feed.plan(r, 0))) for feed, r in zip(feeds, rows, strict=True)]
        self._totals = [f.epochs * steps for f, (_, steps) in zip(feeds, self._sizes, strict=True)]
        self._state, damaged = load_checkpoint(self.run.checkpoints)
        for name in damaged:
            self.say(f"Checkpoint {name} is damaged, and is passed over.")
        self._progress = Progress(
            self.say, sum(self._totals[self._state.stage :]) - self._state.step
        )
        self._saved_at = time.monotonic()

    def fit(self) -> None:
        """Train every stage that is left, then publish the model and its metrics."""
        if self._state.step:
            self.say(f"Resuming {self._place()}.")
        for stage in range(self._state.stage, len(self._totals)):
            state = self._state
            torch.manual_seed(int(key_of(self.learner.settings.seed, stage)))
            model = self.learner.build(stage, state.carried).to(self._ranks.device).eval()
            if state.weights:
                model.load_state_dict(state.weights)
            if not self._stage_is_done():
                self._train_stage(model)
            self._progress.skip(self._totals[stage] - state.step)
            kept = state.best or state.weights or _weights_of(model)
            model.load_state_dict(kept)
            self.say(f"Evaluating{self._stage_name(' ')}.")
            results = [*state.results, self.learner.conclude(stage, model)]
            self._state = Checkpoint(
                stage + 1,
                history=state.history,
                results=results,
                seconds=state.seconds,
                carried=kept,
            )
        self._publish()

    def _stage_is_done(self) -> bool:
        state = self._state
        return state.step >= self._totals[state.stage] or state.stale_epochs >= self._train.patience

    def _train_stage(self, judged: nn.Module) -> None:
        """Train a copy of `judged`, which stays a plain module and validates each epoch."""
        state, model = self._state, copy.deepcopy(judged).train()
        settings = self.learner.settings.cluster
        optimizer = make_optimizer(model, self._train)
        engine = Engine(
            model, optimizer, settings, self._ranks, self._train.accumulation, self._train.clip
        )
        batches = self.batches(state.stage)
        for batch in islice(batches, state.step):
            if batch.step == 0:
                engine.restore_optimizer(state.optimizer, state.step, self._micro_batches(batch))
        while not self._stage_is_done():
            self._train_epoch(engine, batches)
            self._end_epoch(engine, judged)
        engine.close()

    def _train_epoch(self, engine: Engine, batches: Iterator[Batch]) -> None:
        state = self._state
        steps, total = self._sizes[state.stage][1], self._totals[state.stage]
        last = (state.step // steps + 1) * steps
        while state.step < last:
            started, waited = time.monotonic(), 0.0
            losses: Tensors = {}
            for _ in range(min(STEPS_BETWEEN_SYNCS, last - state.step)):
                asked = time.monotonic()
                batch = next(batches)
                waited += time.monotonic() - asked
                # Dropout follows from the step, so that a resumed run draws what this one would.
                seed = key_of(self.learner.settings.seed, state.stage, batch.step, self._ranks.rank)
                torch.manual_seed(int(seed))
                rate = self._train.rate_at((batch.step + 0.5) / total)
                step_losses = engine.step(self._micro_batches(batch), rate)
                losses = {name: losses.get(name, 0) + loss for name, loss in step_losses.items()}
                state.step += 1
                self._progress.advance()
            checkpoint_is_due = self._synchronize(losses)
            self._add_to_epoch({"seconds": time.monotonic() - started, "waited": waited})
            if state.step < last and self._progress.is_due:
                loss = sum(self._losses(state.step % steps).values())
                self._progress.line(f"{self._place().capitalize()}: loss {loss:.3f}")
            if state.step < last and checkpoint_is_due:
                state.best = state.best or (state.weights if state.best_mrr is not None else {})
                state.weights = engine.weights()
                self._save(engine)

    def _micro_batches(self, batch: Batch) -> Iterator[Any]:
        parts = batch.split(self._train.accumulation)
        return (self.learner.inputs(self._state.stage, part) for part in parts)

    def _synchronize(self, losses: Tensors) -> bool:
        """Add up the ranks' losses, and agree on whether a checkpoint is due."""
        overdue = time.monotonic() - self._saved_at >= self._train.checkpoint_seconds
        values = torch.stack([*losses.values(), torch.tensor(overdue, device=self._ranks.device)])
        *sums, votes = self._ranks.total(values.double()).tolist()
        if not all(map(math.isfinite, sums)):
            raise RunError(
                f"The loss became {sum(sums)} in {self._place()}. "
                "Lower train.learning_rate, or set train.clip, in a new run."
            )
        self._add_to_epoch({f"loss.{name}": s for name, s in zip(losses, sums, strict=True)})
        return votes > 0

    def _add_to_epoch(self, amounts: dict[str, float]) -> None:
        totals = self._state.epoch_totals
        totals |= {name: totals.get(name, 0) + amount for name, amount in amounts.items()}

    def _losses(self, steps: int) -> dict[str, float]:
        """The mean of each loss over the steps of this epoch."""
        totals = self._state.epoch_totals.items()
        return {name[5:]: total / steps for name, total in totals if name.startswith("loss.")}

    def _end_epoch(self, engine: Engine, judged: nn.Module) -> None:
        state, started = self._state, time.monotonic()
        weights = engine.weights()
        judged.load_state_dict(weights)
        mrr = self.learner.validate(state.stage, judged)
        if mrr is None or state.best_mrr is None or mrr > state.best_mrr:
            state.best, state.best_mrr, state.stale_epochs = {}, mrr, 0
        else:
            state.best, state.stale_epochs = state.best or state.weights, state.stale_epochs + 1
        state.weights = weights

        rows, steps = self._sizes[state.stage]
        losses, totals = self._losses(steps), state.epoch_totals
        epoch = {
            "stage": state.stage,
            "epoch": state.step // steps,
            "loss": sum(losses.values()),
            "losses": losses,
            "valid_mrr": mrr,
            "queries_per_second": rows / totals["seconds"],
            "seconds": {
                "train": totals["seconds"],
                "waiting_for_data": totals["waited"],
                "valid": time.monotonic() - started,
            },
        }
        state.history.append(epoch)
        state.epoch_totals = {}
        self._save(engine)
        validation = "" if mrr is None else f", validation MRR {mrr:.4f}"
        self._progress.line(
            f"{self._place().capitalize()}: loss {epoch['loss']:.3f}{validation}, "
            f"{epoch['queries_per_second']:,.0f} queries/s"
        )

    def _save(self, engine: Engine) -> None:
        self._state.optimizer = engine.optimizer_state()
        self._note_time()
        if self._ranks.leads:
            save_checkpoint(self.run.checkpoints, self._state)
            self.run.write_history(self._state.history)
        self._saved_at = time.monotonic()

    def _publish(self) -> None:
        state, learner, ranks = self._state, self.learner, self._ranks
        if not ranks.leads:
            return
        version = publish_model(self.run.model, learner.settings, learner.store, state.carried)
        self.run.write_history(state.history)
        self._note_time()
        spent = {
            part: sum(epoch["seconds"][part] for epoch in state.history)
            for part in ("train", "waiting_for_data", "valid")
        }
        metrics = {
            **learner.metrics(state.results),
            "synthetic": learner.store.synthetic,
            "model_version": version,
            "schedule": schedule_of(learner.settings),
            "seconds": {"total": sum(state.seconds.values()), **spent},
            "cluster": {
                "workers": ranks.count,
                "device": ranks.device.type,
                "threads": torch.get_num_threads(),
                "precision": "bf16"
                if uses_bf16(learner.settings.cluster, ranks.device)
                else "fp32",
                "worker_peak_bytes": _peak_memory(),
            },
        }
        self.run.write_metrics(metrics)

    def _note_time(self) -> None:
        self._state.seconds[str(self.launched)] = time.time() - self.launched

    def _stage_name(self, before: str = "", after: str = "") -> str:
        word = self.learner.stage_word
        return f"{before}{word} {self._state.stage}{after}" if word else ""

    def _place(self) -> str:
        state, steps = self._state, self._sizes[self._state.stage][1]
        epoch = f"epoch {math.ceil(state.step / steps)}/{self._totals[state.stage] // steps}"
        step = f", step {state.step % steps}/{steps}" if state.step % steps else ""
        return f"{self._stage_name(after=', ')}{epoch}{step}"


def make_optimizer(model: nn.Module, settings: TrainSettings) -> torch.optim.Optimizer:
    options: dict[str, Any] = {"lr": settings.learning_rate, "weight_decay": settings.weight_decay}
    if settings.optimizer == "adagrad":
        return torch.optim.Adagrad(model.parameters(), **options)
    kind = torch.optim.AdamW if settings.optimizer == "adamw" else torch.optim.Adam
    return kind(model.parameters(), fused=True, **options)


def _weights_of(model: nn.Module) -> Tensors:
    return {name: tensor.to("cpu", copy=True) for name, tensor in model.state_dict().items()}


def _peak_memory() -> int:
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024
