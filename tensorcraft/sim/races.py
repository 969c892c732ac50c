"""Detect data races with the happens-before relation, whatever order the lanes were simulated in.

Each access is compared with the earlier ones that shadow memory (shadow.py) holds for its cells. Two accesses race if
one of them writes, neither happens before the other, and they are not both atomic in a wide enough scope.

Accesses for which there is a quicker proof that they cannot race are deferred: see backlog.py.
"""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

from tensorcraft.common.arrays import Array
from tensorcraft.common.division import cdiv
from tensorcraft.common.hardware import WARP
from tensorcraft.sim.backlog import Backlog, Batch, Entry
from tensorcraft.sim.clocks import NO_BLOCK, ClockOrder, Flag
from tensorcraft.sim.lanes import ALL_LANES, Lanes
from tensorcraft.sim.memory import Access, Region
from tensorcraft.sim.order import BarrierOrder, Strength, thread_of
from tensorcraft.sim.owners import MAX_THREADS, marks_of
from tensorcraft.sim.shadow import (
    BLOCK_SHIFT,
    TAG_BITS,
    THREAD_SHIFT,
    ConcurrentAccesses,
    Footprint,
    LastWriters,
    Remembered,
    Shadow,
    Sites,
    identities_of,
    overlap,
)
from tensorcraft.sim.usage import Usage

# What is missing between the two accesses: any order at all, only the fence after a flag, or only a proxy fence.
Missing = Literal["order", "acquire", "proxy fence"]


class Thread(NamedTuple):
    block: int  # its index in the grid
    thread: int  # its index in the block


class Writer(NamedTuple):
    block: int
    thread: int
    line: int


@dataclass(frozen=True)
class Race:
    """A conflict between the present access and an earlier one, the "other"."""

    which: int  # the position of the racing lane among the lanes of the present access
    strength: Strength
    other: Thread | None  # None for an asynchronous copy
    other_line: int
    other_strength: Strength
    other_wrote: bool
    missing: Missing


class RaceDetector:
    def __init__(self, cell_size: int, needs_clocks: bool, cluster_size: int) -> None:
        self._cell_size = cell_size
        self.needs_clocks = needs_clocks
        self.order: BarrierOrder | ClockOrder = ClockOrder(cluster_size) if needs_clocks else BarrierOrder()
        self._shadows: dict[Region, Shadow] = {}
        self._backlogs: dict[Region, Backlog] = {}
        self._sites = Sites()
        self.flags: defaultdict[Region, dict[int, Flag]] = defaultdict(dict)  # by their place in the region
        # What the kernel has done so far. It selects a race's advice.
        self.has_flags = False  # it has run a fence, or read a flag or a lock
        self.has_partial_warp_barrier = False
        self.has_global_atomics = False  # or other strong accesses to global memory; not noted if it needs clocks

    @property
    def clocks(self) -> ClockOrder:
        assert isinstance(self.order, ClockOrder)
        return self.order

    def start_batch(self, blocks: Array, width: int) -> None:
        """Forget the previous batch, except for its accesses to global memory."""
        self._shadows = {region: shadow for region, shadow in self._shadows.items() if region.space == "global"}
        self.flags = defaultdict(
            dict, {region: held for region, held in self.flags.items() if region.space == "global"}
        )
        self._forget_shared_backlogs()
        if not self.needs_clocks:  # the stamps are about to lose their meaning
            for backlog in self._backlogs.values():
                backlog.end_batch()
            for shadow in self._shadows.values():
                shadow.writers.forget_stamps()
                for accesses in (shadow.readers, shadow.reductions):
                    accesses.record_deferred()
                    accesses.forget_stamps()
        self._batch = Batch(blocks, width)
        self._can_defer = not self.needs_clocks and (int(blocks.max()) + 1) * width <= MAX_THREADS
        self._marks = self._batch.marks()
        self._marks_in_a_block = _marks_in_a_block(len(blocks), width)
        self.order.start_batch(blocks, width)
        self._identities = identities_of(blocks, width)

    def _forget_shared_backlogs(self) -> None:
        self._backlogs = {region: backlog for region, backlog in self._backlogs.items() if region.space == "global"}

    def block_barrier(self, lanes: Lanes, live: Lanes) -> None:
        """If everyone in the batch takes part, no earlier access to shared memory can race with a later one."""
        self.order.block_barrier(lanes, live)
        if lanes.count == live.count and not self.needs_clocks:
            self._forget_shared_backlogs()
            for region, shadow in self._shadows.items():
                if region.space == "shared":
                    shadow.writers.forget_span()
                    shadow.readers.forget_deferred()
                    shadow.reductions.forget_deferred()

    def warp_barrier(self, lanes: Lanes, members: Array, live: Lanes) -> None:
        self.has_partial_warp_barrier |= lanes.where(members != ALL_LANES) is not None
        self.order.warp_barrier(lanes, members, live)

    def take_cost(self) -> int:
        """The work on vector clocks since the last call, in the units of the budget."""
        cost, self.order.cost = self.order.cost, 0
        return cost

    def defer(self, access: Access, strength: Strength, is_write: bool) -> bool:
        """Note an access if it is easy to see that it cannot race. If not, it must go to `read` or `write`."""
        region = access.region
        if self.needs_clocks or region.whole:
            return False
        self.has_global_atomics |= strength >= Strength.BLOCK and region.space == "global"
        if region not in self._backlogs:
            self._backlogs[region] = Backlog(region)
        backlog = self._backlogs[region]
        if not backlog.is_open:
            return False
        entry = Entry(access, is_write, self._sites.tag(access.line, strength), self._batch, self.order.stamps)
        marks = self._marks if region.space == "global" else self._marks_in_a_block
        if not (self._can_defer and strength in (Strength.WEAK, Strength.UNCACHED) and backlog.add(entry, marks)):
            backlog.close()
        if backlog.is_full or not backlog.is_open:
            self._flush(backlog)
        return backlog.is_open

    def _flush(self, backlog: Backlog) -> None:
        for entry in backlog.take_entries():
            self._record(entry)

    def _record(self, entry: Entry) -> None:
        access, batch = entry.access(), entry.batch
        shadow, strength = self._shadow(access.region), Strength(self._sites.strengths[entry.tag])
        footprint = Footprint(access, strength, entry.is_write, entry.tag, self._cell_size, entry.stamps)
        identities = self._identities if batch is self._batch else identities_of(batch.blocks, batch.width)
        if entry.is_write:
            _record_writer(shadow, footprint, *footprint.cells_and_ids(), identities)
        else:
            shadow.readers.add(footprint, identities)

    def note_reader(self, access: Access, strength: Strength) -> None:
        """Record a read without checking it."""
        if not self.defer(access, strength, is_write=False):
            self._shadow(access.region).readers.add(self._footprint(access, strength), self._identities)

    def read(self, access: Access, strength: Strength) -> Race | None:
        """Note a read, and return its first race with an earlier write."""
        shadow, footprint = self._shadow(access.region), self._footprint(access, strength)
        shadow.readers.add(footprint, self._identities)
        if not overlap(footprint.span, shadow.writers.span):
            return None
        cells, ids = footprint.cells_and_ids()
        race = self._first_race(footprint, ids, shadow.writers.at(cells), other_wrote=True)
        return race or self._race_with_reductions(shadow, footprint, cells, ids)

    def write(
        self, access: Access, strength: Strength, changes: Array, overwritten: Array | None, is_reduction: bool
    ) -> Race | None:
        """Note a write, and return its first race with an earlier access or between its own lanes.

        Two writes of the same value are harmless. So a lane races with another writer only if it `changes` the value
        in memory, or if another lane of the same instruction has `overwritten` its value with a different one.
        """
        shadow, footprint = self._shadow(access.region), self._footprint(access, strength, is_write=True)
        cells, ids = footprint.cells_and_ids()
        has_narrow_scope = Strength.BLOCK <= strength < Strength.DEVICE and access.region.space == "global"
        if is_reduction or has_narrow_scope:
            shadow.reductions.add(footprint, self._identities)
            shadow.narrowest_reduction = min(shadow.narrowest_reduction, strength)
        readers = shadow.readers.at(footprint.span, cells)
        is_volatile = strength == Strength.VOLATILE
        race = (
            self._first_race(footprint, ids, readers, other_wrote=False, only=changes if is_volatile else None)
            or self._first_race(footprint, ids, shadow.writers.at(cells), other_wrote=True, only=changes)
            or self._race_with_reductions(shadow, footprint, cells, ids)
        )
        _record_writer(shadow, footprint, cells, ids, self._identities)
        if self.needs_clocks:
            # If the two old readers stayed, they would hide any later reader whose number lies between theirs.
            shadow.readers.forget_stamps(cells)
        if race is None and overwritten is not None and overwritten.any():
            if is_volatile:  # two different values race even so: compare them as accesses that are not atomic
                footprint = replace(footprint, strength=Strength.UNCACHED)
            race = self._first_race(footprint, ids, shadow.writers.at(cells), other_wrote=True, only=overwritten)
        if is_volatile:
            # When several threads store one value, a reader needs to follow only one of them, and we cannot tell which.
            distinct, writers = np.unique(cells, return_counts=True)
            shadow.writers.forget(distinct[writers > 1])
            shadow.writers.forget(cells[np.repeat(~changes, footprint.cells_per_lane)])
        return race

    def note_writer(self, access: Access, strength: Strength, stamp: int | None) -> None:
        """Record a write without checking it. It gets the present stamps of its lanes, unless `stamp` is given."""
        if not self.defer(access, strength, is_write=True):
            footprint = self._footprint(access, strength)
            _record_writer(self._shadow(access.region), footprint, *footprint.cells_and_ids(), self._identities, stamp)

    def last_writer(self, region: Region, offset: int) -> Writer | None:
        """The block, thread and line that last wrote a byte of global memory."""
        if region in self._backlogs:
            self._flush(self._backlogs[region])
        shadow = self._shadows.get(region.storage)
        if shadow is None:
            return None
        written = shadow.writers.at(np.array([(region.storage_offset + offset) // self._cell_size]))
        if not len(written.positions):
            return None
        author = self._author(written, 0, observer=0)
        return author and Writer(*author, int(self._sites.lines[_tags(written)[0]]))

    def usage(self, region: Region) -> Usage:
        """Of an array in global memory, in a launch with no clocks and no global atomics."""
        backlog = self._backlogs.get(region)
        if backlog is None or backlog.is_open:
            return backlog.usage(self._cell_size) if backlog else Usage()
        shadow = self._shadow(region)
        assert shadow.writers.identities is not None
        written = shadow.writers.identities != 0
        return Usage.of_masks(written | shadow.readers.cells_used(), written)

    def _shadow(self, region: Region) -> Shadow:
        storage = region.storage
        if storage not in self._shadows:
            cells = cdiv(storage.data.size, self._cell_size)
            has_identities = storage.space == "global" and not self.needs_clocks
            warps = self._batch.width // WARP if storage.space == "shared" and self.needs_clocks else 1
            self._shadows[storage] = Shadow(
                LastWriters(cells, has_identities),
                ConcurrentAccesses(cells, warps, self.order.thread_bits, has_identities),
                ConcurrentAccesses(cells, warps, self.order.thread_bits, has_identities),
            )
        return self._shadows[storage]

    def _footprint(self, access: Access, strength: Strength, is_write: bool = False) -> Footprint:
        tag = self._sites.tag(access.line, strength)
        return Footprint(access, strength, is_write, tag, self._cell_size, self.order.stamps)

    def _race_with_reductions(self, shadow: Shadow, footprint: Footprint, cells: Array, ids: Array) -> Race | None:
        if shadow.reductions.is_empty or min(footprint.strength, shadow.narrowest_reduction) >= Strength.DEVICE:
            return None
        return self._first_race(footprint, ids, shadow.reductions.at(footprint.span, cells), other_wrote=True)

    def _first_race(
        self, footprint: Footprint, ids: Array, earlier: Remembered | None, other_wrote: bool, only: Array | None = None
    ) -> Race | None:
        """`ids` has the lane of each of the footprint's cells. `only` selects the lanes to check."""
        if earlier is None or not len(earlier.positions):
            return None
        ids = ids[earlier.positions]
        which = earlier.positions // footprint.cells_per_lane
        racing, missing = self._racing(footprint, ids, earlier, other_wrote)
        if only is not None:
            racing &= only[which]
        if not racing.any():
            return None
        first = int(racing.argmax())
        if missing == "order" and self.needs_clocks:
            has_seen_flag = ~self.clocks.unordered(earlier.stamps[[first]], ids[[first]], Strength.UNCACHED)
            missing = "acquire" if has_seen_flag.all() else "order"
        tag = _tags(earlier)[first]
        return Race(
            which=int(which[first]),
            strength=footprint.strength,
            other=self._author(earlier, first, observer=int(ids[first])),
            other_line=self._sites.lines[tag],
            other_strength=Strength(self._sites.strengths[tag]),
            other_wrote=other_wrote,
            missing=missing,
        )

    def _racing(
        self, footprint: Footprint, ids: Array, earlier: Remembered, other_wrote: bool
    ) -> tuple[Array, Missing]:
        """For each earlier access, whether it races with the access of the matching lane in `ids`."""
        strength = footprint.strength
        # A write cannot get old data from a cache, so like an uncached load it needs no fence after the flag.
        racing = self.order.unordered(earlier.stamps, ids, Strength.UNCACHED if footprint.is_write else strength)
        is_remote = None
        if earlier.identities is not None:  # without fences, nothing orders the accesses of two blocks
            is_remote = ((earlier.identities ^ self._identities[ids]) >> BLOCK_SHIFT) != 0
            racing |= is_remote

        if strength >= Strength.BLOCK and racing.any():
            needed_scope: Array | Strength = Strength.BLOCK
            if self.needs_clocks:
                needed_scope = self.clocks.narrowest_scope(earlier.stamps, ids)
            elif is_remote is not None:
                needed_scope = np.where(is_remote, Strength.DEVICE, Strength.BLOCK)
            racing &= np.minimum(self._sites.strengths[_tags(earlier)], strength) < needed_scope

        if strength == Strength.ASYNC and not footprint.is_write and not racing.any():
            is_generic = self._sites.strengths[_tags(earlier)] != Strength.ASYNC
            if is_generic.any():
                return is_generic & self.clocks.lacks_proxy_fence(earlier.stamps, ids), "proxy fence"
        return racing, "order"

    def _author(self, earlier: Remembered, position: int, observer: int) -> Thread | None:
        """The thread of an earlier access. If its stamp names no block, that is the block of the lane `observer`."""
        if earlier.identities is not None:
            block_field, rest = divmod(int(earlier.identities[position]), 1 << BLOCK_SHIFT)
            return Thread(block_field - 1, rest >> THREAD_SHIFT)
        stamp = earlier.stamps[position]
        own_block = int(self._batch.blocks[observer // self._batch.width])
        block = self.clocks.block_of(int(stamp)) if self.needs_clocks else own_block
        return None if block == NO_BLOCK else Thread(block, int(thread_of(stamp)))


@lru_cache(maxsize=8)
def _marks_in_a_block(blocks: int, width: int) -> Array:
    """In shared memory, only the threads of one block need to be told apart."""
    return np.tile(marks_of(np.arange(width)), (blocks, 1))


def _record_writer(
    shadow: Shadow, footprint: Footprint, cells: Array, ids: Array, identities: Array, stamp: int | None = None
) -> None:
    """`identities` has those of all the batch's lanes."""
    stamps: Array | int | None = None
    if stamp is not None:
        stamps = stamp | footprint.tag
    elif footprint.stamps is not None:
        stamps = footprint.stamps.take(ids) | footprint.tag
    tagged = None if shadow.writers.identities is None else identities.take(ids) | footprint.tag
    shadow.writers.record(footprint.span, cells, stamps, tagged)


def _tags(earlier: Remembered) -> Array:
    return (earlier.stamps if earlier.identities is None else earlier.identities) & TAG_BITS
