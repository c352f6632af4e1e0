"""TransE, ComplEx and RotatE behind one interface.

Every relation has a second row for its inverse, so the paper's f_h(r, t) is f_t(t, r⁻¹). Complex
numbers lie in a row as (real, imaginary) pairs.
"""

from abc import ABC, abstractmethod

import torch
from torch import Tensor


class Scorer(ABC):
    """All arguments are rows of real numbers, [..., width]."""

    @abstractmethod
    def tail(self, heads: Tensor, relations: Tensor) -> Tensor:
        """f_t: the tail that would score best, at the length that it would have."""

    @abstractmethod
    def relation(self, heads: Tensor, tails: Tensor) -> Tensor:
        """f_r: likewise, the relation."""

    @abstractmethod
    def against_all(self, queries: Tensor, candidates: Tensor) -> Tensor:
        """[queries, candidates] scores, where each query is a `tail`."""

    @abstractmethod
    def against_each(self, queries: Tensor, candidates: Tensor) -> Tensor:
        """The score of each query with its own candidate."""


class ComplEx(Scorer):
    """Re⟨h, r, t̄⟩ (Trouillon et al., 2016)."""

    def tail(self, heads: Tensor, relations: Tensor) -> Tensor:
        return _real(_complex(heads) * _complex(relations))

    def relation(self, heads: Tensor, tails: Tensor) -> Tensor:
        return _real(_complex(heads).conj() * _complex(tails))

    def against_all(self, queries: Tensor, candidates: Tensor) -> Tensor:
        return queries @ candidates.T

    def against_each(self, queries: Tensor, candidates: Tensor) -> Tensor:
        return (queries * candidates).sum(-1)


class _Distance(Scorer):
    """The margin less the Euclidean distance, which one matrix product gives for all candidates."""

    def __init__(self, margin: float) -> None:
        self.margin = margin

    def against_all(self, queries: Tensor, candidates: Tensor) -> Tensor:
        lengths = queries.square().sum(1, keepdim=True) + candidates.square().sum(1)
        with torch.autocast(queries.device.type, enabled=False):  # Too much cancels for bf16.
            return self._score(torch.addmm(lengths, queries, candidates.T, alpha=-2))

    def against_each(self, queries: Tensor, candidates: Tensor) -> Tensor:
        return self._score((queries - candidates).square().sum(-1))

    def _score(self, squared_distances: Tensor) -> Tensor:
        return self.margin - squared_distances.clamp(min=1e-12).sqrt()


class TransE(_Distance):
    """h + r ≈ t (Bordes et al., 2013)."""

    def tail(self, heads: Tensor, relations: Tensor) -> Tensor:
        return heads + relations

    def relation(self, heads: Tensor, tails: Tensor) -> Tensor:
        return tails - heads


class RotatE(_Distance):
    """h ∘ r ≈ t, with each of r's numbers taken at modulus 1 (Sun et al., 2019)."""

    def tail(self, heads: Tensor, relations: Tensor) -> Tensor:
        return _real(_complex(heads) * _complex(relations).sgn())

    def relation(self, heads: Tensor, tails: Tensor) -> Tensor:
        return _real((_complex(heads).conj() * _complex(tails)).sgn())


def make_scorer(name: str, margin: float) -> Scorer:
    return {"complex": ComplEx(), "transe": TransE(margin), "rotate": RotatE(margin)}[name]


def _complex(rows: Tensor) -> Tensor:
    return torch.view_as_complex(rows.float().unflatten(-1, (-1, 2)))


def _real(numbers: Tensor) -> Tensor:
    return torch.view_as_real(numbers).flatten(-2)
