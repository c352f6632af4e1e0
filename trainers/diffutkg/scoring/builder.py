"""The events and names that a model is built around."""

from collections.abc import Sequence

import torch

from cluster.training.ranks import Tensors
from data_service.core.facts import Facts
from data_service.core.layouts import Timeline
from data_service.history.index import History
from trainers.diffutkg.features.context import QueryContextBuilder
from trainers.diffutkg.features.names import NameWords
from trainers.diffutkg.model.network import DiffuTKG
from trainers.diffutkg.scoring.predictor import Predictor
from trainers.diffutkg.settings import DiffuTKGSettings


class ModelBuilder:
    """Indexes a graph's events and names once, and makes models and predictors over them."""

    def __init__(
        self,
        settings: DiffuTKGSettings,
        names: list[str],
        relations: int,
        facts: Facts,
        timeline: Timeline,
        device: torch.device | str = "cpu",
    ) -> None:
        self._settings = settings
        self._timeline = timeline
        self._device = device
        self._entity_count = len(names)
        self._relation_count = relations
        names_to_read = names if settings.model.name_words else []
        self._words = NameWords.of(names_to_read, device, timeline.trained_entities)
        self.history = self.index(facts, settings.prior.half_lives)
        self.context = QueryContextBuilder(self.history, self._words, settings)

    def index(self, facts: Facts, half_lives: Sequence[float]) -> History:
        """Index any facts over this graph's entities and relations."""
        events = self._timeline.in_steps(facts)
        return History(events, self._entity_count, self._relation_count, half_lives, self._device)

    def model(self, weights: Tensors) -> DiffuTKG:
        """Make a new model or, given `weights`, that model with its tables grown to this graph."""
        model = DiffuTKG(self._settings, self._entity_count, self._relation_count, self._words)
        if weights:
            model.inherit(weights)
        return model

    def predictor(
        self, model: DiffuTKG, always_candidates: int | None = None, history: History | None = None
    ) -> Predictor:
        """Make a predictor that reads `history`, or by default all of the graph's events."""
        context = (
            QueryContextBuilder(history, self._words, self._settings) if history else self.context
        )
        return Predictor(model, context, always_candidates)
