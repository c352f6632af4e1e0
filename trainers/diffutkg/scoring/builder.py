"""The events and names that a model is built around."""

from collections.abc import Sequence

import torch

from cluster.training.ranks import Tensors
from data_service.core.facts import Facts
from data_service.core.layouts import Timeline
from data_service.history.index import History
from trainers.diffutkg.features.context import ContextBuilder
from trainers.diffutkg.features.names import NameWords
from trainers.diffutkg.model.network import DiffuTKG
from trainers.diffutkg.scoring.predictor import Predictor
from trainers.diffutkg.settings import DiffuTKGSettings


class ModelBuilder:
    def __init__(
        self,
        settings: DiffuTKGSettings,
        names: list[str],
        relations: int,
        facts: Facts,
        timeline: Timeline,
        device: torch.device | str = "cpu",
    ) -> None:
        self._settings, self._timeline, self._device = settings, timeline, device
        self._sizes = len(names), relations
        worded = names if settings.model.name_words else []
        self._words = NameWords.of(worded, device, timeline.trained_entities)
        self.history = self.index(facts, settings.prior.half_lives)
        self.context = ContextBuilder(self.history, self._words, settings)

    def index(self, facts: Facts, half_lives: Sequence[float]) -> History:
        return History(self._timeline.in_steps(facts), *self._sizes, half_lives, self._device)

    def model(self, weights: Tensors) -> DiffuTKG:
        """A new model or, from `weights`, that one with its tables grown to this world's size."""
        model = DiffuTKG(self._settings, *self._sizes, self._words)
        if weights:
            model.inherit(weights)
        return model

    def predictor(
        self, model: DiffuTKG, known: int | None = None, history: History | None = None
    ) -> Predictor:
        context = ContextBuilder(history, self._words, self._settings) if history else self.context
        return Predictor(model, context, known)
