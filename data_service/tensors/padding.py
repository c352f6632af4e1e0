"""The size of a list whose length depends on the data. See docs/gpu.md.

A CPU reads the length, which costs it nothing. An accelerator would keep the host waiting for it,
so there the list gets a size that the host already knows to be enough, and ends in padding.

Padding is always the first id that names nothing: `n` in a list of ids below `n`. So it sorts last,
and a table with one more row can be read at it.
"""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

FEWEST_ROWS = 64
CPU_ROW_MULTIPLE = 8  # Matrix products take up to half as long again on other widths.


@dataclass(frozen=True)
class Padding:
    """The rule that sizes such lists on a device."""

    fixed: bool
    """Whether every size follows from numbers on the host. If not, lengths are exact."""

    @classmethod
    def on(cls, device: torch.device) -> Self:
        return cls(fixed=device.type != "cpu")

    def rows(self, count: int) -> int:
        """Round a batch's rows up. Fixed sizes are 64, 96, 128, 192, 256, 384, 512 and so on."""
        if not self.fixed:
            return CPU_ROW_MULTIPLE * math.ceil(count / CPU_ROW_MULTIPLE)
        if count <= FEWEST_ROWS:
            return FEWEST_ROWS
        power_of_two = 2 ** (count - 1).bit_length()
        three_quarters = 3 * power_of_two // 4
        return three_quarters if count <= three_quarters else power_of_two

    def size(self, needed: Tensor, bound: int) -> int:
        """Return the size of a list with `needed` entries, which cannot be more than `bound`."""
        return bound if self.fixed else int(needed)

    def positions(self, mask: Tensor, bound: int | None = None) -> Tensor:
        """Return the ascending positions at which a 1-D mask is true. Padding is `len(mask)`."""
        if mask.is_cpu and not self.fixed:  # NumPy is ten times as fast.
            return torch.from_numpy(mask.numpy().nonzero()[0])
        size = self.size(mask.count_nonzero(), len(mask) if bound is None else bound)
        return torch.nonzero_static(mask, size=size, fill_value=len(mask))[:, 0]

    def distinct(self, keys: Tensor, none: int) -> tuple[Tensor, Tensor]:
        """Return the distinct keys, ascending, and the position of each key among them.

        This is `unique(return_inverse=True)` for keys whose padding is `none`, which must be above
        all real keys. Keys equal to `none` get the position after the last real one.
        """
        sorted_keys, order = keys.sort(stable=True)
        differs_from_previous = functional.pad(sorted_keys.diff() != 0, (1, 0))[: len(keys)]
        positions = differs_from_previous.cumsum(0)
        is_real = sorted_keys < none
        # The leading 0 gives an empty list a maximum.
        real_count = functional.pad((positions + 1) * is_real, (1, 0)).max()
        size = self.size(real_count, len(keys))
        distinct = keys.new_full((size + 1,), none).scatter_(0, positions, sorted_keys)
        return distinct[:size], torch.empty_like(order).scatter_(0, order, positions)


EXACT = Padding(fixed=False)


@dataclass(frozen=True)
class Subset:
    """Some of the ids below n, renumbered from 0. An id's new number is called its place."""

    ids: Tensor  # [size], ascending. Padding is n.
    place: Tensor  # [n + 1]: each id's position in `ids`, or `size` if it is not there.

    @classmethod
    def of(cls, ids: Tensor, below: int, padding: Padding) -> Self:
        """Collect `ids`, which may have any shape, and hold repeats and padding."""
        is_member = ids.new_zeros(below + 1, dtype=torch.bool).index_fill_(0, ids.flatten(), True)
        return cls.where(is_member[:below], padding, bound=ids.numel())

    @classmethod
    def where(cls, is_member: Tensor, padding: Padding, bound: int) -> Self:
        """Collect the ids at which an [n] mask is true. There must be at most `bound` of them."""
        below = len(is_member)
        ids = padding.positions(is_member, bound=min(below, bound))
        size = len(ids)
        place = ids.new_full((below + 1,), size)
        place.scatter_(0, ids, torch.arange(size, device=ids.device))
        place[below:].fill_(size)  # The padding in `ids` has just been written here.
        return cls(ids, place)

    @property
    def size(self) -> int:
        return self.ids.shape[0]
