"""Count what a launch does, by source line, in the units that a profiler uses."""

import operator
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tensorcraft.common.arrays import Array
from tensorcraft.common.hardware import BANKS, SECTOR, WARP
from tensorcraft.sim.lanes import IDLE_LANE, BulkLanes, Lanes
from tensorcraft.sim.logged_values import LoggedValues, ValueLog
from tensorcraft.sim.memory import Access, Region
from tensorcraft.sim.merging import merged_width

_MAX_LOGGED_LANES = 1 << 21  # limits the memory that the access log takes
BANK_BYTES = 4
_WHOLE_KERNEL = 0  # the line number for counts that belong to no single line

# Limits on the cache of bank conflicts.
_MAX_CACHED_LANES = 4096
_MAX_CACHED_PATTERNS = 4096

# The two kinds of work that a phase between barriers can contain. They are the rows of two arrays in `Counters`.
_WORK_KINDS = 2
_STORES_TO_SHARED, _COMPUTES = range(_WORK_KINDS)


class LineWork(NamedTuple):
    """What one lane executes for one source line, in one segment of a basic block."""

    line: int
    instructions: int
    flops: int
    matrix_flops: int  # the part of `flops` that runs on tensor cores


@dataclass
class Traffic:
    """Loads or stores in one memory space. A request is one instruction of one warp."""

    requests: int = 0
    accesses: int = 0  # one for each lane of a request
    bytes: int = 0  # the bytes that the lanes asked for
    sectors: int = 0  # global memory: distinct 32-byte sectors in each request
    conflicts: int = 0  # shared memory: wavefronts beyond the fewest that the request's width needs

    def __add__(self, other: "Traffic") -> "Traffic":
        return Traffic(*map(operator.add, vars(self).values(), vars(other).values()))


class ArrayUse(NamedTuple):
    """The loads, or the stores, of one array in global memory."""

    array: str
    is_store: bool


class TrafficByArray(dict[ArrayUse, Traffic]):
    def __add__(self, other: "TrafficByArray") -> "TrafficByArray":
        return TrafficByArray({use: self.get(use, Traffic()) + other.get(use, Traffic()) for use in self | other})


class Counts:
    """The counts of one source line, or their sum over many lines."""

    def __init__(self) -> None:
        self.global_loads, self.global_stores = Traffic(), Traffic()
        self.shared_loads, self.shared_stores = Traffic(), Traffic()
        self.by_array = TrafficByArray()  # the global loads and stores again
        self.local_bytes = 0  # loads and stores of arrays that the compiler could not keep in registers
        self.instructions = 0  # per warp
        self.flops = 0
        self.matrix_flops = 0  # the part of `flops` that runs on tensor cores
        self.idle_flops = 0  # the FLOPs that the inactive lanes of active warps could have done
        self.load_runs = 0  # per lane: runs of global loads with no store between them
        self.atomics = 0  # per lane
        self.overlapped_flops = 0  # FLOPs between a global load and the next store to shared memory or wait
        self.barriers = 0  # per block
        self.bulk_accesses = 0  # accesses by the TMA or by a `wgmma`; the log leaves these out
        self.divergent_branches = 0  # per warp
        self.tiles = 0  # see Counters.barrier
        self.threads = 0
        self.squared_flops = 0.0  # the sum over threads of the square of each one's FLOPs
        self.producer_bytes = 0  # loaded by TMA for warps that issue no matrix instruction

    @property
    def working_threads(self) -> float:
        """How many threads share the arithmetic, as a participation ratio.

        It is n if n threads do equal parts. Threads that do nothing, or very little, hardly change it.
        """
        return self.flops**2 / self.squared_flops if self.flops else 0.0

    def of_array(self, use: ArrayUse) -> "Counts":
        """Only that part of the global traffic."""
        part = Counts()
        setattr(part, "global_stores" if use.is_store else "global_loads", self.by_array.get(use, Traffic()))
        return part

    def intensity(self, flops: float) -> float:
        """Operations for each byte of the sectors that global loads ask for."""
        return flops / (SECTOR * max(1, self.global_loads.sectors))

    @classmethod
    def sum(cls, parts: Iterable["Counts"]) -> "Counts":
        total = cls()
        for part in parts:
            for name, value in vars(part).items():
                setattr(total, name, getattr(total, name) + value)
        return total


@dataclass(frozen=True)
class LoggedAccess:
    """What the threads of the first block touched in one instruction."""

    line: int
    array: str
    space: str
    is_store: bool
    width: int
    phase: int  # how many barriers the block had passed
    threads: Array
    offsets: Array  # bytes from the array's start
    addresses: Array
    is_copy: bool = False  # whether it is the load or the store of a `cp.async`
    after: tuple[str, ...] = ()  # what came since the previous access, in order: a "barrier", a "wait" for copies
    fault: str = ""  # why these threads' access was not made: "out_of_bounds" or "misaligned"
    values: LoggedValues | None = None  # None for a fault


def is_log_full(log: Iterable[LoggedAccess]) -> bool:
    """Whether later accesses were left out of the log."""
    return sum(len(entry.threads) + WARP for entry in log) >= _MAX_LOGGED_LANES


class Counters:
    """Collects the counts and the access log while a launch runs."""

    def __init__(self) -> None:
        self.lines: defaultdict[int, Counts] = defaultdict(Counts)
        self.log: list[LoggedAccess] = []
        self.neighbours: frozenset[int] = frozenset()  # accesses that may merge with the running one: see merging.py
        self.is_copying = False  # whether the running instruction is a `cp.async`
        self._syncs_since_access: dict[str, None] = {}  # an ordered set, for `LoggedAccess.after`
        self._logged_lanes = 0
        self._values = ValueLog()
        self._batches = 0
        self._conflict_cache: dict[tuple[int, bytes], int] = {}  # by width and addresses

    def start_batch(self, blocks: int, threads: int) -> None:
        """`threads` is the size of a block, rounded up to whole warps."""
        self._batches += 1
        self._phase = 0  # how many barriers the first block has passed
        self._loading = np.zeros(blocks, bool)  # whether each block has a load from global memory in flight
        # Whether each lane has loaded from global memory since its last store. It broadcasts to (blocks, threads).
        self._in_load_run = np.zeros((blocks, 1), bool)
        # For each kind of work and each block: whether the present phase has such work, and how many earlier ones had.
        self._phase_has = np.zeros((_WORK_KINDS, blocks), bool)
        self._phases_with = np.zeros((_WORK_KINDS, blocks), np.int64)
        # For each thread.
        self._flops = np.zeros((blocks, threads))
        self._uses_tensor_cores = np.zeros((blocks, threads), bool)
        self._bulk_loaded_bytes = np.zeros((blocks, threads), np.int64)
        self._flops_without_load = np.zeros(blocks, np.int64)  # matrix FLOPs since a load was last in flight

    def finish_batch(self) -> None:
        tiles_by_block = (self._phases_with + self._phase_has).min(axis=0)
        counts = self.lines[_WHOLE_KERNEL]
        counts.tiles += int(tiles_by_block.sum())
        counts.threads += self._flops.size
        counts.squared_flops += float((self._flops**2).sum())
        is_consumer = self._uses_tensor_cores.reshape(-1, WARP).any(axis=1)
        counts.producer_bytes += int(self._bulk_loaded_bytes.reshape(-1, WARP)[~is_consumer].sum())

    def executed(self, work: list[LineWork], lanes: Lanes) -> None:
        total_flops = total_matrix_flops = 0
        for line, instructions, flops, matrix_flops in work:
            counts = self.lines[line]
            counts.instructions += instructions * lanes.warps
            counts.flops += flops * lanes.count
            counts.idle_flops += flops * (WARP * lanes.warps - lanes.count)
            counts.matrix_flops += matrix_flops * lanes.count
            total_flops += flops
            total_matrix_flops += matrix_flops
        if total_flops:
            self._phase_has[_COMPUTES] |= lanes.blocks
            overlapping_lanes = int(np.count_nonzero(lanes.mask[self._loading]))
            self.lines[_WHOLE_KERNEL].overlapped_flops += total_flops * overlapping_lanes
            self._flops += total_flops * lanes.mask
        if total_matrix_flops:
            self._uses_tensor_cores |= lanes.mask
            self._flops_without_load += total_matrix_flops * lanes.mask.sum(axis=1) * ~self._loading

    def copies_in_flight(self, loading: Array, multiplying: Array) -> None:
        """For each block, whether it has a copy in flight, and whether it has a `wgmma` in flight.

        A `wgmma` runs on after it is issued, so it also overlaps a copy that starts before it is waited for.
        """
        self._loading = loading
        self.lines[_WHOLE_KERNEL].overlapped_flops += int(self._flops_without_load[loading & multiplying].sum())
        self._flops_without_load[loading] = 0

    def waited_for_copies(self, lanes: Lanes) -> None:
        if lanes.mask[0, 0]:  # the log follows the first thread of the first block
            self._syncs_since_access["wait"] = None

    def branch(self, line: int, taken: Lanes, not_taken: Lanes) -> None:
        diverged = (taken.warp_bits != 0) & (not_taken.warp_bits != 0)
        self.lines[line].divergent_branches += int(np.count_nonzero(diverged))

    def barrier(self, line: int, lanes: Lanes) -> None:
        """A block barrier ends a phase.

        Each tile needs one phase that stores to shared memory and one that computes. So a block's number of tiles is
        the smaller of its numbers of such phases.
        """
        blocks = lanes.blocks
        self.lines[line].barriers += int(np.count_nonzero(blocks))
        self._phases_with += self._phase_has & blocks
        self._phase_has &= ~blocks
        self._phase += int(blocks[0])
        if blocks[0]:
            self._syncs_since_access["barrier"] = None

    def access(self, access: Access, is_store: bool, items: Array | None, origins: Array | None) -> None:
        space = access.region.space
        if space == "local":
            self.lines[access.line].local_bytes += access.lanes.count * access.width
        if space not in ("global", "shared"):
            return
        traffic = self._traffic_of(access, is_store, items, origins)
        counts, kind = self.lines[access.line], f"{space}_{'stores' if is_store else 'loads'}"
        setattr(counts, kind, getattr(counts, kind) + traffic)
        if space == "global":
            use = ArrayUse(access.region.name, is_store)
            counts.by_array[use] = counts.by_array.get(use, Traffic()) + traffic

    def _traffic_of(self, access: Access, is_store: bool, items: Array | None, origins: Array | None) -> Traffic:
        """It also notes the access for the other counters, and in the log."""
        space = access.region.space
        traffic = Traffic(access.lanes.warps, access.lanes.count, access.lanes.count * access.width)
        addresses = access.offsets + access.region.base
        if space == "global":
            self._loading |= access.lanes.blocks & (not is_store)
        elif is_store:
            self._phase_has[_STORES_TO_SHARED] |= access.lanes.blocks
            self._loading &= ~access.lanes.blocks
        if isinstance(access.lanes, BulkLanes):  # the TMA or the tensor cores, which have no warps and no conflicts
            self.lines[access.line].bulk_accesses += 1
            if space == "global":
                traffic.sectors += len(np.unique(addresses // SECTOR))
            if space == "global" and not is_store:
                self._bulk_loaded_bytes.flat[access.lanes.ids[0]] += traffic.bytes  # one thread issues a copy
            return traffic
        if is_store:
            self._in_load_run = self._in_load_run & ~access.lanes.mask
        elif space == "global":
            self.lines[access.line].load_runs += int(np.count_nonzero(access.lanes.mask & ~self._in_load_run))
            self._in_load_run = self._in_load_run | access.lanes.mask
        is_logged = self._batches == 1 and self._logged_lanes < _MAX_LOGGED_LANES
        values = None
        if is_logged and items is not None:
            values = self._values.note(access, is_store, items, origins, self.neighbours)
        width = merged_width(addresses, access.width, self.neighbours) if self.neighbours else access.width
        if not width:  # it is part of a wider access, which another instruction counts
            return traffic
        by_warp = access.lanes.spread(addresses, fill=IDLE_LANE).reshape(-1, WARP)
        if space == "global":
            _, is_new_sector = distinct(by_warp // SECTOR)
            traffic.sectors += int(np.count_nonzero(is_new_sector))
        else:
            traffic.conflicts += self._conflicts(by_warp, width)
        if is_logged:
            self._log(access, addresses, width, is_store, values)
        return traffic

    def _log(self, access: Access, addresses: Array, width: int, is_store: bool, values: LoggedValues | None) -> None:
        count = int(access.lanes.rows.searchsorted(1))  # how many of the lanes belong to the first block
        if count:
            entry = LoggedAccess(
                line=access.line,
                array=access.region.name,
                space=access.region.space,
                is_store=is_store,
                width=width,
                phase=self._phase,
                threads=access.lanes.ids[:count].copy(),
                offsets=access.offsets[:count].copy(),
                addresses=addresses[:count].copy(),
                is_copy=self.is_copying,
                after=tuple(self._syncs_since_access),
                values=values,
            )
            self._append(entry)

    def fault(
        self, kind: str, line: int, region: Region | None, lanes: Lanes, addresses: Array, width: int, is_store: bool
    ) -> None:
        """Log the lanes whose addresses are invalid, ahead of the same instruction's valid ones. They count nothing."""
        count = int(lanes.rows.searchsorted(1))
        if count and self._batches == 1 and self._logged_lanes < _MAX_LOGGED_LANES:
            array, space, base = (region.name, region.space, region.base) if region else ("", "", 0)
            threads, addresses = lanes.ids[:count].copy(), addresses[:count].copy()
            entry = LoggedAccess(line, array, space, is_store, width, self._phase, threads, addresses - base, addresses)
            self._append(replace(entry, after=tuple(self._syncs_since_access), fault=kind))

    def _append(self, entry: LoggedAccess) -> None:
        self._logged_lanes += len(entry.threads) + WARP  # an entry's own memory is counted as that of one more warp
        self.log.append(entry)
        self._syncs_since_access.clear()

    def _conflicts(self, by_warp: Array, width: int) -> int:
        """`bank_conflicts` with a cache, because a loop over tiles repeats the same addresses."""
        if by_warp.size > _MAX_CACHED_LANES or len(self._conflict_cache) > _MAX_CACHED_PATTERNS:
            return bank_conflicts(by_warp, width)
        key = (width, by_warp.tobytes())
        if key not in self._conflict_cache:
            self._conflict_cache[key] = bank_conflicts(by_warp, width)
        return self._conflict_cache[key]


def bank_conflicts(by_warp: Array, width: int) -> int:
    """The extra wavefronts that some requests need. Each request is a row of 32 addresses, with -1 for an idle lane.

    A wavefront delivers one word from each bank. Accesses of 8 and 16 bytes are served by half and quarter warps.
    """
    width = max(width, BANK_BYTES)
    # A slot is a group of adjacent banks, as wide as one lane's access. Each slot serves one address at a time.
    slots = BANKS * BANK_BYTES // width
    ordered, is_first = distinct((by_warp // width).reshape(-1, slots))
    slot = np.arange(len(ordered))[:, None] * slots + ordered % slots
    addresses_per_slot = np.bincount(slot[is_first], minlength=len(ordered) * slots).reshape(-1, slots)
    wavefronts = addresses_per_slot.max(axis=1)
    return int(np.maximum(wavefronts - 1, 0).sum())


def distinct(rows: Array) -> tuple[Array, Array]:
    """Each row in sorted order, and a mask of the first occurrence of each non-negative value in the sorted row."""
    ordered = np.sort(rows, axis=1)
    is_first = ordered >= 0
    is_first[:, 1:] &= ordered[:, 1:] != ordered[:, :-1]
    return ordered, is_first
