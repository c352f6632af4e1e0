"""DiffuTKG as commands and sweeps see it."""

from dataclasses import replace

from trainers.diffutkg.outlooks.record import prepare_outlook
from trainers.diffutkg.results import sections
from trainers.diffutkg.settings import DiffuTKGSettings
from trainers.training.spec import LearnerSpec

SPEC = LearnerSpec(
    learner="trainers.diffutkg.training.learner:DiffuTKGLearner",
    kind="events",
    settings=DiffuTKGSettings,
    sections=sections,
    prepare_companion=prepare_outlook,
)
UPDATE_SPEC = replace(SPEC, learner="trainers.diffutkg.training.online:OnlineLearner")
