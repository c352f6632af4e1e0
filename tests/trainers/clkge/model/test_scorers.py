"""The contract that every scorer keeps."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from tests.trainers.clkge.helpers import as_complex
from trainers.clkge.model.scorers import make_scorer

PLAIN = {
    "transe": lambda h, r, t: 3 - np.linalg.norm(h + r - t),
    "complex": lambda h, r, t: (h * r * t.conj()).sum().real,
    "rotate": lambda h, r, t: 3 - np.linalg.norm(h * np.exp(1j * np.angle(r)) - t),
}


@pytest.mark.parametrize("name", PLAIN)
def test_every_scorer_keeps_the_contract(name):
    torch.manual_seed(0)
    scorer, (heads, relations, tails) = make_scorer(name, margin=3), torch.randn(3, 20, 8)

    def score(h, r, t):
        return scorer.against_each(scorer.tail(h, r), t)

    def like(best, others):
        return functional.normalize(others) * best.norm(dim=1, keepdim=True)

    rows = zip(heads.tolist(), relations.tolist(), tails.tolist(), strict=True)
    expected = [PLAIN[name](*map(as_complex, triple)) for triple in rows]
    assert score(heads, relations, tails).tolist() == pytest.approx(expected, abs=1e-4)
    queries = scorer.tail(heads, relations)
    torch.testing.assert_close(
        scorer.against_all(queries, tails), scorer.against_each(queries[:, None], tails)
    )
    # f_t and f_r beat anything else of their length.
    assert (score(heads, relations, queries) > score(heads, relations, like(queries, tails))).all()
    best = scorer.relation(heads, tails)
    assert (score(heads, best, tails) > score(heads, like(best, relations), tails)).all()
    # An exact fit is where a distance has no slope.
    queries.requires_grad_()
    scorer.against_all(queries, queries.detach()).sum().backward()
    assert queries.grad.isfinite().all()
