"""Shadow memory: what the race detector remembers of the accesses to each cell (a few bytes) of an array.

It keeps the stamp (see order.py) of the last writer. Of the readers it keeps two, the highest and the lowest of the
latest ones: if a block barrier is missing between any reader and a new writer, it is also missing for one of those two.
Warps that signal each other can be ordered one by one, so in such kernels shared memory keeps two for each warp.

A stamp of `BarrierOrder` names no block. So for global memory each stamp comes with an identity, which stays valid for
the whole launch:

    62..23      22..13   12..0
    block + 1   thread   tag

The tag is the number of the access's site, and a stamp in shadow memory has it in the same bits. An entry of 0 means
that there has been no such access.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tensorcraft.common.arrays import Array
from tensorcraft.common.hardware import WARP
from tensorcraft.sim.memory import Access
from tensorcraft.sim.order import LANE_SHIFT, Strength, thread_of
from tensorcraft.sim.ptx import callers_of

TAG_BITS = (1 << LANE_SHIFT) - 1
THREAD_SHIFT = LANE_SHIFT
BLOCK_SHIFT = THREAD_SHIFT + 10  # a block has at most 1024 threads
_BLOCK_BITS = (1 << 63) - (1 << BLOCK_SHIFT)

# These limit the memory that the deferred accesses of one array can take.
_MAX_DEFERRED_LANES = 1 << 21
_MAX_DEFERRED_ACCESSES = 512

Span = tuple[int, int]  # a range of bytes: its start, and its end (exclusive)
NO_BYTES: Span = (1 << 62, 0)


def overlap(first: Span, second: Span) -> bool:
    first_start, first_end = first
    second_start, second_end = second
    return first_start < second_end and second_start < first_end


def covering(first: Span, second: Span) -> Span:
    return min(first[0], second[0]), max(first[1], second[1])


class Sites:
    """Gives a tag to each pair of a source line and a strength."""

    def __init__(self) -> None:
        # The first tags have no line. They serve once all the others are taken.
        self.lines = [0] * len(Strength)
        self.strengths = np.resize(np.array(list(Strength), np.int8), TAG_BITS + 1)
        self._tags: dict[tuple[int, tuple[int, ...], Strength], int] = {}

    def tag(self, line: int, strength: Strength) -> int:
        key = (line, callers_of(line), strength)
        if key not in self._tags:
            if len(self.lines) > TAG_BITS:
                return int(strength)
            self._tags[key] = len(self.lines)
            self.strengths[len(self.lines)] = strength
            self.lines.append(line)
        return self._tags[key]


@dataclass(frozen=True)
class Footprint:
    """An access as the race detector sees it."""

    access: Access
    strength: Strength
    is_write: bool
    tag: int
    cell_size: int
    stamps: Array | None  # of all the batch's lanes, at the time of the access; None if that batch has ended

    @property
    def span(self) -> Span:
        start, end = self.access.span
        offset = self.access.region.storage_offset
        return start + offset, end + offset

    @property
    def cells_per_lane(self) -> int:
        return self.access.width // self.cell_size

    def cells_and_ids(self) -> tuple[Array, Array]:
        """The cells that it touches, and the lane that touches each."""
        cells, ids = self.access.cells(self.cell_size), self.access.lanes.ids
        if offset := self.access.region.storage_offset:
            cells = cells + offset // self.cell_size
        return cells, np.repeat(ids, self.cells_per_lane) if self.cells_per_lane > 1 else ids


class Remembered(NamedTuple):
    """Earlier accesses to the cells of a footprint. A cell may have several, or none."""

    positions: Array  # of each one's cell among the footprint's cells
    stamps: Array
    identities: Array | None


class LastWriters:
    def __init__(self, cells: int, has_identities: bool) -> None:
        self.stamps = np.zeros(cells, np.int64)
        self.identities = np.zeros(cells, np.int64) if has_identities else None
        self.span = NO_BYTES  # covers every write that a read could race with

    def record(self, span: Span, cells: Array, stamps: Array | int | None, identities: Array | None) -> None:
        if stamps is not None:
            self.stamps[cells] = stamps
        if self.identities is not None and identities is not None:
            self.identities[cells] = identities
        self.span = covering(self.span, span)

    def at(self, cells: Array) -> Remembered:
        if self.identities is None:
            stamps = self.stamps.take(cells)
            positions = np.flatnonzero(stamps)
            return Remembered(positions, stamps[positions], None)
        identities = self.identities.take(cells)
        positions = np.flatnonzero(identities)
        return Remembered(positions, self.stamps.take(cells[positions]), identities[positions])

    def forget(self, cells: Array) -> None:
        self.stamps[cells] = 0
        if self.identities is not None:
            self.identities[cells] = 0

    def forget_span(self) -> None:
        """Call it when no later read can race with the writes so far."""
        self.span = NO_BYTES

    def forget_stamps(self) -> None:
        self.stamps = np.zeros(self.stamps.shape, np.int64)  # a new array frees the touched pages


class ConcurrentAccesses:
    """Accesses that do not race with each other, such as reads: the highest and the lowest for each cell.

    Most are followed by a barrier before any conflicting access comes near them, and so never need to be recorded. An
    access therefore waits in a list until one does.

    The lowest is stored with the bits that identify its thread inverted, so that `np.maximum` can update both.
    """

    def __init__(self, cells: int, warps: int, thread_bits: int, has_identities: bool) -> None:
        self._shape = (cells, 2 * warps)
        self._inverted = np.tile([0, thread_bits], warps)
        self._has_identities = has_identities
        self._stamps: Array | None = None
        self._has_stamps = False
        self._identities: Array | None = None
        self._deferred: list[tuple[Footprint, Array]] = []
        self._deferred_lanes = 0

    @property
    def is_empty(self) -> bool:
        return not self._deferred and self._stamps is None

    def add(self, footprint: Footprint, identities: Array) -> None:
        """`identities` has those of all the batch's lanes."""
        self._deferred.append((footprint, identities))
        self._deferred_lanes += footprint.access.lanes.count
        if self._deferred_lanes > _MAX_DEFERRED_LANES or len(self._deferred) > _MAX_DEFERRED_ACCESSES:
            self.record_deferred()

    def at(self, span: Span, cells: Array) -> Remembered | None:
        self.record_deferred(span)
        if self._stamps is None:
            return None
        stamps = self._stamps.take(cells, axis=0)
        if self._identities is None:
            positions, columns = np.nonzero(stamps)
            return Remembered(positions, stamps[positions, columns] ^ self._inverted[columns], None)
        identities = self._identities.take(cells, axis=0)
        positions, columns = np.nonzero(identities)
        identities[:, 1] ^= _BLOCK_BITS
        highest, lowest = identities[positions].T
        stamps, identities = stamps[positions, columns], identities[positions, columns]
        # Stamps and identities are ranked separately. The stamps are the ones to use if they all came from one block.
        is_usable = (stamps != 0) & (((highest ^ lowest) >> BLOCK_SHIFT) == 0)
        stamps = np.where(is_usable, stamps ^ self._inverted[columns], 0)
        stamp_identities = (identities & _BLOCK_BITS) | (thread_of(stamps) << THREAD_SHIFT) | (stamps & TAG_BITS)
        return Remembered(positions, stamps, np.where(is_usable, stamp_identities, identities))

    def record_deferred(self, span: Span | None = None) -> None:
        """Move the deferred accesses that overlap `span`, or all of them, into shadow memory."""
        still_deferred = []
        for footprint, identities in self._deferred:
            if span and not overlap(footprint.span, span):
                still_deferred.append((footprint, identities))
            else:
                self._deferred_lanes -= footprint.access.lanes.count
                self._record(footprint, identities)
        self._deferred = still_deferred

    def _record(self, footprint: Footprint, identities: Array) -> None:
        if self._stamps is None:
            self._stamps = np.zeros(self._shape, np.int64)
            self._identities = np.zeros(self._shape, np.int64) if self._has_identities else None
        cells, ids = footprint.cells_and_ids()
        columns = self._shape[1]
        places = cells * columns
        if footprint.stamps is not None:
            stamps = footprint.stamps.take(ids) | footprint.tag
            if columns > 2:
                places += 2 * (thread_of(stamps) // WARP)
            _keep_extremes(self._stamps, places, stamps, int(self._inverted[1]))
            self._has_stamps = True
        if self._identities is not None:
            _keep_extremes(self._identities, places, identities[ids] | footprint.tag, _BLOCK_BITS)

    def cells_used(self) -> Array:
        """A mask, for global memory."""
        self.record_deferred()
        return np.zeros(self._shape[0], bool) if self._identities is None else self._identities[:, 0] != 0

    def forget_deferred(self) -> None:
        self._deferred = []
        self._deferred_lanes = 0

    def forget_stamps(self, cells: Array | None = None) -> None:
        if self._stamps is None or not self._has_stamps:
            return
        if cells is None:
            self._has_stamps = False
            self._stamps = np.zeros(self._shape, np.int64)  # a new array frees the touched pages
        else:
            self._stamps[cells] = 0


def identities_of(blocks: Array, width: int) -> Array:
    """For each lane of a batch, without a tag."""
    return (((blocks[:, None] + 1) << BLOCK_SHIFT) | (np.arange(width) << THREAD_SHIFT)).reshape(-1)


def _keep_extremes(table: Array, places: Array, values: Array, identifying_bits: int) -> None:
    flat = table.reshape(-1)
    np.maximum.at(flat, places, values)
    np.maximum.at(flat[1:], places, values ^ identifying_bits)


@dataclass
class Shadow:
    """The shadow memory of one array."""

    writers: LastWriters
    readers: ConcurrentAccesses
    # Atomics that are of a narrow scope, or whose result is not used. These do not order each other, so a later access
    # must be compared with more of them than the last.
    reductions: ConcurrentAccesses
    narrowest_reduction: Strength = Strength.DEVICE
