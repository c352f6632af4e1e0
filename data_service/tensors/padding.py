"""How long a list is made when its length depends on the data. See docs/gpu.md.

A CPU reads the length, which costs it nothing. An accelerator would keep the host waiting for it,
so there the list gets a size that the host already knows to be enough, and ends in padding.

Padding is always the first id that names nothing: `n` in a list of ids below `n`. So it sorts last,
and a table with one more row can be read at it.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

FEWEST_ROWS = 64
CPU_ROW_MULTIPLE = 8  # Matrix products take up to half as long again on other widths.


@dataclass(frozen=True)
class Padding:
    fixed: bool
    """Every size follows from numbers on the host. Otherwise lists have their exact length."""

    @classmethod
    def on(cls, device: torch.device) -> Self:
        return cls(fixed=device.type != "cpu")

    def rows(self, count: int) -> int:
        """The bucket of a batch. Fixed ones are 64, 96, 128, 192, 256, 384, 512 and so on."""
        if not self.fixed:
            return count + -count % CPU_ROW_MULTIPLE
        power = max(FEWEST_ROWS, 1 << (count - 1).bit_length())
        between = 3 * power // 4
        return between if count <= between and power > FEWEST_ROWS else power

    def size(self, needed: Tensor, bound: int) -> int:
        """The size of a list with `needed` entries, which cannot be more than `bound`."""
        return bound if self.fixed else int(needed)

    def positions(self, mask: Tensor, bound: int | None = None) -> Tensor:
        """Where a row of booleans is true, ascending. Padding is `len(mask)`."""
        if mask.is_cpu and not self.fixed:  # NumPy is ten times as fast.
            return torch.from_numpy(mask.numpy().nonzero()[0])
        size = self.size(mask.count_nonzero(), len(mask) if bound is None else bound)
        return torch.nonzero_static(mask, size=size, fill_value=len(mask))[:, 0]

    def distinct(self, keys: Tensor, none: int) -> tuple[Tensor, Tensor]:
        """The distinct keys below `none`, ascending, and the position of each key among them.

        Keys equal to `none` get the position after the last real one. Padding is `none`.
        """
        keys, order = keys.sort(stable=True)
        places = functional.pad(keys.diff() != 0, (1, 0))[: len(keys)].cumsum(0)
        is_real = keys < none
        size = self.size(functional.pad((places + 1) * is_real, (1, 0)).max(), len(keys))
        values = keys.new_full((size + 1,), none).scatter_(0, places, keys)
        return values[:size], torch.empty_like(order).scatter_(0, order, places)


EXACT = Padding(fixed=False)


@dataclass(frozen=True)
class Subset:
    """Some of the ids below n, renumbered from 0."""

    ids: Tensor  # [size], ascending. Padding is n.
    place: Tensor  # [n + 1]: each id's position in `ids`, or `size` if it is not there.

    @classmethod
    def of(cls, ids: Tensor, below: int, padding: Padding) -> Self:
        """`ids` may have any shape, and hold repeats and padding."""
        is_member = ids.new_zeros(below + 1, dtype=torch.bool).index_fill_(0, ids.flatten(), True)
        return cls.where(is_member[:below], padding, bound=ids.numel())

    @classmethod
    def where(cls, is_member: Tensor, padding: Padding, bound: int) -> Self:
        below = len(is_member)
        keys_with_prefix = padding.positions(is_member, bound=min(below, bound))
        place = keys_with_prefix.new_full((below + 1,), len(keys_with_prefix))
        place.scatter_(
            0, keys_with_prefix, torch.arange(len(keys_with_prefix), device=keys_with_prefix.device)
        )
        place[below:].fill_(len(keys_with_prefix))
        return cls(keys_with_prefix, place)

    @property
    def size(self) -> int:
        return self.ids.shape[0]
