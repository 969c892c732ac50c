"""Asynchronous work that has been issued and not yet waited for, and the barriers that wait for it."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from tensorcraft.common.arrays import Array
from tensorcraft.sim.clocks import EMPTY_VIEW, View
from tensorcraft.sim.lanes import Lanes
from tensorcraft.sim.memory import Access, Region
from tensorcraft.sim.order import Strength
from tensorcraft.sim.vector_clocks import Ticks

# `cp.async` ("copy"), `cp.async.bulk` and `wgmma` each commit their own groups, and wait only for those.
GroupKind = Literal["copy", "bulk", "wgmma"]
# A value of `still_running` that completes every transfer, even one that is not committed yet, as `wait_all` does.
WAIT_ALL = -1

# The rows of the table that says, for each memory cell, which transfers are in flight.
_IN_FLIGHT_ROWS = 3
_WRITE_COUNT, _READ_COUNT, _LATEST_LINE = range(_IN_FLIGHT_ROWS)


@dataclass(frozen=True, eq=False)
class Transfer:
    """An asynchronous access to shared memory. It writes `items` when it completes; with no `items`, it is a read."""

    access: Access
    strength: Strength
    items: Array | None = None
    origins: Array | None = None  # of the uninitialized values among `items`: see undefined.py

    def part(self, chosen: Array) -> "Transfer":
        """The part of this transfer that belongs to the `chosen` lanes."""
        items = None if self.items is None else self.items[chosen]
        origins = None if self.origins is None else self.origins[chosen]
        return Transfer(self.access.part(chosen), self.strength, items, origins)

    def of_lanes(self, ids: Array) -> "Transfer":
        chosen = np.isin(self.access.lanes.ids, ids, kind="table")
        return self if chosen.all() else self.part(chosen)


class Groups:
    """The async-groups of PTX: a thread commits its transfers in numbered groups, and waits for all but the latest."""

    def __init__(self, lanes: int) -> None:
        self.committed = np.zeros(lanes, np.int64)  # how many groups each lane has committed
        self._in_flight: list[tuple[Transfer, Array]] = []  # each transfer, and its group's number in each lane

    def add(self, transfer: Transfer) -> None:
        """Add a transfer to the group that its lanes will commit next."""
        self._in_flight.append((transfer, self.committed[transfer.access.lanes.ids]))

    @property
    def transfers(self) -> list[Transfer]:
        return [transfer for transfer, _ in self._in_flight]

    def has_uncommitted(self, line: int) -> bool:
        """Whether the oldest transfer in flight from this line has yet to be committed."""
        for transfer, groups in self._in_flight:
            if transfer.access.line == line:
                return bool((groups == self.committed[transfer.access.lanes.ids]).any())
        return False

    def blocks_waiting(self, blocks: int) -> Array:
        """For each block of the batch, whether it has a transfer in flight."""
        waiting = np.zeros(blocks, bool)
        for transfer, _ in self._in_flight:
            waiting |= transfer.access.lanes.blocks
        return waiting

    def take(self, lanes: Lanes, still_running: int) -> list[Transfer]:
        """Remove and return these lanes' committed transfers, except those of the latest `still_running` groups."""
        taken, kept = [], []
        for transfer, groups in self._in_flight:
            ids = transfer.access.lanes.ids
            done = lanes.mask.reshape(-1)[ids] & (groups < self.committed[ids] - still_running)
            if done.any():
                taken.append(transfer if done.all() else transfer.part(done))
            if not done.all():
                kept.append((transfer.part(~done), groups[~done]) if done.any() else (transfer, groups))
        self._in_flight = kept
        return taken


@dataclass
class IncomingCopy:
    """Transfers that signal an mbarrier when they complete."""

    # One transfer may signal several barriers. Each comes with the ids of the lanes that signal this one; None is all.
    parts: list[tuple[Transfer, Array | None]] = field(default_factory=list)
    size: int = 0  # the bytes that their completion takes off the barrier's transaction count
    arrivals: int = 0

    @property
    def transfers(self) -> list[Transfer]:
        return [transfer if ids is None else transfer.of_lanes(ids) for transfer, ids in self.parts]


@dataclass(eq=False)
class PhasedBarrier:
    """An mbarrier or a named barrier. A phase completes when all the expected arrivals and bytes have come."""

    block: int  # its position in the batch
    expected: int  # arrivals in each phase
    view: View = EMPTY_VIEW  # covers every release in this phase and in earlier ones: see clocks.py
    agent: int = 0  # the entry of the vector clocks that stands for this barrier's copies
    arrivals: int = 0
    bytes_due: int = 0  # the transaction count, which PTX calls tx-count
    phase: int = 0
    published: View = EMPTY_VIEW  # `view` as it was when the last phase completed; waiting threads acquire this
    incoming: list[IncomingCopy] = field(default_factory=list)
    waiters: set[int] = field(default_factory=set)  # the first lanes of the waits that have passed in this phase
    repeated_wait: int | None = None  # the line of such a wait that brought no news, which suggests a wrong parity
    # The moments of the waits that have passed in this phase, and whether an arrival is known to come after one.
    waits: list[Ticks] = field(default_factory=list)
    has_later_arrival: bool = False

    def update(self, arrivals: int = 0, bytes_due: int = 0) -> None:
        """Add to the two counts, and go to the next phase if the present one is complete."""
        self.arrivals += arrivals
        self.bytes_due += bytes_due
        if self.arrivals >= self.expected and self.bytes_due == 0:
            self.arrivals -= self.expected
            self.phase += 1
            self.published = self.view
            self.waiters.clear()
            self.repeated_wait = None
            self.waits = []
            self.has_later_arrival = False


class AwaitedPhase(NamedTuple):
    """The phase of a named barrier in which a warp arrived. The warp may go on once that phase is complete."""

    barrier: PhasedBarrier
    phase: int


class Conflict(NamedTuple):
    """An access to memory that a transfer in flight is still using."""

    which: int  # the position of the first such lane among the lanes of the access
    line: int  # of the latest transfer to use that memory
    transfer_writes: bool


class Pending:
    """All the asynchronous work and all the barrier state of one batch of blocks."""

    def __init__(self, lanes: int, cell_size: int) -> None:
        self.groups: defaultdict[GroupKind, Groups] = defaultdict(lambda: Groups(lanes))
        self.mbarriers: dict[tuple[int, int], PhasedBarrier] = {}  # by block and address
        self.named_barriers: dict[tuple[int, int], PhasedBarrier] = {}  # by block and barrier number
        self.awaited_phases: dict[int, AwaitedPhase] = {}  # by warp
        self.cluster_arrivals = np.zeros(lanes, np.int64)  # how often each lane has arrived at the cluster barrier
        self.cluster_views: defaultdict[tuple[int, int], View] = defaultdict(lambda: EMPTY_VIEW)  # by cluster and phase
        self.agents = Counter[int]()  # by cluster: how many its mbarriers have taken
        # The mbarriers whose initialization no fence or barrier has followed yet, each with its lane and its line.
        self.unpublished: dict[PhasedBarrier, tuple[int, int]] = {}
        self.has_unordered_arrivals = False  # some arrival at an mbarrier has released nothing
        self.unfenced_accesses: Array | None = None  # see wgmma_fences.py
        # The region and the line of every transfer so far, and whether it writes. This selects a race's advice.
        self.issued: set[tuple[Region, int, bool]] = set()
        self._cell_size = cell_size
        self._in_flight: dict[Region, Array] = {}

    def blocks_loading(self, blocks: int) -> Array:
        """Which blocks have a copy to their shared memory that nothing has waited for."""
        loading = self.groups["copy"].blocks_waiting(blocks)
        for barrier in self.mbarriers.values():
            if barrier.incoming and any(copy.parts for copy in barrier.incoming):
                loading[barrier.block] = True
        return loading

    def publish_mbarriers(self, lanes: Lanes) -> None:
        """These lanes are at a fence or a barrier, after which TMA can see the mbarriers that they have initialized."""
        if self.unpublished:
            is_here = lanes.mask.reshape(-1)
            self.unpublished = {barrier: made for barrier, made in self.unpublished.items() if not is_here[made[0]]}

    def unfinished_bulk_copies(self) -> list[Transfer]:
        loads = [copy.transfers for barrier in self.mbarriers.values() for copy in barrier.incoming if copy.size]
        return self.groups["bulk"].transfers + [transfer for transfers in loads for transfer in transfers]

    def begin(self, transfer: Transfer) -> None:
        """Mark the memory of a transfer as in use."""
        region = transfer.access.region
        if region not in self._in_flight:
            self._in_flight[region] = np.zeros((_IN_FLIGHT_ROWS, region.data.size // self._cell_size), np.int32)
        cells = self._add_to_count(transfer, 1)
        self._in_flight[region][_LATEST_LINE, cells] = transfer.access.line

    def end(self, transfer: Transfer) -> None:
        self._add_to_count(transfer, -1)

    def _add_to_count(self, transfer: Transfer, change: int) -> Array:
        """Change the number of transfers in flight for each cell of this one, and return those cells."""
        cells = transfer.access.cells(self._cell_size)
        row = _READ_COUNT if transfer.items is None else _WRITE_COUNT
        np.add.at(self._in_flight[transfer.access.region][row], cells, np.int32(change))
        return cells

    def conflict(self, access: Access, is_write: bool) -> Conflict | None:
        """A read conflicts with a write in flight. A write conflicts with any transfer in flight."""
        in_flight = self._in_flight.get(access.region)
        if in_flight is None:
            return None
        rows = (_WRITE_COUNT, _READ_COUNT) if is_write else (_WRITE_COUNT,)
        # If the access is dense in its span, it is cheaper to look at all of that in every block.
        start, end = (offset // self._cell_size for offset in access.span)
        spanned = in_flight.reshape(_IN_FLIGHT_ROWS, -1, access.region.stride // self._cell_size)[:, :, start:end]
        if spanned[0].size <= access.lanes.count * access.width and not any(spanned[row].any() for row in rows):
            return None
        cells = access.cells(self._cell_size)
        for row in rows:
            counts = in_flight[row].take(cells)
            if counts.any():
                first = int(np.flatnonzero(counts)[0])
                return Conflict(
                    which=first * access.lanes.count // len(cells),
                    line=int(in_flight[_LATEST_LINE, cells[first]]),
                    transfer_writes=row == _WRITE_COUNT,
                )
        return None
