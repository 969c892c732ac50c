"""A quick proof that accesses to an array cannot race: each cell that is written has only one thread that uses it.

That holds for most arrays in global memory during a whole launch, and for most shared arrays from one barrier to the
next. It takes one small number for each cell, where the exact test (races.py) takes six large ones.
"""

import numpy as np

from tensorcraft.common.arrays import Array
from tensorcraft.common.division import cdiv
from tensorcraft.sim.memory import Access, RepeatedAccess
from tensorcraft.sim.shadow import Span
from tensorcraft.sim.usage import Usage

# An entry is 0 if no thread has used the cell. Otherwise it is the thread's mark, which is even, plus 1 after a write.
_WRITTEN = 1
MAX_THREADS = 2**31 - 2
_SEVERAL_READERS = np.uint32(2 * (MAX_THREADS + 1))


def marks_of(threads: Array) -> Array:
    return (2 * (threads + 1)).astype(np.uint32)


class Owners:
    """The thread that has used each cell. A cell is as wide as the narrowest access so far."""

    def __init__(self, first: Access) -> None:
        region = first.region
        # While all the blocks of a batch do the same in shared memory, the first block stands for them all.
        self._blocks = len(first.lanes.mask) if isinstance(first, RepeatedAccess) else 1
        self._cell_size = first.width
        size = region.stride if self._blocks > 1 else max(region.data.size, region.stride)
        self._table = np.zeros(cdiv(size, first.width), np.uint32)

    def claim(self, access: Access, marks: Array, is_write: bool) -> bool:
        """Note an access, and return whether the proof still holds. `marks` has one for each lane of the batch."""
        if self._blocks > 1:
            if isinstance(access, RepeatedAccess):
                access, marks = access.first, marks[:1]
            else:
                self._table, self._blocks = np.tile(self._table, self._blocks), 1
        if access.width < self._cell_size:
            self._table, self._cell_size = self._table.repeat(self._cell_size // access.width), access.width
        marks = access.lanes.pick(marks)
        cells = access.run or access.index
        if access.width > self._cell_size:
            cells, marks = access.cells(self._cell_size), marks.repeat(access.width // self._cell_size)
        return self._write(cells, marks | _WRITTEN) if is_write else self._read(cells, marks)

    def usage(self, cell_size: int, may_have_read: Span) -> Usage:
        written = (self._table.astype(np.uint8) & _WRITTEN).view(bool)
        return Usage.of_masks(self._table != 0, written, may_have_read, self._cell_size // cell_size)

    def _at(self, cells: Array | slice) -> Array:
        return self._table[cells] if isinstance(cells, slice) else self._table.take(cells)

    def _write(self, cells: Array | slice, entries: Array) -> bool:
        before = self._at(cells)
        if before.any() and (((before | _WRITTEN) != entries) & (before != 0)).any():
            return False
        self._table[cells] = entries
        return isinstance(cells, slice) or bool((self._at(cells) == entries).all())

    def _read(self, cells: Array | slice, marks: Array) -> bool:
        before, entries = self._at(cells), marks
        if before.any():
            is_own = (before ^ marks) <= _WRITTEN
            if is_own.all():
                return True
            if (before & _WRITTEN * ~is_own).any():
                return False
            entries = np.where(is_own, before, np.where(before == 0, marks, _SEVERAL_READERS))
        self._table[cells] = entries
        if not isinstance(cells, slice) and (is_shared := self._at(cells) != entries).any():
            self._table[cells[is_shared]] = _SEVERAL_READERS
        return True
