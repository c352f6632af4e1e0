"""Training a learner's companion, as one more `Stage` on the same workers."""

import time
from collections.abc import Callable
from typing import Any

import torch

from cluster.storage.folder import Folder
from data_service.batching.streams import StageSize
from trainers.runs.checkpoints import Checkpoint
from trainers.runs.records import CompanionRecord
from trainers.runs.saved_model import add_tensors
from trainers.training.learner import Companion
from trainers.training.progress import Message, Progress
from trainers.training.stage import Stage
from trainers.training.weights import use_weights


def train_companion(
    companion: Companion[Any, Any], model_folder: Folder, tell: Callable[[Message], None]
) -> CompanionRecord:
    """Train and evaluate it. Every rank must call this. Rank 0 writes its weights."""
    started, cpu_before, ranks = time.monotonic(), time.process_time(), companion.ranks
    tell(f"Training the {companion.stage_name}.")
    rows, sampler = companion.facts, companion.sampler
    size = StageSize(len(rows), sampler.steps_per_epoch(rows), sampler.epochs)
    # The run's progress lines and gauges stay those of its own model.
    stage = Stage(companion, Checkpoint(), size, Progress(lambda _: None, 0), lambda _: None)
    stage.name = f"the {companion.stage_name}"

    torch.manual_seed(companion.settings.seed)
    model = companion.build(0, {}).to(ranks.device).eval()
    weights = stage.train(model, lambda: sampler.batches_for_rank(rows, ranks.rank, ranks.count))
    use_weights(model, weights, ranks.device)
    return CompanionRecord.of(companion.record(model)).replace(
        weights_file=add_tensors(model_folder, "weights", weights) if ranks.is_main else None,
        seconds={"total": time.monotonic() - started, "cpu": time.process_time() - cpu_before},
    )
