"""The product's loop and DeepSpeed engine in this process, in place of Ray's workers."""

import os

import torch

from cluster.training.ranks import Ranks
from trainers.runs.saved_model import SavedModel
from trainers.training.loop import Loop
from trainers.training.plan import Plan


def start_without_ray() -> None:
    os.environ.update(LOCAL_RANK="0", DS_ACCELERATOR="cpu")
    torch.set_flush_denormal(True)
    torch.distributed.init_process_group(
        "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
    )


def fit_here(plan: Plan) -> SavedModel:
    learner = plan.spec.learner_class()(plan.settings, plan.store, Ranks())
    Loop.without_ray(plan, learner).fit()
    return SavedModel.open(plan.run.model, plan.settings.learner)
