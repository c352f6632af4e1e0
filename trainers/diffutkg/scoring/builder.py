"""Models, indexes and predictors for one graph's entities and relations."""

import math
from collections.abc import Collection

import torch

from cluster.training.partition import WHOLE, RowPartition
from cluster.training.ranks import Tensors
from data_service.core.graph import FactSource
from data_service.history.index import History
from data_service.history.shards import Shard
from data_service.history.summary import Needs
from trainers.diffutkg.features.context import QueryContextBuilder
from trainers.diffutkg.features.names import NameWords
from trainers.diffutkg.model.network import DiffuTKG
from trainers.diffutkg.scoring import baseline
from trainers.diffutkg.settings import DiffuTKGSettings


def needs_of(settings: DiffuTKGSettings) -> Needs:
    """What the model and the baseline read of the past. The baseline's half-lives come last."""
    prior = settings.prior
    assert prior.half_lives != "auto", "The settings have not been fitted to the data."
    half_lives: tuple[float, ...] = prior.half_lives
    if half_lives != baseline.HALF_LIVES:
        half_lives += baseline.HALF_LIVES
    directed_events = max(prior.recent_events, prior.path_events, baseline.RECENT_EVENTS)
    return Needs(
        half_lives=half_lives,
        events_per_entity=settings.model.history_length,
        events_per_pair=prior.meetings,
        latest_events=math.ceil(directed_events / 2),
    )


class ModelBuilder:
    """Reads a graph's names once, and makes models and indexes over them."""

    def __init__(
        self,
        settings: DiffuTKGSettings,
        graph: FactSource,
        untrained: Collection[int],
        device: torch.device | str = "cpu",
    ) -> None:
        """`untrained` are the entities that no event of the first training names."""
        self._settings = settings
        self._timeline = graph.timeline
        self._device = device
        self._entity_count = len(graph.entities)
        self._relation_count = len(graph.relations)
        names = graph.entities if settings.model.name_words else []
        self._words = NameWords.of(names, device, graph.timeline.trained_entities, untrained)

    def model(self, weights: Tensors, partition: RowPartition = WHOLE) -> DiffuTKG:
        """Make a new model or, given `weights`, that model with its tables grown to this graph."""
        model = DiffuTKG(
            self._settings, self._entity_count, self._relation_count, self._words, partition
        )
        if weights:
            model.inherit(weights)
        return model

    def context(self, shard: Shard) -> QueryContextBuilder:
        """Index a shard for the model's lookups."""
        history = self._index(shard, slice(len(self._settings.prior.half_lives)))
        return QueryContextBuilder(history, self._words, self._settings)

    @property
    def baseline_shares_index(self) -> bool:
        return self._settings.prior.half_lives == baseline.HALF_LIVES

    def baseline_index(self, shard: Shard) -> History:
        return self._index(shard, slice(-len(baseline.HALF_LIVES), None))

    def _index(self, shard: Shard, half_lives: slice) -> History:
        return History(
            self._timeline.in_steps(shard.events),
            self._entity_count,
            self._relation_count,
            needs_of(self._settings).half_lives[half_lives],
            self._device,
            shard.opening and shard.opening.in_steps(self._timeline, half_lives),
        )
