"""What a query may and may not see, and what the losses are made of."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from cluster.training.ranks import Ranks
from data_service.history.index import History
from data_service.tensors.padding import Padding
from tests.support import NO_DROPOUT, TINY, small_events, store_of
from trainers.diffutkg.features.context import QueryContextBuilder, TrainingInputs
from trainers.diffutkg.features.names import NameWords
from trainers.diffutkg.model.member import SCALE, Examples
from trainers.diffutkg.model.network import DiffuTKG
from trainers.diffutkg.scoring.baseline import HALF_LIVES, baseline_scores
from trainers.diffutkg.scoring.predictor import Predictor
from trainers.diffutkg.settings import DiffuTKGSettings
from trainers.diffutkg.training.learner import DiffuTKGLearner
from trainers.ops.randomness import key_of

GRAPH = small_events()
WORDS = NameWords.of(GRAPH.entities)
SUBJECTS, RELATIONS = torch.cartesian_prod(torch.arange(12), torch.arange(6)).T.contiguous()
RECIPES = {
    "default": ("default", {"prior.prospects": 2}),
    "best": ("best", {"prior.prospects": 2, "prior.path_events": 60, "model.members": 2}),
    "wide": ("wide", {}),
    "paper": ("paper", {}),
    "chain": ("paper", {"inference.steps": 4}),
}


@pytest.fixture(autouse=True)
def few_are_busiest(monkeypatch):
    """Lower the limit, so that some of the twelve entities are not among the busiest."""
    monkeypatch.setattr("trainers.diffutkg.features.time_step.BUSIEST", 9)


def scorer(recipe, facts, **changes):
    history = History(facts, 12, 3, HALF_LIVES)
    if recipe == "baseline":
        return lambda *query: baseline_scores(history, *query)
    config, recipe_changes = RECIPES[recipe]
    settings = DiffuTKGSettings.load(config, TINY | recipe_changes | changes)
    torch.manual_seed(0)
    model = DiffuTKG(settings, 12, 3, WORDS).eval()
    return Predictor(model, QueryContextBuilder(history, WORDS, settings)).scores


@pytest.mark.parametrize("recipe", [*RECIPES, "baseline"])
@pytest.mark.parametrize("now", [1, 4, 9])
def test_events_at_or_after_a_time_change_no_score_for_it(recipe, now):
    past, other = GRAPH.facts[GRAPH.facts[:, 3] < now], small_events(1, days=30, a_day=20).facts
    expected = scorer(recipe, GRAPH.facts)(SUBJECTS, RELATIONS, now)
    for facts in (past, np.concatenate([past, other[other[:, 3] >= now]])):
        assert torch.equal(scorer(recipe, facts)(SUBJECTS, RELATIONS, now), expected)
    # Whereas the step before does count.
    assert not torch.equal(scorer(recipe, past[:-1])(SUBJECTS, RELATIONS, now), expected)


@pytest.mark.parametrize("fixed", [False, True])
@pytest.mark.parametrize("now", [1, 4])
@pytest.mark.parametrize("recipe", ["default", "best"])
def test_events_at_or_after_a_time_change_no_training_loss_for_it(recipe, fixed, now):
    """Training samples its candidates and, on a GPU, pads its lists: scoring does neither."""
    settings = DiffuTKGSettings.load(recipe, TINY | NO_DROPOUT | RECIPES[recipe][1])
    torch.manual_seed(0)
    model = DiffuTKG(settings, 12, 3, WORDS)
    answers, weights = SUBJECTS.flip(0), torch.full(SUBJECTS.shape, 1 / len(SUBJECTS))

    def losses(facts):
        history = History(facts, 12, 3, HALF_LIVES)
        bound = history.partner_bound(SUBJECTS.numpy())
        training = TrainingInputs(answers, key_of(0), Padding(fixed), bound)
        build = QueryContextBuilder(history, WORDS, settings)
        context = build(SUBJECTS, RELATIONS, torch.tensor(now), training)
        return model(Examples(context, answers, SUBJECTS, weights, answers > 5, torch.tensor(0.5)))

    torch.testing.assert_close(losses(GRAPH.facts), losses(GRAPH.facts[GRAPH.facts[:, 3] < now]))


@pytest.mark.parametrize("recipe", [*RECIPES, "baseline"])
@pytest.mark.parametrize("now", [0, 7])
def test_a_querys_scores_do_not_depend_on_its_batch(recipe, now):
    score = scorer(recipe, GRAPH.facts)
    together = score(SUBJECTS, RELATIONS, now)
    assert together.isfinite().all()
    for rows in (torch.tensor([5]), torch.tensor([70, 3, 3, 41])):
        torch.testing.assert_close(score(SUBJECTS[rows], RELATIONS[rows], now), together[rows])


def test_the_chain_and_the_refinement_change_the_scores():
    one_step = scorer("paper", GRAPH.facts)(SUBJECTS, RELATIONS, 7)
    for changes in ({"inference.steps": 200}, {"inference.refinement": 0}):
        other = scorer("paper", GRAPH.facts, **changes)(SUBJECTS, RELATIONS, 7)
        assert other.isfinite().all()
        assert not torch.allclose(other, one_step, atol=1e-3)


@pytest.mark.parametrize("changes", [{"inference.confidence": False}, {"loss.uncertainty": 0}])
def test_without_the_confidence_every_unseen_answer_loses_all_of_lambda(changes):
    plain, scaled, whole = (
        scorer("paper", GRAPH.facts, **settings)(SUBJECTS, RELATIONS, 7)
        for settings in ({"inference.refinement": 0}, {}, changes)
    )
    is_unseen = scaled < plain
    assert is_unseen.any() and not is_unseen.all()
    assert (plain - whole)[is_unseen].tolist() == pytest.approx([2] * is_unseen.sum(), abs=1e-4)
    assert (scaled > whole)[is_unseen].all()


@pytest.mark.parametrize(("setting", "column"), [("model.relations", 1), ("model.intervals", 3)])
@pytest.mark.parametrize("kept", [True, False])
def test_an_ablation_blinds_the_denoiser(setting, column, kept):
    past = GRAPH.facts[GRAPH.facts[:, 3] < 6]
    changed = past.copy()
    changed[:, column] = (past[:, 1] + 1) % 3 if column == 1 else 2 * past[:, 3]
    changes = {setting: kept, "inference.refinement": 0}
    scores = [scorer("paper", f, **changes)(SUBJECTS, RELATIONS, 12) for f in (past, changed)]
    assert torch.equal(*scores) != kept


@pytest.mark.parametrize("reconstruction", ["cross_entropy", "mse"])
def test_the_losses_follow_from_the_denoisers_output(tmp_path, reconstruction):
    changes = {"loss.reconstruction": reconstruction, "loss.uncertainty": 3}
    settings = DiffuTKGSettings.load("paper", TINY | NO_DROPOUT | changes)
    store = store_of(GRAPH, tmp_path)
    learner = DiffuTKGLearner(settings, store, Ranks())
    batches = learner.samplers(settings, store)[0].batches_for_rank(GRAPH.facts, 0, 1)
    batch = next(batch for batch in batches if batch.rows[0, 3] == 5)
    batch = batch.padded(learner.padding.rows(len(batch.rows)))
    real = torch.from_numpy(batch.weights > 0)
    examples, model, seen = learner.inputs(0, batch), learner.build(0, {}), {}
    model.denoiser.register_forward_hook(lambda _, given, out: seen.update(given=given, out=out[0]))
    model.confidence.register_forward_hook(lambda _, given, out: seen.update(confidence=out[:, 0]))
    losses, table = model(examples), model.entity_table()

    if reconstruction == "mse":
        expected = (SCALE * seen["out"] - table[examples.answers])[real].square().mean()
    else:  # Eq. 6 and 7
        probabilities = (SCALE * seen["out"] @ table.T).softmax(1)
        expected = -probabilities.gather(1, examples.answers[:, None])[real].log().mean()
    torch.testing.assert_close(losses["reconstruction"], expected)

    past = [(s, r, o) for s, r, o, t in GRAPH.facts.tolist() if t < 5]
    repeated = [((o, r // 2, s) if r % 2 else (s, r // 2, o)) in past for s, r, o, _ in batch.rows]
    chance, share = (seen["confidence"] / 0.5).sigmoid(), examples.seen_share  # Eq. 9
    rows = torch.where(
        torch.tensor(repeated), -chance.log() / share, -(1 - chance).log() / (1 - share)
    )
    torch.testing.assert_close(losses["uncertainty"], 3 * rows[real].mean())

    # Eq. 2: other noise moves the target, and moves the history only by the step's embedding.
    target, history, _ = seen["given"]
    model(replace(examples, noise_keys=examples.noise_keys + 1))
    assert not torch.allclose(seen["given"][0], target)
    shift = seen["given"][1] - history
    torch.testing.assert_close(shift, shift[:, :1].expand_as(shift))


@pytest.mark.parametrize("diffusion", [True, False])
def test_without_diffusion_no_noise_reaches_a_score(diffusion):
    scores = [
        scorer("default", GRAPH.facts, **{"model.diffusion": diffusion, "inference.noise": noise})
        for noise in (0, 1)
    ]
    assert torch.equal(*(score(SUBJECTS, RELATIONS, 7) for score in scores)) != diffusion


def test_the_embedding_weight_scales_equation_6_and_not_the_prior():
    none, half, whole = (
        scorer("default", GRAPH.facts, **{"inference.embedding_weight": w})(SUBJECTS, RELATIONS, 7)
        for w in (0, 0.5, 1)
    )
    torch.testing.assert_close(half, (none + whole) / 2)
    assert none.std() > 0
    assert (whole - none).std() > 0


def test_an_empty_shortlist_slot_changes_no_score():
    # Nobody has more than 12 partners, so both shortlists hold the same ones.
    few, many = (
        scorer("default", GRAPH.facts, **{"prior.partners": slots})(SUBJECTS, RELATIONS, 3)
        for slots in (12, 20)
    )
    torch.testing.assert_close(few, many)


def test_a_grown_model_starts_entities_at_zero_and_relations_at_their_directions_mean():
    settings = DiffuTKGSettings.load("default", TINY)
    old, grown = DiffuTKG(settings, 12, 3, WORDS), DiffuTKG(settings, 13, 5, WORDS)
    grown.inherit(old.state_dict())
    assert torch.equal(grown.entities, torch.cat([old.entities, torch.zeros(1, 16)]))
    means = torch.stack([old.relations[0::2].mean(0), old.relations[1::2].mean(0)])
    torch.testing.assert_close(grown.relations, torch.cat([old.relations, means, means]))
