"""Which cells of a global array some blocks have used, to tell whether they are independent of other blocks."""

from dataclasses import dataclass, field

import numpy as np

from tensorcraft.common.arrays import Array
from tensorcraft.common.division import cdiv
from tensorcraft.sim.shadow import NO_BYTES, Span


@dataclass
class Usage:
    may_have_read: Span = NO_BYTES  # beside the cells that are `used`
    # The two masks cover only the cells from the first that is used to the last.
    start: int = 0
    used: Array = field(default_factory=lambda: np.zeros(0, bool))
    written: Array = field(default_factory=lambda: np.zeros(0, bool))

    @classmethod
    def of_masks(cls, used: Array, written: Array, may_have_read: Span = NO_BYTES, repeats: int = 1) -> "Usage":
        """Each entry of the masks stands for `repeats` cells."""
        if not used.any():
            return cls(may_have_read)
        start, stop = int(used.argmax()), len(used) - int(used[::-1].argmax())
        used, written = (
            mask[start:stop].repeat(repeats) if repeats > 1 else mask[start:stop] for mask in (used, written)
        )
        return cls(may_have_read, start * repeats, used, written)

    @property
    def cells(self) -> slice:
        return slice(self.start, self.start + len(self.used))

    def writes_what_is_used_by(self, other: "Usage", cell_size: int) -> bool:
        low, high = other.may_have_read
        if self._part(self.written, low // cell_size, cdiv(high, cell_size)).any():
            return True
        start, stop = max(self.start, other.start), min(self.cells.stop, other.cells.stop)
        return bool((self._part(self.written, start, stop) & other._part(other.used, start, stop)).any())

    def _part(self, mask: Array, start: int, stop: int) -> Array:
        return mask[max(0, start - self.start) : max(0, stop - self.start)]
