"""CLKGE as commands and sweeps see it."""

from trainers.clkge.results import sections
from trainers.clkge.settings import CLKGESettings
from trainers.training.spec import LearnerSpec

SPEC = LearnerSpec(
    learner="trainers.clkge.training.learner:CLKGELearner",
    kind="snapshots",
    settings=CLKGESettings,
    sections=sections,
    changes_epoch_validation=("evaluation.valid_facts", "memory.replay"),
)
