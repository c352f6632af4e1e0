"""TransE, ComplEx and RotatE behind one interface, which a user's own scorer has too.

Every relation has a second row for its inverse, so the paper's f_h(r, t) is f_t(t, r⁻¹). Complex
numbers lie in a row as (real, imaginary) pairs.
"""

from abc import ABC, abstractmethod
from pkgutil import resolve_name

import torch
from torch import Tensor

from cluster.common.errors import InputError


class Scorer(ABC):
    """A scoring function. All arguments are rows of real numbers, [..., width].

    A fact scores by how well its tail matches the tail that its head and relation predict. The
    match is a dot product, unless a subclass overrides both `against_` methods.
    """

    def __init__(self, margin: float) -> None:
        self.margin = margin

    @abstractmethod
    def tail(self, heads: Tensor, relations: Tensor) -> Tensor:
        """Return the paper's f_t: the tail that a head and a relation predict."""

    @abstractmethod
    def relation(self, heads: Tensor, tails: Tensor) -> Tensor:
        """Return the paper's f_r: the relation that a head and a tail predict, for transfer."""

    def against_all(self, queries: Tensor, candidates: Tensor) -> Tensor:
        """Return [queries, candidates] scores. Each query is a result of `tail`."""
        return queries @ candidates.T

    def against_each(self, queries: Tensor, candidates: Tensor) -> Tensor:
        """Return [queries] scores: each query's with the candidate in the same row."""
        return (queries * candidates).sum(-1)


class ComplEx(Scorer):
    """Scores a fact as Re⟨h, r, t̄⟩ (Trouillon et al., 2016)."""

    def tail(self, heads: Tensor, relations: Tensor) -> Tensor:
        return _real(_complex(heads) * _complex(relations))

    def relation(self, heads: Tensor, tails: Tensor) -> Tensor:
        return _real(_complex(heads).conj() * _complex(tails))


class _DistanceScorer(Scorer):
    """Scores a tail as the margin less its Euclidean distance from the predicted one."""

    def against_all(self, queries: Tensor, candidates: Tensor) -> Tensor:
        # ‖q - c‖² = ‖q‖² + ‖c‖² - 2 q·c, so one matrix product serves all candidates.
        squared_norms = queries.square().sum(1, keepdim=True) + candidates.square().sum(1)
        with torch.autocast(queries.device.type, enabled=False):  # Too much cancels for bf16.
            return self._score(torch.addmm(squared_norms, queries, candidates.T, alpha=-2))

    def against_each(self, queries: Tensor, candidates: Tensor) -> Tensor:
        return self._score((queries - candidates).square().sum(-1))

    def _score(self, squared_distances: Tensor) -> Tensor:
        # The square root has an infinite gradient at 0, which an exact fit would reach.
        return self.margin - squared_distances.clamp(min=1e-12).sqrt()


class TransE(_DistanceScorer):
    """A relation is a translation: h + r ≈ t (Bordes et al., 2013)."""

    def tail(self, heads: Tensor, relations: Tensor) -> Tensor:
        return heads + relations

    def relation(self, heads: Tensor, tails: Tensor) -> Tensor:
        return tails - heads


class RotatE(_DistanceScorer):
    """A relation is a rotation: h ∘ r ≈ t, with r's numbers at modulus 1 (Sun et al., 2019)."""

    def tail(self, heads: Tensor, relations: Tensor) -> Tensor:
        return _real(_complex(heads) * _complex(relations).sgn())

    def relation(self, heads: Tensor, tails: Tensor) -> Tensor:
        return _real((_complex(heads).conj() * _complex(tails)).sgn())


BUILT_IN: dict[str, type[Scorer]] = {"complex": ComplEx, "transe": TransE, "rotate": RotatE}


def make_scorer(name: str, margin: float) -> Scorer:
    """Make a built-in scorer, or the one that `name` gives as `module:Class`."""
    if name in BUILT_IN:
        return BUILT_IN[name](margin)
    try:
        scorer_class = resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise InputError(
            f"model.scorer={name} cannot be imported: {error}. Install it on every node, "
            "or give the job a --working-dir that holds it."
        ) from None
    # The name may come from someone else's model, so nothing but a scorer is ever called.
    if not (isinstance(scorer_class, type) and issubclass(scorer_class, Scorer)):
        raise InputError(f"model.scorer={name} is not a subclass of trainers.clkge.Scorer.")
    if missing_methods := scorer_class.__abstractmethods__:
        raise InputError(f"model.scorer={name} lacks the method {min(missing_methods)}.")
    return scorer_class(margin)


def _complex(rows: Tensor) -> Tensor:
    return torch.view_as_complex(rows.float().unflatten(-1, (-1, 2)))


def _real(numbers: Tensor) -> Tensor:
    return torch.view_as_real(numbers).flatten(-2)
