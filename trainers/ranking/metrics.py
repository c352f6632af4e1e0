"""MRR and Hits@k of a set of queries."""

from typing import TYPE_CHECKING

from pydantic import ConfigDict

from cluster.common.records import Record

if TYPE_CHECKING:
    from torch import Tensor


class RankMetrics(Record):
    """Fractions, which are None when there is no query. Files spell `hits_at_1` as `hits@1`."""

    model_config = ConfigDict(alias_generator=lambda name: name.replace("hits_at_", "hits@"))

    mrr: float | None
    hits_at_1: float | None
    hits_at_3: float | None
    hits_at_10: float | None
    queries: int

    def overall(self) -> "RankMetrics":
        """Only the five figures, without whatever a learner has added to them."""
        return RankMetrics(**{name: getattr(self, name) for name in RankMetrics.model_fields})


def summarize(ranks: "Tensor") -> RankMetrics:
    def mean(values: "Tensor") -> float | None:
        return float(values.double().mean()) if len(ranks) else None

    return RankMetrics(
        mrr=mean(1 / ranks),
        hits_at_1=mean(ranks <= 1),
        hits_at_3=mean(ranks <= 3),
        hits_at_10=mean(ranks <= 10),
        queries=len(ranks),
    )
