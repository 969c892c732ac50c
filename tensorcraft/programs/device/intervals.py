"""Sets of bytes, as sorted ranges of addresses."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from tensorcraft.common.arrays import Array


@dataclass(frozen=True)
class Intervals:
    """They do not overlap. An end is exclusive."""

    starts: Array = field(default_factory=lambda: np.empty(0, np.int64))
    ends: Array = field(default_factory=lambda: np.empty(0, np.int64))

    @classmethod
    def of_mask(cls, mask: Array, first: int, unit: int) -> "Intervals":
        """Each element of the mask stands for `unit` bytes, from the address `first` on."""
        edges = first + unit * np.flatnonzero(np.diff(mask, prepend=False, append=False))
        return cls(edges[0::2], edges[1::2])

    @classmethod
    def union(cls, parts: Sequence["Intervals"]) -> "Intervals":
        if len(parts) <= 1:
            return parts[0] if parts else cls()
        starts = np.sort(np.concatenate([part.starts for part in parts]))
        ends = np.sort(np.concatenate([part.ends for part in parts]))
        is_gap = starts[1:] > ends[:-1]
        return cls(np.append(starts[:1], starts[1:][is_gap]), np.append(ends[:-1][is_gap], ends[-1:]))

    def __bool__(self) -> bool:
        return bool(self.starts.size)

    def __contains__(self, address: int) -> bool:
        return self.first_common(Intervals(np.array([address]), np.array([address + 1]))) is not None

    def first_common(self, other: "Intervals") -> int | None:
        """The lowest address that is in both."""
        if not self or not other:
            return None
        following = np.searchsorted(self.ends, other.starts, side="right")  # of ours, the first to end after it starts
        exists = following < self.starts.size
        starts = np.maximum(self.starts[following[exists]], other.starts[exists])
        common = starts[starts < other.ends[exists]]
        return int(common[0]) if common.size else None
