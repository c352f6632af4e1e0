"""From scores to filtered ranks, the same for every learner. See docs/evaluation.md."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from cluster.common.errors import DivergedError
from cluster.training.ranks import Ranks
from cluster.training.threads import run_in_threads
from data_service.tensors.ragged import keys_with_prefix

Pairs = tuple[Tensor, Tensor]
"""(query, entity): positions in a matrix of scores."""

SCORES_AT_ONCE = 2**22
# Every chunk reads the whole entity table, so very small chunks would spend their time on that.
FEWEST_AT_ONCE = 16
CHUNKS_AT_ONCE = 4  # The most CPU threads that each rank a chunk. Each holds its own scores.


class KnownAnswers:
    """The true answers of every question. A question is any non-negative integer key."""

    def __init__(self, questions: Tensor, answers: Tensor, entities: int) -> None:
        self._entities = entities
        self._keys = (questions * entities + answers).unique()

    def of(self, questions: Tensor) -> Pairs:
        """Each known answer, with the position in `questions` of the question that it answers."""
        query, positions = keys_with_prefix(self._keys, questions, self._entities)
        return query, self._keys[positions] % self._entities


def rank_answers(scores: Tensor, answers: Tensor, filters: Sequence[Pairs] = ()) -> Tensor:
    """[queries, 1 + filters]: each answer's raw rank, then its rank under each filter.

    Ties take their mean rank. A filter lists true answers, which do not count against the one
    that is asked for. A row with a NaN score has NaN ranks.
    """
    own = scores.gather(1, answers[:, None])
    # A rival counts 1 if it scores higher, 1/2 if equal and 0 if lower: (sign + 1) / 2.
    # Equal infinities differ by NaN, whose sign is 0: a tie, as it should be.
    signs = (scores - own).sign_()
    raw = 1 + (signs.sum(1).double() + scores.shape[1] - 1) / 2
    raw[scores.amax(1).isnan()] = torch.nan
    ranks = [raw]
    for query, entity in filters:
        rival = (entity != answers[query]) & (entity < scores.shape[1])
        query, entity = query[rival], entity[rival]
        ranks.append(raw.index_add(0, query, -(signs[query, entity].double() + 1) / 2))
    return torch.stack(ranks, dim=1)


def rank_all(
    chunks: Sequence[Tensor], rank_chunk: Callable[[Tensor], Tensor], columns: int, ranks: Ranks
) -> Tensor:
    """[queries, columns] ranks, the same on every worker, each computed by exactly one.

    `chunks` divides the positions of the queries between calls of `rank_chunk`.
    """
    found = torch.zeros(sum(map(len, chunks)), columns, dtype=torch.float64, device=ranks.device)

    @torch.no_grad()
    def fill(chunk: Tensor) -> None:
        found[chunk] = rank_chunk(chunk)

    run_in_threads(fill, ranks.share_of(chunks), CHUNKS_AT_ONCE if found.is_cpu else 1)
    return require_numbers(ranks.all_reduce_sum(found))


def require_numbers(found: Tensor) -> Tensor:
    """Refuse NaN ranks. Call this after the sum over the workers, so that all stop together."""
    if broken := int(found.isnan().any(1).sum()):
        raise DivergedError(
            f"The model gave NaN scores for {broken} of {len(found)} queries. "
            "Lower train.learning_rate, or set train.clip."
        )
    return found


def chunk_size(entities: int) -> int:
    """How many queries to score at once against that many candidates."""
    return max(FEWEST_AT_ONCE, SCORES_AT_ONCE // entities)
