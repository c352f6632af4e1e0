"""The forecaster with a fault on rank 1, from its second epoch on. For benchmarks/drills.py."""

import sys
from dataclasses import replace

import torch

from cluster.common.shell import new_app, run_app
from data_service.batching.batches import Batch
from trainers.diffutkg.model.member import Examples
from trainers.diffutkg.model.network import DiffuTKG
from trainers.diffutkg.spec import SPEC
from trainers.diffutkg.training.learner import DiffuTKGLearner
from trainers.training.launch import execute
from trainers.training.plan import plan_run


class _Faulty(DiffuTKGLearner):
    is_due = False

    def validate(self, stage: int, model: DiffuTKG) -> float | None:
        self.is_due = self.ranks.rank == 1
        return super().validate(stage, model)


class NotANumber(_Faulty):
    def inputs(self, stage: int, batch: Batch) -> Examples:
        examples = super().inputs(stage, batch)
        return replace(examples, weights=examples.weights * torch.nan) if self.is_due else examples


class OutOfMemory(_Faulty):
    def inputs(self, stage: int, batch: Batch) -> Examples:
        torch.zeros(2**45 * self.is_due)
        return super().inputs(stage, batch)


class Bug(_Faulty):
    def inputs(self, stage: int, batch: Batch) -> Examples:
        return super().inputs(stage // (not self.is_due), batch)


def main(fault: str, run: str, changes: list[str], config: str = "default") -> None:
    spec = replace(SPEC, learner=f"benchmarks.support.faulty:{fault}")
    execute(plan_run(spec, config, changes, "demo", run))


if __name__ == "__main__":
    app = new_app(sys.argv[0])
    app.command()(main)
    run_app(app, "benchmarks.support.faulty")
