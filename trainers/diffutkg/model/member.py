"""All of one DiffuTKG model but its entity table. `model.members` of them are averaged."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from data_service.tensors.ragged import take
from trainers.diffutkg.features.candidates import Candidates
from trainers.diffutkg.features.context import SUMMARY_FEATURES, QueryContext
from trainers.diffutkg.model.denoiser import Denoiser
from trainers.diffutkg.model.diffusion import Schedule
from trainers.diffutkg.model.prior import ACTIVITY_EMBEDDING_WIDTH, LearnedPrior
from trainers.diffutkg.settings import DiffuTKGSettings
from trainers.ops import randomness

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


class Member(nn.Module):
    """The denoiser, the confidence head and, if wanted, the learned prior."""

    def __init__(self, settings: DiffuTKGSettings, relations: int) -> None:
        super().__init__()
        self.settings = settings
        self.schedule = Schedule(settings.diffusion)
        model, width = settings.model, settings.model.width

        def table(rows: int, scale: float) -> nn.Parameter:
            return nn.Parameter(scale * torch.randn(rows, width))

        self.steps = table(settings.diffusion.steps, SCALE / 10) if model.diffusion else None
        self.relations = table(2 * relations, SCALE) if model.relations else None  # E_r
        self.intervals = table(INTERVAL_BUCKETS, SCALE) if model.intervals else None  # E_Δt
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

    def row_losses(self, examples: Examples, table: Tensor) -> dict[str, Tensor]:
        """Return the [rows] terms of Eq. 10. `table` has this member's rows of the candidates."""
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
        return row_losses

    def logits(self, context: QueryContext, table: Tensor, now: int) -> tuple[Tensor, Tensor]:
        """Return the [candidates, rows] logits, and the [rows] logits of the confidence head.

        The noise is a function of the seed and the query alone.
        """
        inference = self.settings.inference
        condition = self._condition(table, context)

        def sample(number: int) -> tuple[Tensor, Tensor]:
            seed = self.settings.seed + (number << 16)
            keys = randomness.key_of(seed, now, context.subjects, context.relations)
            denoised, attention = self._reverse_chain(condition, context, keys)
            weight = inference.embedding_weight
            logits = self._logits(denoised, attention, table, condition, context, weight)
            return logits, self._seen_logits(denoised, context)

        if inference.samples == 1:
            return sample(0)
        # The forecast is the mixture of the samples' distributions.
        probabilities, seen_sum = table.new_zeros(()), table.new_zeros(())
        for logits, seen_logits in map(sample, range(inference.samples)):
            probabilities, seen_sum = probabilities + logits.softmax(0), seen_sum + seen_logits
        mixture = (probabilities / inference.samples).clamp_(min=torch.finfo(torch.float32).tiny)
        return mixture.log_(), seen_sum / inference.samples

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
        self, condition: Condition, context: QueryContext, keys: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Denoise from pure noise (Eq. 11), which follows from the [rows] keys."""
        inference = self.settings.inference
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
