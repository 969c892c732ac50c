"""Accesses that are known not to race, and that have not been recorded in shadow memory.

Shadow memory (shadow.py) is slow and large, and is needed only once two threads use one cell and one of them writes.
Until then an array's accesses wait in its backlog. Most are never recorded, because a barrier or the end of the launch
comes first. Those to global memory may wait long, so they are packed.
"""

from dataclasses import dataclass

import numpy as np

from tensorcraft.common.arrays import Array
from tensorcraft.sim.lanes import Lanes
from tensorcraft.sim.memory import Access, Region, RepeatedAccess
from tensorcraft.sim.owners import Owners, marks_of
from tensorcraft.sim.shadow import NO_BYTES, Span, covering, overlap
from tensorcraft.sim.usage import Usage

# A backlog may take about as much memory as the shadow memory that it saves.
_BYTES_FOR_EACH_BYTE = 4
_LEAST_BYTES = 1 << 25
_BYTES_OF_AN_ENTRY = 512  # beside its arrays
_BYTES_OF_AN_UNPACKED_LANE = 24
_MAX_UNPACKED_BYTES = 1 << 20  # the accesses of a small launch are not worth packing


class Batch:
    """The blocks that ran together."""

    def __init__(self, blocks: Array, width: int) -> None:
        self.blocks, self.width = blocks, width

    def marks(self) -> Array:
        """Tells each thread from all the others of the launch: see owners.py."""
        return marks_of(self.blocks * self.width)[:, None] + 2 * np.arange(self.width, dtype=np.uint32)


class PackedAccess:
    """An access to global memory. Its indices are usually a part for each block plus a part for each thread."""

    __slots__ = ("_by_block", "_by_thread", "_mask", "_region", "_shape", "_width", "size", "span")

    def __init__(self, access: Access, patterns: dict[bytes, Array]) -> None:
        """`patterns` has the parts for each thread that earlier accesses had, so that each is kept once."""
        lanes = access.lanes
        self._region, self._width, self.span = access.region, access.width, access.span
        self._shape = lanes.mask.shape
        self._mask = None if lanes.full else np.packbits(lanes.mask)
        self._by_block: Array | int = access.span[0] // access.width
        self._by_thread: Array | None = None  # None if the lanes access one element after another
        self.size = 0 if self._mask is None else self._mask.nbytes
        if access.run is not None:
            self._by_block = access.run.start
            return
        if lanes.full:
            index = access.index.reshape(self._shape)
            pattern = index[0] - index[0, 0]
            if (index - index[:, :1] == pattern).all():
                self._by_block = index[:, :1].copy()
                self._by_thread = patterns.setdefault(pattern.tobytes(), pattern)
                self.size += self._by_block.nbytes + (2 * pattern.nbytes if self._by_thread is pattern else 0)
                return
        narrowest = np.min_scalar_type((access.span[1] - access.span[0]) // access.width + 1)
        self._by_thread = (access.index - self._by_block).astype(narrowest)
        self.size += self._by_thread.nbytes

    def unpack(self) -> Access:
        mask = np.ones(self._shape, bool)
        if self._mask is not None:
            mask = np.unpackbits(self._mask, count=mask.size).view(bool).reshape(self._shape)
        lanes = Lanes(mask)
        by_thread = np.arange(lanes.count) if self._by_thread is None else self._by_thread.astype(np.int64)
        offsets = (self._by_block + by_thread).reshape(-1) * self._width
        return Access(self._region, lanes, offsets, self._width, 1, 0, self.span)  # an entry's tag has the line


@dataclass(slots=True)
class Entry:
    kept: Access | PackedAccess
    is_write: bool
    tag: int
    batch: Batch
    stamps: Array | None  # of the batch's lanes, at the time of the access; None once the batch has ended

    def access(self) -> Access:
        return self.kept.unpack() if isinstance(self.kept, PackedAccess) else self.kept


class Backlog:
    """The accesses to one array: in a whole launch if it is global, and since the last barrier if it is shared."""

    def __init__(self, region: Region) -> None:
        self._is_global = region.space == "global"
        self._capacity = max(_LEAST_BYTES, _BYTES_FOR_EACH_BYTE * region.size)
        self._entries: list[Entry] = []
        self._size = self._stamp_bytes = 0
        self._patterns: dict[bytes, Array] = {}
        self._last_packed: tuple[Array, PackedAccess] | None = None  # with the index that it was made from
        self._owners: Owners | None = None
        self._written = NO_BYTES
        # A read is claimed only when a write comes near it.
        self._unclaimed: list[Entry] = []
        self._unclaimed_span = self._dropped_span = NO_BYTES
        self.is_open = True  # whether it still takes accesses

    def add(self, entry: Entry, marks: Array) -> bool:
        """Take an access if it cannot race. Otherwise the backlog must be closed."""
        access = entry.access()
        if entry.is_write:
            is_safe = self._claim_reads_near(access.span, entry.batch, marks) and self._claim(access, marks, True)
            self._written = covering(self._written, access.span)
        elif overlap(access.span, self._written):
            is_safe = self._claim(access, marks, False)
        else:
            is_safe = True
            self._unclaimed.append(entry)
            self._unclaimed_span = covering(self._unclaimed_span, access.span)
        if not is_safe:
            return False
        self._keep(entry, access)
        return True

    def _keep(self, entry: Entry, access: Access) -> None:
        previous = self._entries[-1] if self._entries else None
        if entry.stamps is not None and not (previous and previous.stamps is entry.stamps):
            self._stamp_bytes += entry.stamps.nbytes
        size = _BYTES_OF_AN_UNPACKED_LANE * access.lanes.count + access.lanes.mask.nbytes
        if isinstance(access, RepeatedAccess):
            entry.kept = RepeatedAccess(access.first, access.lanes, access.line)  # without the arrays for every block
            if previous and isinstance(previous.kept, Access) and previous.kept.lanes is access.lanes:
                size = _BYTES_OF_AN_UNPACKED_LANE * access.first.lanes.count
        elif self._is_global and self._size + size > _MAX_UNPACKED_BYTES:
            entry.kept, size = self._pack(access)
        self._entries.append(entry)
        self._size += _BYTES_OF_AN_ENTRY + size

    def _pack(self, access: Access) -> tuple[PackedAccess, int]:
        """Return it with the memory that it adds. Accesses to the same addresses often come in a row."""
        if self._last_packed and self._last_packed[0] is access.index:
            return self._last_packed[1], 0
        packed = PackedAccess(access, self._patterns)
        self._last_packed = (access.index, packed)
        return packed, packed.size

    @property
    def is_full(self) -> bool:
        return self._size + self._stamp_bytes > self._capacity

    def _claim(self, access: Access, marks: Array, is_write: bool) -> bool:
        self._owners = self._owners or Owners(access)
        return self._owners.claim(access, marks, is_write)

    def _claim_reads_near(self, span: Span, batch: Batch, marks: Array) -> bool:
        if overlap(span, self._dropped_span):
            return False
        if not overlap(span, self._unclaimed_span):
            return True
        reads, self._unclaimed, self._unclaimed_span = self._unclaimed, [], NO_BYTES
        return all(
            self._claim(read.access(), marks if read.batch is batch else read.batch.marks(), False) for read in reads
        )

    def usage(self, cell_size: int) -> Usage:
        """It is complete only while the backlog is open."""
        unclaimed = covering(self._unclaimed_span, self._dropped_span)
        return self._owners.usage(cell_size, unclaimed) if self._owners else Usage(unclaimed)

    def end_batch(self) -> None:
        self._stamp_bytes = 0
        for entry in reversed(self._entries):
            if entry.stamps is None:
                break
            entry.stamps = None

    def take_entries(self) -> list[Entry]:
        """To record them in shadow memory. The reads that were not claimed can then no longer be."""
        entries = self._entries
        self._dropped_span = covering(self._dropped_span, self._unclaimed_span)
        self._entries, self._patterns = [], {}
        self._size = self._stamp_bytes = 0
        self._unclaimed, self._unclaimed_span = [], NO_BYTES
        return entries

    def close(self) -> None:
        self._owners, self.is_open = None, False
