"""The blocks of memory that kernels get from `malloc` and `new`.

Many blocks share one allocation of the heap, so that thousands of threads can each use their own in one step. Between
two blocks lies a gap, where an overrun shows. No address is used twice, so a freed block stays recognizable.
"""

import copy
from collections.abc import Callable

import numpy as np

from tensorcraft.common.arrays import Array
from tensorcraft.common.division import round_up

ALIGNMENT = 16
_ARENA_BYTES = 1 << 20
_LEAST_MARGIN, _MOST_MARGIN = 32, 1024  # on each side of a block; within these limits, as long as the block
# An address belongs to the last block whose `window_start` is not above it, if it is still in that block's arena.
_BLOCK = np.dtype([(name, np.int64) for name in ("window_start", "arena_end", "base", "size", "is_freed")])


class MallocPool:
    def __init__(self, new_arena: Callable[[int], int]) -> None:
        """`new_arena` allocates so many bytes, at an address above all the earlier ones."""
        self._new_arena = new_arena
        self._unused = range(0)
        self._table = np.zeros(1, _BLOCK)  # its first entry stands for no block
        self._count = 1
        self.bytes_in_use = 0
        self.changes = 0  # how often a block was allocated or freed

    @property
    def blocks(self) -> Array:
        return self._table[: self._count]

    def copy(self) -> "MallocPool":
        """For a run that will be taken back."""
        twin = copy.copy(self)
        twin._table = self._table.copy()
        return twin

    def allocate(self, size: int, alignment: int) -> int:
        margin = min(max(size, _LEAST_MARGIN), _MOST_MARGIN)
        needed = alignment + size + 2 * margin
        if needed > len(self._unused):
            length = round_up(needed, _ARENA_BYTES)
            start = self._new_arena(length)
            self._unused = range(start, start + length)
        base = round_up(self._unused.start + margin, alignment)
        if self._count == len(self._table):
            self._table = np.resize(self._table, 2 * self._count)
        self._table[self._count] = self._unused.start, self._unused.stop, base, size, False
        self._count += 1
        self._unused = range(base + size + margin, self._unused.stop)
        self.bytes_in_use += round_up(size, ALIGNMENT)
        self.changes += 1
        return base

    def free(self, number: int) -> None:
        self._table["is_freed"][number] = True
        self.bytes_in_use -= round_up(int(self._table["size"][number]), ALIGNMENT)
        self.changes += 1

    def find(self, addresses: Array) -> Array:
        """For each address, the position in `blocks` of the block that it is in or beside, or else 0."""
        numbers = np.searchsorted(self.blocks["window_start"], addresses, side="right") - 1
        return np.where(addresses < self.blocks["arena_end"][numbers], numbers.clip(min=0), 0)
