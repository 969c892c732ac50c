"""Find races from the order that barriers give, not from the order in which lanes happened to run.

Each access is stamped with its thread and the number of barriers that thread has passed. A memory cell
remembers its last writer and the two outermost of its latest readers: if any reader is unordered with a
new writer, one of those two is.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tensorcraft.sim.lanes import WARP, Lanes, for_each_lane
from tensorcraft.sim.memory import Access, Region
from tensorcraft.sim.values import Array

# A stamp, from its top bit down: block barriers, warp, warp barriers, lane, atomic, source line.
_BARRIERS, _WARP, _WARP_BARRIERS, _LANE = 43, 38, 18, 13
_ATOMIC = 1 << 12
_LINE = _ATOMIC - 1
_WARP_BARRIER_BITS = (1 << _WARP) - (1 << _WARP_BARRIERS)
_WARP_BITS, _LANE_BITS = 31 << _WARP, 31 << _LANE
# Global memory also keeps a grid-wide identity: block + 1, thread, atomic, source line.
_BLOCK = 23
_BLOCK_BITS = (1 << 63) - (1 << _BLOCK)
_MAX_DEFERRED_LANES = 1 << 21


@dataclass(frozen=True)
class Race:
    which: int  # the offending lane, among those of the access
    other_block: int
    other_thread: int
    other_line: int
    other_wrote: bool


@dataclass(frozen=True)
class _Marks:
    """An access as its memory cells, with the stamp and identity to leave in each."""

    cells: Array
    stamps: Array
    identities: Array
    per_lane: int


class _History:
    def __init__(self, region: Region, cell_size: int) -> None:
        self.cell_size = cell_size
        self.is_global = region.space == "global"
        cells = -(-region.data.size // cell_size)
        # Rows: the writer, the highest reader, and the lowest reader with its sort bits flipped.
        self.stamps = np.zeros((3, cells), np.int64)
        self.identities = np.zeros((3, cells if self.is_global else 0), np.int64)
        self.written = (region.size, 0)
        # Most reads meet a barrier before any write comes near them, and need never be recorded.
        self.deferred: list[tuple[Access, Array, bool]] = []
        self.deferred_lanes = 0


class RaceDetector:
    def __init__(self, cell_size: int) -> None:
        self._cell_size = cell_size
        self._histories: dict[Region, _History] = {}
        self._fenced = np.empty(0, np.int64)

    def start_batch(self, blocks: Array, width: int) -> None:
        for region, history in list(self._histories.items()):
            if history.is_global:
                self._record_reads(history, (0, region.size))
            else:
                del self._histories[region]
        thread = np.arange(width, dtype=np.int64)
        first_stamps = 1 << _BARRIERS | thread // WARP << _WARP | thread % WARP << _LANE
        self._blocks = blocks
        self._stamps = np.tile(first_stamps, (len(blocks), 1))
        self._identities = (blocks[:, None] + 1 << _BLOCK | thread << _LANE).reshape(-1)

    def block_barrier(self, lanes: Lanes, everyone: bool) -> None:
        passed = (self._stamps & ~_WARP_BARRIER_BITS) + (1 << _BARRIERS)
        self._stamps = np.where(lanes.mask, passed, self._stamps)
        if everyone:
            for region, history in self._histories.items():
                if not history.is_global:
                    history.deferred, history.deferred_lanes, history.written = [], 0, (region.size, 0)

    def warp_barrier(self, lanes: Lanes) -> None:
        counts = np.where(lanes.mask, self._stamps & _WARP_BARRIER_BITS, 0)
        highest = for_each_lane(counts.reshape(len(counts), -1, WARP).max(axis=2))
        passed = self._stamps & ~_WARP_BARRIER_BITS | highest + (1 << _WARP_BARRIERS) & _WARP_BARRIER_BITS
        self._stamps = np.where(lanes.mask, passed, self._stamps)

    def fence(self, lanes: Lanes) -> None:
        """A block that issues a device-wide fence is trusted to have published its accesses."""
        self._fenced = np.union1d(self._fenced, self._blocks[lanes.rows])

    def read(self, access: Access, atomic: bool) -> Race | None:
        history = self._history(access.region)
        history.deferred.append((access, self._stamps, atomic))
        history.deferred_lanes += access.lanes.count + 1000  # the record itself takes room too
        if history.deferred_lanes > _MAX_DEFERRED_LANES:
            self._record_reads(history, (0, access.region.size))
        if not _overlap(access.span, history.written):
            return None
        return next(self._conflicts(history, 0, self._marks(history, access, self._stamps, atomic)), None)

    def write(self, access: Access, atomic: bool, changes: Array, overwritten: Array) -> Race | None:
        """Two writes of the same value are harmless, so writers race only where the value `changes`
        or where another lane's value has `overwritten` it within this instruction."""
        history = self._history(access.region)
        self._record_reads(history, access.span)
        marks = self._marks(history, access, self._stamps, atomic)
        race = next(self._conflicts(history, 1, marks), None) or next(self._conflicts(history, 2, marks), None)
        race = race or next(self._conflicts(history, 0, marks, only=changes), None)
        history.stamps[0, marks.cells] = marks.stamps
        if history.is_global:
            history.identities[0, marks.cells] = marks.identities
        history.written = (min(history.written[0], access.span[0]), max(history.written[1], access.span[1]))
        if race is None and overwritten.any():
            race = next(self._conflicts(history, 0, marks, only=overwritten), None)
        return race

    def last_writer(self, region: Region, offset: int) -> tuple[int, int, int] | None:
        """The block, thread and line that last wrote a byte of global memory."""
        history = self._histories.get(region)
        identity = int(history.identities[0, offset // history.cell_size]) if history else 0
        return (*_identify(identity), identity & _LINE) if identity else None

    def _history(self, region: Region) -> _History:
        if region not in self._histories:
            self._histories[region] = _History(region, self._cell_size)
        return self._histories[region]

    def _marks(self, history: _History, access: Access, stamps: Array, atomic: bool) -> _Marks:
        tag = min(access.line, _LINE) | _ATOMIC * atomic
        per_lane = access.width // history.cell_size
        ids, cells = access.lanes.ids, access.index
        if per_lane > 1:
            ids = np.repeat(ids, per_lane)
            cells = (cells[:, None] * per_lane + np.arange(per_lane)).reshape(-1)
        identities = self._identities[ids] | tag if history.is_global else ids
        return _Marks(cells, stamps.reshape(-1)[ids] | tag, identities, per_lane)

    def _record_reads(self, history: _History, span: tuple[int, int]) -> None:
        kept = []
        for access, stamps, atomic in history.deferred:
            if not _overlap(access.span, span) and len(history.deferred) < 512:
                kept.append((access, stamps, atomic))
                continue
            history.deferred_lanes -= access.lanes.count + 1000
            marks = self._marks(history, access, stamps, atomic)
            np.maximum.at(history.stamps[1], marks.cells, marks.stamps)
            np.maximum.at(history.stamps[2], marks.cells, marks.stamps ^ (_WARP_BITS | _LANE_BITS))
            if history.is_global:
                np.maximum.at(history.identities[1], marks.cells, marks.identities)
                np.maximum.at(history.identities[2], marks.cells, marks.identities ^ _BLOCK_BITS)
        history.deferred = kept

    def _conflicts(self, history: _History, row: int, marks: _Marks, only: Array | None = None) -> Iterator[Race]:
        earlier = history.stamps[row].take(marks.cells)
        seen = earlier != 0
        if only is not None:
            seen &= np.repeat(only, marks.per_lane)
        if not seen.any():
            return
        if row == 2:
            earlier ^= _WARP_BITS | _LANE_BITS
        if history.is_global:
            others = history.identities[:, marks.cells]
            others[2] ^= _BLOCK_BITS
            elsewhere = (others ^ marks.identities) >> _BLOCK != 0
            racing = seen & elsewhere[row] & (others[row] & marks.identities & _ATOMIC == 0)
            if self._fenced.size:
                racing &= ~np.isin((others[row] >> _BLOCK) - 1, self._fenced)
            for cell in np.flatnonzero(racing)[:1]:
                other = int(others[row, cell])
                yield Race(int(cell) // marks.per_lane, *_identify(other), other & _LINE, row == 0)
            # Stamps compare only within a block.
            seen &= ~elsewhere[0] if row == 0 else ~(elsewhere[1] | elsewhere[2])
        differs = earlier ^ marks.stamps
        within_warp = (differs & _WARP_BARRIER_BITS == 0) & (differs & _LANE_BITS != 0)
        unordered = (differs >> _BARRIERS == 0) & ((differs & _WARP_BITS != 0) | within_warp)
        for cell in np.flatnonzero(seen & unordered & (earlier & marks.stamps & _ATOMIC == 0))[:1]:
            other = int(earlier[cell])
            thread = (other >> _WARP & 31) * WARP + (other >> _LANE & 31)
            yield Race(int(cell) // marks.per_lane, -1, thread, other & _LINE, row == 0)


def _identify(identity: int) -> tuple[int, int]:
    return (identity >> _BLOCK) - 1, identity >> _LANE & 1023


def _overlap(first: tuple[int, int], second: tuple[int, int]) -> bool:
    return first[0] < second[1] and second[0] < first[1]
