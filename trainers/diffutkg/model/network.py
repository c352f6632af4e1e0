"""The DiffuTKG model: a plain module for one device. See docs/diffutkg.md for the readings."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from cluster.training.ranks import Tensors
from data_service.tensors.padding import EXACT
from data_service.tensors.ragged import take
from trainers.diffutkg.features.candidates import Candidates
from trainers.diffutkg.features.context import SUMMARY_FEATURES, QueryContext
from trainers.diffutkg.features.names import NameWords
from trainers.diffutkg.features.sparse import bag_starts
from trainers.diffutkg.model.denoiser import Denoiser
from trainers.diffutkg.model.diffusion import Schedule
from trainers.diffutkg.model.prior import ACTIVITY_EMBEDDING_WIDTH, LearnedPrior, refine
from trainers.diffutkg.settings import DiffuTKGSettings
from trainers.ops import randomness
from trainers.ops.retention import l2_retention

SCALE = 0.3  # Of the noise and, times √embedding_rate, of the embeddings at the start.
EXACT_INTERVALS, INTERVAL_BUCKETS = 16, 64


class RetentionAnchor(NamedTuple):
    """What an update keeps each entity's row near, and how firmly."""

    previous: Tensor
    weights: Tensor


class Condition(NamedTuple):
    """All that the denoiser and the prior are given, other than the noise and its step."""

    target: Tensor  # [rows, width]
    history: Tensor  # [rows, length, width]
    activity_embedding: Tensor | None


class Prediction(NamedTuple):
    scores: Tensor  # [rows, entities]
    seen_logits: Tensor  # [rows]: that the answer has completed this (s, r) before
    past_answers: Tensor  # [rows]: log(1 + the number of events that have)


@dataclass(frozen=True)
class Examples:
    """Queries with their answers, for training."""

    context: QueryContext
    answers: Tensor
    noise_keys: Tensor
    weights: Tensor
    seen: Tensor
    """Whether the answer has completed this (s, r) before."""
    seen_share: Tensor
    """Of `seen`, over the whole training set."""
    held: RetentionAnchor | None = None


class DiffuTKG(nn.Module):
    name_entity: Tensor
    name_word: Tensor

    def __init__(
        self, settings: DiffuTKGSettings, entities: int, relations: int, words: NameWords
    ) -> None:
        super().__init__()
        self.settings, self.schedule = settings, Schedule(settings.diffusion)
        width = settings.model.width

        def table(rows: int, wanted: bool = True, scale: float = SCALE) -> nn.Parameter | None:
            return nn.Parameter(scale * torch.randn(rows, width)) if wanted else None

        # Entities and words are stored divided by `embedding_rate`, which slows their learning.
        stored = SCALE / math.sqrt(settings.model.embedding_rate)
        self.entities = nn.Parameter(stored * torch.randn(entities, width))
        self.steps = table(settings.diffusion.steps, settings.model.diffusion, SCALE / 10)
        self.words = table(words.vocabulary, settings.model.name_words, stored)
        self.relations = table(2 * relations, settings.model.relations)
        self.intervals = table(INTERVAL_BUCKETS, settings.model.intervals)
        self.register_buffer("name_entity", words.entity.cpu())
        self.register_buffer("name_word", words.word.cpu())

        self.read_subject = nn.Linear(width, width) if settings.model.subject else None
        self.dropout = nn.Dropout(settings.model.dropout)
        self.denoiser = Denoiser(settings.model)
        self.confidence = nn.Sequential(
            nn.Linear(width + SUMMARY_FEATURES, 64), nn.ReLU(), nn.Linear(64, 1)
        )
        self.prior = self.read_standing = None
        if settings.prior.learned:
            maps = self.denoiser.attention_maps
            self.prior = LearnedPrior(settings.prior, width, 2 * relations, maps)
            if settings.prior.profiles and settings.model.subject:
                self.read_standing = nn.Linear(ACTIVITY_EMBEDDING_WIDTH, width)

    def forward(self, examples: Examples) -> dict[str, Tensor]:
        return self.losses(examples, self.entity_table(examples.context.candidates))

    def losses(self, examples: Examples, table: Tensor) -> dict[str, Tensor]:
        """The terms of Eq. 10, each summed over the rows with their weights."""
        context, loss, keys = examples.context, self.settings.loss, examples.noise_keys
        candidates = context.candidates
        answers = take(candidates.place, examples.answers)
        clean = take(table, answers)
        steps = 1 + randomness.integers(randomness.key_of(keys), 1, self.schedule.steps)[:, 0]
        noisy = self.schedule.corrupt(clean, steps, self._noise(keys))
        condition = self._condition(table, context)
        denoised, attention = self._denoise(noisy, steps, condition, context)

        def surprise(denoised: Tensor, attention: Tensor, table: Tensor) -> Tensor:
            logits = self._logits(denoised, attention, table, condition, context)
            if candidates.offsets is not None:
                logits += candidates.offsets[:, None]
            # As one batch of [classes, positions], the logits need not be transposed.
            return functional.cross_entropy(logits[None], answers[None], reduction="none")[0]

        losses = {}
        if loss.reconstruction == "mse":
            losses["reconstruction"] = (SCALE * denoised - clean).square().mean(1)
            if self.prior:  # It still needs a ranking loss, which must not reach the denoiser.
                losses["prior"] = surprise(denoised.detach(), attention.detach(), table.detach())
        else:
            losses["reconstruction"] = surprise(denoised, attention, table)
        # Computed even at weight 0, so that every parameter has a gradient on every rank.
        losses["uncertainty"] = loss.uncertainty * uncertainty_loss(
            self._seen_logit(denoised, context), examples.seen, examples.seen_share
        )
        sums = {name: (value.float() * examples.weights).sum() for name, value in losses.items()}
        if examples.held:
            sums["retention"] = l2_retention(self.entities, *examples.held)
        return sums

    @torch.no_grad()
    def inherit(self, weights: Tensors) -> None:
        """Take the weights of a model that may have had fewer entities and relations.

        A new entity has only its name, like those that entity dropout makes. A new relation is
        the mean of the old ones in its direction.
        """
        for name, parameter in self.named_parameters():
            old = weights[name]
            parameter[: len(old)] = old
            if len(old) < len(parameter):
                start = 0 if name == "entities" else old.unflatten(0, (-1, 2)).mean(0)
                parameter[len(old) :].unflatten(0, (-1, 1 if name == "entities" else 2))[:] = start

    def predict(self, context: QueryContext, table: Tensor, now: int) -> Prediction:
        """From noise that is a function of the query alone (Eq. 11). `table` is `entity_table`."""
        inference = self.settings.inference
        condition = self._condition(table, context)
        keys = randomness.key_of(self.settings.seed, now, context.subjects, context.relations)
        chain = self.schedule.chain(inference.steps)
        noisy = inference.noise * self._noise(keys)
        for step, following in zip(chain, [*chain[1:], 0], strict=True):
            steps = torch.full_like(keys, step)
            denoised, attention = self._denoise(noisy, steps, condition, context)
            if following:
                noise = inference.noise * self._noise(randomness.key_of(keys, step))
                noisy = self.schedule.step_back(noisy, SCALE * denoised, step, following, noise)
        weight = inference.embedding_weight
        logits = self._logits(denoised, attention, table, condition, context, weight).T
        seen_logits = self._seen_logit(denoised, context)
        if inference.refinement:
            confidence = seen_logits.sigmoid()
            if not self.settings.loss.uncertainty:  # The head has learned nothing.
                confidence = torch.ones_like(confidence)
            logits = refine(logits, context.answers, confidence, inference.refinement)
        return Prediction(logits, seen_logits, context.summary[:, 0])

    def entity_table(self, candidates: Candidates | None = None) -> Tensor:
        """E_e, of all entities unless given: each one's own row, plus the mean of its words'."""
        table: Tensor = self.entities
        sparse = self.settings.sparse
        if candidates:
            ids = candidates.ids.clamp(max=table.shape[0] - 1)  # Padding reads the last row.
            table = functional.embedding(ids, table, sparse=sparse)
            # A sparse gradient keeps its ids, and the next lookups may overwrite these.
            word, starts = candidates.words.word.clone(), candidates.word_starts
        else:
            word, starts = self.name_word, bag_starts(self.name_entity, len(table), EXACT)
        if self.training and (share := self.settings.model.entity_dropout):
            # Whole rows, so that the model learns to do with a name alone, as for a newcomer.
            table = table * (torch.rand_like(table[:, :1]) >= share)
        if self.words is not None:
            names = functional.embedding_bag(word, self.words, starts, mode="mean", sparse=sparse)
            table = table + names[: table.shape[0]]
        return self.settings.model.embedding_rate * table

    def _noise(self, keys: Tensor) -> Tensor:
        return SCALE * randomness.normal(keys, self.settings.model.width)

    def _condition(self, table: Tensor, context: QueryContext) -> Condition:
        """Eq. 1 and 5: every token is entity + relation + interval."""
        window, place = context.window, context.candidates.place
        history = take(table, take(place, window.objects))
        target = table.new_zeros(context.subjects.shape[0], table.shape[1])
        if self.relations is not None:
            history = history + take(self.relations, window.relations)
            target = target + take(self.relations, context.relations)
        if self.intervals is not None:
            history = history + take(self.intervals, interval_bucket(window.gaps))
            target = target + self.intervals[0]
        activity_embedding = (
            self.prior.activity_embedding(context.evidence)
            if self.prior and context.evidence
            else None
        )
        for read, source in ((self.read_subject, table), (self.read_standing, activity_embedding)):
            if read and source is not None:
                target = target + read(take(source, take(place, context.subjects)))
        return Condition(target, history, activity_embedding)

    def _denoise(
        self, noisy: Tensor, steps: Tensor, condition: Condition, context: QueryContext
    ) -> tuple[Tensor, Tensor]:
        """f_θ of Eq. 5, at unit scale: SCALE times it is the predicted embedding."""
        target, history, _ = condition
        if self.steps is not None:
            step = take(self.steps, steps - 1)
            target = target + noisy + step
            if self.settings.model.denoiser == "encoder":
                history = history + step[:, None]
        return self.denoiser(self.dropout(target), history, context.window.present)

    def _logits(
        self,
        denoised: Tensor,
        attention: Tensor,
        table: Tensor,
        condition: Condition,
        context: QueryContext,
        weight: float = 1,
    ) -> Tensor:
        """[candidates, rows]."""
        queries = weight * SCALE * self.dropout(denoised)
        if not self.prior:
            return (table @ queries.T).float()  # Eq. 6
        return self.prior(
            table, queries, denoised, attention, condition.activity_embedding, context
        )

    def _seen_logit(self, denoised: Tensor, context: QueryContext) -> Tensor:
        """Eq. 8, over τ: the evidence that the answer has been seen with this (s, r)."""
        logit = self.confidence(torch.cat([denoised, context.summary], dim=1))[:, 0]
        return logit.float() / self.settings.loss.temperature


def uncertainty_loss(logits: Tensor, seen: Tensor, seen_share: Tensor) -> Tensor:
    """Eq. 9 by row: its mean over the training set is the seen mean plus the unseen mean.

    Dividing by the classes' shares of the training set, not of the batch, keeps the loss the same
    however a batch is split between workers.
    """
    losses = functional.softplus(torch.where(seen, -logits, logits))
    return losses / torch.where(seen, seen_share, 1 - seen_share)


def interval_bucket(gaps: Tensor) -> Tensor:
    """Short gaps as they are; longer ones in four buckets for each doubling."""
    coarse = EXACT_INTERVALS + (4 * (gaps.clamp(min=1) / EXACT_INTERVALS).log2()).long()
    return torch.where(gaps < EXACT_INTERVALS, gaps, coarse.clamp(max=INTERVAL_BUCKETS - 1))
