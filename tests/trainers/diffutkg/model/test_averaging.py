"""Several members, several draws of the noise, and the prior's direct terms."""

from dataclasses import replace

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
from trainers.diffutkg.features.context import QueryContextBuilder
from trainers.diffutkg.features.time_step import count_features
from trainers.diffutkg.model.direct import DirectTerms
from trainers.diffutkg.model.member import Examples
from trainers.diffutkg.model.network import DiffuTKG

CONTEXT = QueryContextBuilder(HISTORY, WORDS, settings_with())(SUBJECTS, RELATIONS, NOW)


def model_with(weights=None, **changes):
    model = DiffuTKG(settings_with(**changes), SIZE, 3, WORDS).eval()
    if weights:
        model.load_state_dict(weights)
    return model


def scores_of(model):
    return model.predict(CONTEXT, model.entity_table(), NOW).scores


def test_members_learn_as_they_would_alone_and_their_logits_are_averaged():
    together = model_with(**{"model.members": 2})
    first = {k: v for k, v in together.state_dict().items() if not k.startswith("others.")}
    alone = [
        model_with(own | {name: first[name].chunk(2, 1)[at] for name in ("entities", "words")})
        for at, own in enumerate([first, first | together.others[0].state_dict()])
    ]
    assert not torch.allclose(*map(scores_of, alone))
    torch.testing.assert_close(scores_of(together), sum(map(scores_of, alone)) / 2)

    ones = torch.ones(len(SUBJECTS))
    examples = Examples(CONTEXT, SUBJECTS.flip(0), SUBJECTS, ones, ones > 0, torch.tensor(0.5))
    sum(together(examples).values()).backward()
    for model in alone:
        sum(model(replace(examples, weights=ones / 2)).values()).backward()
    gradients = torch.cat([model.entities.grad for model in alone], dim=1)
    torch.testing.assert_close(together.entities.grad, gradients)


def test_several_samples_give_the_mean_of_their_distributions():
    noisy = {"inference.noise": 1, "inference.steps": 2}
    mixture = model_with(**noisy, **{"inference.samples": 3})
    samples = [model_with(mixture.state_dict(), **noisy, seed=n << 16) for n in range(3)]
    distributions = torch.stack([scores_of(sample).softmax(1) for sample in samples])
    assert not torch.allclose(distributions[0], distributions[1])
    torch.testing.assert_close(scores_of(mixture).exp(), distributions.mean(0))


@torch.no_grad()
def test_every_past_answer_and_the_subject_get_a_direct_term():
    terms, queries = DirectTerms(5), torch.randn(len(SUBJECTS), 5)
    expected, entities = torch.zeros(SIZE, len(SUBJECTS)), torch.arange(SIZE)
    for row, gates in enumerate(terms.gates(queries)):
        counts = HISTORY.occurrences(SUBJECTS[row], RELATIONS[row], entities, NOW)
        hidden = terms.read_counts(count_features(counts))
        expected[:, row] = (hidden @ gates[:-1]) * (counts.count > 0)
        expected[SUBJECTS[row], row] += gates[-1]
    torch.testing.assert_close(terms(torch.zeros_like(expected), queries, CONTEXT), expected)
