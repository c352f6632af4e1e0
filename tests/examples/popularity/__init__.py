"""A third learner, for `learner: tests.examples.popularity:SPEC` in a sweep."""

from importlib import resources
from typing import ClassVar

from trainers.config.settings import RunSettings
from trainers.training.spec import LearnerSpec


class PopularitySettings(RunSettings):
    learner: ClassVar[str] = "popularity"

    label_smoothing: float = 0

    @classmethod
    def recipes(cls):
        return resources.files(__package__)


SPEC = LearnerSpec(f"{__package__}.learner:PopularityLearner", "events", PopularitySettings)
