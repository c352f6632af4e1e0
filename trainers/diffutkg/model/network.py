"""The DiffuTKG model: a plain module.

docs/diffutkg.md says how each of the paper's equations is read.
"""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from cluster.training.partition import ROWS_AT_ONCE, WHOLE, RowPartition
from cluster.training.ranks import Tensors
from data_service.tensors.padding import EXACT
from data_service.tensors.ragged import take
from trainers.diffutkg.features.candidates import Candidates
from trainers.diffutkg.features.context import SUMMARY_FEATURES, QueryContext
from trainers.diffutkg.features.names import NameWords
from trainers.diffutkg.features.sparse import bag_starts
from trainers.diffutkg.model.denoiser import Denoiser
from trainers.diffutkg.model.diffusion import Schedule
from trainers.diffutkg.model.prior import ACTIVITY_EMBEDDING_WIDTH, LearnedPrior
from trainers.diffutkg.model.refinement import refine
from trainers.diffutkg.settings import DiffuTKGSettings
from trainers.ops import randomness
from trainers.ops.retention import l2_retention

SCALE = 0.3  # The deviation of the noise and, times √embedding_rate, of the initial embeddings.
CONFIDENCE_WIDTH = 64
EXACT_INTERVALS, BUCKETS_PER_DOUBLING, INTERVAL_BUCKETS = 16, 4, 64


class RetentionAnchor(NamedTuple):
    """What an update keeps each entity's row near, and how firmly. It has this rank's rows."""

    previous: Tensor  # [entities, width]
    weights: Tensor  # [entities]


class Condition(NamedTuple):
    """All that the denoiser and the prior are given, other than the noise and its step."""

    target: Tensor  # [rows, width]
    history: Tensor  # [rows, length, width]
    activity_embedding: Tensor | None  # [candidates, ACTIVITY_EMBEDDING_WIDTH]


class Prediction(NamedTuple):
    """The model's forecast for a batch of queries."""

    scores: Tensor  # [rows, entities]
    seen_logits: Tensor  # [rows]: that the answer has completed this (s, r) before
    past_answers: Tensor  # [rows]: log(1 + the number of events that have)


@dataclass(frozen=True)
class Examples:
    """Queries with their answers, for training."""

    context: QueryContext
    answers: Tensor  # [rows]
    noise_keys: Tensor  # [rows]: they decide each row's diffusion step and noise
    weights: Tensor  # [rows]: each row's share of the loss; 0 for padding
    seen: Tensor  # [rows]: whether the answer has completed this (s, r) before
    seen_share: Tensor  # A scalar: the mean of `seen` over the whole training set.
    anchor: RetentionAnchor | None = None  # Only an update has one.


class DiffuTKG(nn.Module):
    """The embeddings, the denoiser, the confidence head and, if wanted, the learned prior."""

    name_entity: Tensor  # [pairs]: `NameWords.entity`
    name_word: Tensor  # [pairs]: `NameWords.word`

    def __init__(
        self,
        settings: DiffuTKGSettings,
        entities: int,
        relations: int,
        words: NameWords,
        partition: RowPartition = WHOLE,
    ) -> None:
        super().__init__()
        self.settings = settings
        self.partition = partition
        self.entity_count = entities
        self.schedule = Schedule(settings.diffusion)
        model, width = settings.model, settings.model.width

        def table(rows: int, scale: float) -> nn.Parameter:
            return nn.Parameter(scale * torch.randn(rows, width))

        # Entities and words are stored divided by `embedding_rate`, which slows their learning.
        stored_scale = SCALE / math.sqrt(model.embedding_rate)
        self.entities = nn.Parameter(partition.normal_rows(entities, width, stored_scale))
        self.steps = table(settings.diffusion.steps, SCALE / 10) if model.diffusion else None
        self.words = None
        if model.name_words:
            self.words = nn.Parameter(partition.normal_rows(words.vocabulary, width, stored_scale))
        self.relations = table(2 * relations, SCALE) if model.relations else None  # E_r
        self.intervals = table(INTERVAL_BUCKETS, SCALE) if model.intervals else None  # E_Δt
        self.register_buffer("name_entity", words.entity.cpu())
        self.register_buffer("name_word", words.word.cpu())

        self.read_subject = nn.Linear(width, width) if model.subject else None
        self.dropout = nn.Dropout(model.dropout)
        self.denoiser = Denoiser(model)
        self.confidence = nn.Sequential(  # Eq. 8
            nn.Linear(width + SUMMARY_FEATURES, CONFIDENCE_WIDTH),
            nn.ReLU(),
            nn.Linear(CONFIDENCE_WIDTH, 1),
        )
        self.prior = None
        self.read_standing = None  # It reads the subject's activity embedding.
        if settings.prior.learned:
            maps = self.denoiser.attention_maps
            self.prior = LearnedPrior(settings.prior, width, 2 * relations, maps)
            if settings.prior.profiles and model.subject:
                self.read_standing = nn.Linear(ACTIVITY_EMBEDDING_WIDTH, width)

    def forward(self, examples: Examples) -> dict[str, Tensor]:
        # `losses` may be compiled. Reading the table may not, as its gradient can be sparse.
        return self.losses(examples, self.entity_table(examples.context.candidates))

    def losses(self, examples: Examples, table: Tensor) -> dict[str, Tensor]:
        """Return the terms of Eq. 10, each summed over the rows with their weights.

        `table` is the candidates' `entity_table`.
        """
        context, keys, settings = examples.context, examples.noise_keys, self.settings.loss
        answer_places = take(context.candidates.place, examples.answers)
        clean = take(table, answer_places)
        steps = 1 + randomness.integers(randomness.key_of(keys), 1, self.schedule.steps)[:, 0]
        noisy = self.schedule.corrupt(clean, steps, self._noise(keys))
        condition = self._condition(table, context)
        denoised, attention = self._denoise(noisy, steps, condition, context)

        row_losses = {}
        if settings.reconstruction == "mse":
            row_losses["reconstruction"] = (SCALE * denoised - clean).square().mean(1)
            # The prior still needs a ranking loss, which must not reach the denoiser.
            if self.prior is not None:
                logits = self._logits(
                    denoised.detach(), attention.detach(), table.detach(), condition, context
                )
                row_losses["prior"] = _cross_entropy(logits, answer_places, context.candidates)
        else:
            logits = self._logits(denoised, attention, table, condition, context)
            row_losses["reconstruction"] = _cross_entropy(logits, answer_places, context.candidates)
        # This is computed even at weight 0, so that every parameter has a gradient on every rank.
        seen_logits = self._seen_logits(denoised, context)
        uncertainty = uncertainty_loss(seen_logits, examples.seen, examples.seen_share)
        row_losses["uncertainty"] = settings.uncertainty * uncertainty

        sums = {name: (loss.float() * examples.weights).sum() for name, loss in row_losses.items()}
        if examples.anchor is not None:
            sums["retention"] = l2_retention(self.entities, *examples.anchor)
        return sums

    def predict(self, context: QueryContext, table: Tensor, now: int) -> Prediction:
        """Score the candidates, whose `entity_table` is `table`."""
        inference = self.settings.inference
        condition = self._condition(table, context)
        denoised, attention = self._reverse_chain(condition, context, now)
        logits = self._logits(
            denoised, attention, table, condition, context, inference.embedding_weight
        ).T
        seen_logits = self._seen_logits(denoised, context)
        if inference.refinement:
            confidence = seen_logits.sigmoid()
            if not self.settings.loss.uncertainty:  # The head has learned nothing.
                confidence = torch.ones_like(confidence)
            logits = refine(logits, context.answers, confidence, inference.refinement)
        return Prediction(logits, seen_logits, context.log_past_answers)

    def entity_table(self, candidates: Candidates | None = None) -> Tensor:
        """Return E_e for the candidates, or for all entities, as [candidates, width].

        An entity's embedding is its own row plus the mean of the rows of its name's words. Where
        the tables are divided, every rank must call this.
        """
        if candidates is not None:
            ids = candidates.ids.clamp(max=self.entity_count - 1)  # Padding reads the last row.
            return self._embed(ids, candidates.words.word, candidates.word_starts)
        table = self.entities.new_empty(self.entity_count, self.settings.model.width)
        starts = bag_starts(self.name_entity, self.entity_count, EXACT)
        for ids in torch.arange(self.entity_count, device=table.device).split(ROWS_AT_ONCE):
            first, stop = int(ids[0]), int(ids[-1]) + 1
            word_ids = self.name_word[int(starts[first]) : int(starts[stop])]
            table[first:stop] = self._embed(ids, word_ids, starts[first:stop] - starts[first])
        return table

    def _embed(self, ids: Tensor, word_ids: Tensor, starts: Tensor) -> Tensor:
        """Embed some entities. `starts` says where each one's words begin in `word_ids`."""
        sparse = self.settings.sparse
        words: Tensor | None = self.words
        if words is not None and self.partition.owners > 1:
            table, words = self.partition.read(
                (self.entities, ids), (words, word_ids), sparse=sparse
            )
            word_ids, sparse = torch.arange(len(words), device=words.device), False
        else:
            (table,) = self.partition.read((self.entities, ids), sparse=sparse)
        entity_dropout = self.settings.model.entity_dropout
        if self.training and entity_dropout:
            # Drop whole rows, so that the model learns to do with a name alone, as for a newcomer.
            table = table * (torch.rand_like(table[:, :1]) >= entity_dropout)
        if words is not None:
            # A sparse gradient keeps its ids, and the next batch's lookups may overwrite these.
            names = functional.embedding_bag(
                word_ids.clone(), words, starts, mode="mean", sparse=sparse
            )
            table = table + names[: table.shape[0]]  # The further bags hold padding.
        return self.settings.model.embedding_rate * table

    @torch.no_grad()
    def inherit(self, weights: Tensors) -> None:
        """Take the weights of a model that may have had fewer entities and relations.

        A new entity has only its name, like those that entity dropout makes. A new relation is
        the mean of the old ones in its direction.
        """
        for name, parameter in self.named_parameters():
            old = weights[name]
            parameter[: len(old)] = old
            if len(old) == len(parameter):
                continue
            new_rows = parameter[len(old) :]
            if name == "entities":
                new_rows.zero_()
            else:  # Only the relations' tables grow too. Their rows alternate in direction.
                new_rows.unflatten(0, (-1, 2))[:] = old.unflatten(0, (-1, 2)).mean(0)

    def _noise(self, keys: Tensor) -> Tensor:
        return SCALE * randomness.normal(keys, self.settings.model.width)

    def _condition(self, table: Tensor, context: QueryContext) -> Condition:
        """Embed the tokens as entity + relation + interval (Eq. 1 and 5).

        The target token has no entity yet: `_denoise` adds the noised one.
        """
        window, place = context.window, context.candidates.place
        history = take(table, take(place, window.objects))
        target = table.new_zeros(context.subjects.shape[0], table.shape[1])
        if self.relations is not None:
            history = history + take(self.relations, window.relations)
            target = target + take(self.relations, context.relations)
        if self.intervals is not None:
            history = history + take(self.intervals, interval_bucket(window.gaps))
            target = target + self.intervals[0]

        activity = None
        if self.prior is not None and context.prior_inputs is not None:
            activity = self.prior.activity_embedding(context.prior_inputs)
        if self.read_subject is not None:
            target = target + self.read_subject(take(table, take(place, context.subjects)))
        if self.read_standing is not None and activity is not None:
            target = target + self.read_standing(take(activity, take(place, context.subjects)))
        return Condition(target, history, activity)

    def _denoise(
        self, noisy: Tensor, steps: Tensor, condition: Condition, context: QueryContext
    ) -> tuple[Tensor, Tensor]:
        """Apply f_θ of Eq. 5, and return its [rows, width] output with its attention weights.

        The output has unit scale: SCALE times it is the predicted embedding.
        """
        target, history = condition.target, condition.history
        if self.steps is not None:
            step_embedding = take(self.steps, steps - 1)
            target = target + noisy + step_embedding
            if self.settings.model.denoiser == "encoder":
                history = history + step_embedding[:, None]
        return self.denoiser(self.dropout(target), history, context.window.present)

    def _reverse_chain(
        self, condition: Condition, context: QueryContext, now: int
    ) -> tuple[Tensor, Tensor]:
        """Denoise from pure noise (Eq. 11), which is a function of the seed and the query alone."""
        inference = self.settings.inference
        keys = randomness.key_of(self.settings.seed, now, context.subjects, context.relations)
        chain = self.schedule.chain(inference.steps)
        noisy = inference.noise * self._noise(keys)
        for step, next_step in pairwise(chain):
            denoised, _ = self._denoise(noisy, torch.full_like(keys, step), condition, context)
            noise = inference.noise * self._noise(randomness.key_of(keys, step))
            noisy = self.schedule.step_back(noisy, SCALE * denoised, step, next_step, noise)
        return self._denoise(noisy, torch.full_like(keys, chain[-1]), condition, context)

    def _logits(
        self,
        denoised: Tensor,
        attention: Tensor,
        table: Tensor,
        condition: Condition,
        context: QueryContext,
        embedding_weight: float = 1,
    ) -> Tensor:
        """Return the [candidates, rows] logits of Eq. 6, plus the learned prior if there is one."""
        queries = embedding_weight * SCALE * self.dropout(denoised)
        if self.prior is None:
            return (table @ queries.T).float()
        activity = condition.activity_embedding
        return self.prior(table, queries, denoised, attention, activity, context)

    def _seen_logits(self, denoised: Tensor, context: QueryContext) -> Tensor:
        """Return the [rows] logits that the answer has been seen with this (s, r): Eq. 8 over τ."""
        logits = self.confidence(torch.cat([denoised, context.summary], dim=1))[:, 0]
        return logits.float() / self.settings.loss.temperature


def _cross_entropy(logits: Tensor, answer_places: Tensor, candidates: Candidates) -> Tensor:
    """Return Eq. 7 for each row, from [candidates, rows] logits, which it may overwrite."""
    if candidates.offsets is not None:
        logits += candidates.offsets[:, None]
    # As one batch of [classes, positions], the logits need not be transposed.
    return functional.cross_entropy(logits[None], answer_places[None], reduction="none")[0]


def uncertainty_loss(logits: Tensor, seen: Tensor, seen_share: Tensor) -> Tensor:
    """Return Eq. 9 by row. Its mean over the training set is the seen mean plus the unseen mean.

    Dividing by the classes' shares of the training set, not of the batch, keeps the loss the same
    however a batch is split between workers.
    """
    losses = functional.softplus(torch.where(seen, -logits, logits))
    return losses / torch.where(seen, seen_share, 1 - seen_share)


def interval_bucket(gaps: Tensor) -> Tensor:
    """Return each gap's row of E_Δt. Short gaps have their own, and longer ones share rows."""
    doublings = (gaps.clamp(min=1) / EXACT_INTERVALS).log2()
    coarse = EXACT_INTERVALS + (BUCKETS_PER_DOUBLING * doublings).long()
    return torch.where(gaps < EXACT_INTERVALS, gaps, coarse.clamp(max=INTERVAL_BUCKETS - 1))
