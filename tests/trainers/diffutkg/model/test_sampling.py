"""Training against a sample of the candidates changes no score."""

from dataclasses import replace

import pytest
import torch

from tests.trainers.diffutkg.features.small_history import (
    HISTORY,
    NOW,
    RELATIONS,
    SIZE,
    SUBJECTS,
    WORDS,
    settings_with,
)
from trainers.diffutkg.features import time_step
from trainers.diffutkg.features.context import QueryContextBuilder, TrainingInputs
from trainers.diffutkg.model.member import Examples
from trainers.diffutkg.model.network import DiffuTKG
from trainers.ops.randomness import key_of


@pytest.fixture
def sampled(monkeypatch):
    """Two queries, against all entities and against a sample."""
    monkeypatch.setattr(time_step, "BUSIEST", 10)
    changes = {"loss.negatives": 8, "prior.prospects": 3, "prior.recent_events": 300}
    changes["prior.path_events"] = 500
    settings = settings_with(**changes, **{"inference.embedding_weight": 1})
    build = QueryContextBuilder(HISTORY, WORDS, settings)
    queries = SUBJECTS[4:6], RELATIONS[4:6], NOW
    sampling = TrainingInputs(torch.tensor([70, 2]), key_of(0))
    full_context, sampled_context = build(*queries), build(*queries, sampling)
    assert len(sampled_context.candidates.ids) < SIZE / 2
    ones = torch.ones(2)
    examples = Examples(
        sampled_context,
        sampling.answers,
        noise_keys=torch.arange(2),
        weights=ones,
        seen=ones > 0,
        seen_share=torch.tensor(0.5),
    )
    return settings, full_context, examples


def test_a_candidates_score_does_not_depend_on_the_sample(sampled):
    settings, full_context, examples = sampled
    model = DiffuTKG(settings, SIZE, 3, WORDS).eval()
    context = examples.context
    torch.testing.assert_close(
        model.predict(context, model.entity_table(context.candidates), NOW).scores,
        model.predict(full_context, model.entity_table(), NOW).scores[:, context.candidates.ids],
    )


def test_the_sampled_loss_weighs_each_draw_for_those_that_it_stands_for(sampled):
    settings, full_context, examples = sampled
    without_noise = settings.of(settings.flat() | {"model.diffusion": False})
    model = DiffuTKG(without_noise, SIZE, 3, WORDS)
    sample = examples.context.candidates
    scores = model.predict(full_context, model.entity_table(), NOW).scores
    denominators = scores[:, sample.ids].exp() @ sample.offsets.exp()
    expected = (denominators.log() - scores[[0, 1], examples.answers]).sum()
    torch.testing.assert_close(model(examples)["reconstruction"], expected)
    exact = -scores.log_softmax(1)[[0, 1], examples.answers].sum()
    unsampled = replace(examples, context=full_context)
    torch.testing.assert_close(model(unsampled)["reconstruction"], exact)


def test_sparse_gradients_are_the_dense_ones_and_name_only_the_candidates(sampled):
    settings, _, examples = sampled
    large = {"train.optimizer": "adagrad", "train.clip": 0, "train.weight_decay": 0}
    models = []
    for changes in ({}, large):
        torch.manual_seed(0)
        models.append(DiffuTKG(settings.of(settings.flat() | changes), SIZE, 3, WORDS))
        sum(models[-1](examples).values()).backward()
    dense, sparse = models
    assert torch.equal(
        sparse.entities.grad.coalesce().indices()[0], examples.context.candidates.ids
    )
    for name in ("entities", "words"):
        torch.testing.assert_close(getattr(sparse, name).grad.to_dense(), getattr(dense, name).grad)
