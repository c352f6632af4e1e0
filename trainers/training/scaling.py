"""How a step grows with the workers, so that each has a whole batch. See docs/cluster.md."""

from collections.abc import Sequence
from dataclasses import replace

from data_service.batching.streams import BatchStream
from trainers.config.settings import TrainSettings
from trainers.training.plan import Plan


def with_scale_for(plan: Plan, workers: int) -> Plan:
    """Settle `train.batch_scale=auto`, and pin it in the run before any step depends on it."""
    train = plan.settings.train
    if train.batch_scale != "auto" or plan.update:
        return plan
    settings = plan.settings.with_batch_scale(train.scale_on(workers))
    plan.run.pin_settings(settings)
    return replace(plan, settings=settings)


def describe_scale(train: TrainSettings, streams: Sequence[BatchStream], workers: int) -> str:
    """Tell the user how large the steps are, unless they are the recipe's own on one worker."""
    if not streams:
        return ""
    scale = max(stream.size.scale for stream in streams)
    if scale > 1:
        rate = train.scaled(scale).learning_rate
        return (
            f"A step takes up to {scale} batches of {train.batch_size:,}, at a learning rate of "
            f"{rate:.2g}. The run keeps train.batch_scale={train.batch_scale} on any workers."
        )
    if workers > 1 and train.batch_scale != 1:
        return "The workers divide each batch, since an epoch has too few for one each."
    return ""
