"""Run a long launch on all cores, with exactly the outcome that it has on one.

Once a launch has proved long, its remaining batches are split into ranges. This process goes on with the first range,
and a fork takes each of the others, on its own copy of memory. What the forks did is merged only if it must be what
this process would have done: they have no findings, and no range has used memory that another wrote. Otherwise their
work is dropped, and this process runs their batches itself. So a race between two ranges is found like any other.
"""

import copy
import mmap
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise, permutations

import numpy as np

from tensorcraft.common.arrays import UNSIGNED, Array
from tensorcraft.common.division import cdiv
from tensorcraft.sim import access
from tensorcraft.sim.batches import batches
from tensorcraft.sim.counters import Counters, Counts
from tensorcraft.sim.forks import Fork, usable_cores
from tensorcraft.sim.heap import Allocation
from tensorcraft.sim.memory import MergingWatcher, Region
from tensorcraft.sim.program import Program
from tensorcraft.sim.races import RaceDetector
from tensorcraft.sim.state import State
from tensorcraft.sim.usage import Usage

# In the units of the budget.
_FIRST_LOOK = 2 * 10**8  # how much a launch does before a split is considered
_LEAST_SHARE = 2 * 10**9  # for each process, to pay for its fork and its merge
# A fork that has read what another range should have written may never end.
_PATIENCE = 8  # times as long as this process took for its own range
_LEAST_PATIENCE_SECONDS = 5

RunBatch = Callable[[State, Array], int]  # returns the batch's typical cost: see scheduler.py
BatchCost = tuple[int, int]  # its number of blocks, and its typical cost


class _NotIndependent(Exception):
    """A fork has done something whose result may depend on the other ranges."""


@dataclass
class _RegionChange:
    uses: set[str]
    new_cells: dict[str, int]  # what was added to `State.cells_touched`, by verb
    usage: Usage
    values: Array  # of the written cells
    origins: Array | None  # of those values, as their shadow memory holds them


@dataclass
class _Share:
    """What a fork did."""

    regions: dict[int, _RegionChange]  # by their bases
    spent: int  # without the cost of new cells, which another range may have paid
    costs: list[BatchCost]
    printed: list[str]
    lines: dict[int, Counts]
    polled: bool
    watched: object  # the result of its watcher


class Split:
    def __init__(self, program: Program, state: State) -> None:
        self._program, self._state = program, state
        self._forks: list[Fork[_Share]] = []
        self._blocks_done: Array = np.zeros(0, np.int64)  # by each fork
        self.first_block: int | None = None  # of those that the forks run

    @property
    def blocks_done(self) -> int:
        return int(self._blocks_done.sum())

    def allow(self, run_batch: RunBatch) -> None:
        """Split the launch if it turns out to be long. It must be one of the whole grid."""
        state = self._state
        is_ordered = state.races.needs_clocks or state.geometry.is_cooperative or self._program.has_lock
        is_observed = state.recording or (state.watcher and not isinstance(state.watcher, MergingWatcher))
        has_overlapping_buffers = any(region.whole for region in state.memory.regions)
        if not (is_ordered or is_observed or has_overlapping_buffers or self._program.has_hidden_state):
            state.alarm = (_FIRST_LOOK, partial(self._consider, run_batch))

    def _consider(self, run_batch: RunBatch) -> None:
        """This may be in the middle of a batch, since one batch can take minutes."""
        state = self._state
        state.alarm = None
        size, begun = len(state.blocks), int(state.blocks[-1]) + 1
        if state.findings or state.races.has_global_atomics or begun == state.geometry.blocks:
            return
        first, left = begun // size - 1, cdiv(state.geometry.blocks - begun, size) + 1  # with the present batch
        wanted = min(left, usable_cores())
        worthwhile = state.spent * left // (first + 1) // _LEAST_SHARE
        if wanted > 1 and worthwhile < 2:
            state.alarm = (2 * state.spent, partial(self._consider, run_batch))
        elif (processes := min(wanted, worthwhile)) > 1:
            starts = [(first + max(1, left * rank // processes)) * size for rank in range(1, processes)]
            self._start(run_batch, [range(start, stop) for start, stop in pairwise([*starts, state.geometry.blocks])])

    def _start(self, run_batch: RunBatch, ranges: list[range]) -> None:
        reachable = self._state.memory.allocations_at_hand()
        self._started = time.monotonic()
        try:
            self._blocks_done = np.frombuffer(mmap.mmap(-1, 8 * len(ranges)), np.int64)  # the forks share it
            for rank, blocks in enumerate(ranges):
                self._forks.append(Fork(partial(self._run_share, run_batch, rank, blocks, reachable)))
            self.first_block = ranges[0].start
        except OSError:  # the system has no process or no memory to spare
            self.stop()

    def stop(self) -> None:
        while self._forks:
            self._forks.pop().stop()
        self._blocks_done, self.first_block = np.zeros(0, np.int64), None
        self._state.alarm = None

    def _run_share(self, run_batch: RunBatch, rank: int, blocks: range, reachable: set[Allocation]) -> _Share:
        """This runs in a fork."""
        before, state = self._state, copy.copy(self._state)
        state.memory.find_allocation = partial(_find_among, reachable)
        state.races = RaceDetector(state.cell_size, needs_clocks=False, cluster_size=1)
        state.counters = before.counters and Counters()
        state.cells_touched = before.cells_touched.copy()
        state.printed, state.meeting, state.polled = [], None, False
        state.alarm = (0, partial(_require_independence, state))
        known_origins = state.origins.count
        costs = []
        for batch in batches(self._program, state, blocks):
            costs.append((len(batch), run_batch(state, batch)))
            _require_independence(state)
            self._blocks_done[rank] += len(batch)

        regions, spent = {}, state.spent - before.spent
        touched = state.cells_touched - before.cells_touched
        for region in _lasting_regions(state):
            new_cells = {verb: touched[region, verb] for verb in region.uses}
            spent -= sum(access.COST_OF_A_NEW_SHADOW_CELL[verb] * cells for verb, cells in new_cells.items())
            usage = state.races.usage(region)
            values = _cells(state, region)[usage.cells][usage.written]
            origins = state.origins.copy_cells(region, usage.cells, usage.written)
            if origins is not None and state.origins.has_later(origins, known_origins):
                raise _NotIndependent  # each process has its own numbers for those
            regions[region.base] = _RegionChange(region.uses, new_cells, usage, values, origins)
        lines = dict(state.counters.lines) if state.counters else {}
        watched = state.watcher.result() if isinstance(state.watcher, MergingWatcher) else None
        return _Share(regions, spent, costs, state.printed, lines, state.polled, watched)

    def merge(self, fits_the_budget: Callable[[int, Iterable[BatchCost]], bool]) -> bool:
        """Call it on reaching `first_block`. Return whether the forks have finished the launch.

        `fits_the_budget` is given upper bounds: on what the launch would have spent, and on each further batch's cost.
        """
        state, now = self._state, time.monotonic()
        deadline = now + max(_LEAST_PATIENCE_SECONDS, _PATIENCE * (now - self._started))
        shares = []
        for fork in self._forks:
            if state.races.has_global_atomics or (share := fork.result(deadline)) is None:
                break
            shares.append(share)
        is_complete = len(shares) == len(self._forks)
        self.stop()
        if not is_complete or not self._are_independent(shares):
            return False
        most_spent = state.spent + sum(share.spent + _cost_of_new_cells(share) for share in shares)
        if not fits_the_budget(most_spent, (cost for share in shares for cost in share.costs)):
            return False
        for share in shares:
            self._take_over(share)
        return True

    def _are_independent(self, shares: list[_Share]) -> bool:
        state = self._state
        most_prints = state.memory.heap.limits.prints
        if most_prints is not None and len(state.printed) + sum(len(share.printed) for share in shares) > most_prints:
            return False
        # A poll at the end of one batch changes how the first loop of the next is scheduled.
        if self._program.loops and (state.polled or any(share.polled for share in shares[:-1])):
            return False
        usages = [{base: change.usage for base, change in share.regions.items()} for share in shares]
        usages.append({region.base: state.races.usage(region) for region in _lasting_regions(state)})
        return not any(
            writer[base].writes_what_is_used_by(user[base], state.cell_size)
            for writer, user in permutations(usages, 2)
            for base in writer.keys() & user.keys()
        )

    def _take_over(self, share: _Share) -> None:
        state = self._state
        state.spent += share.spent
        state.printed += share.printed
        for base, change in share.regions.items():
            region = state.memory.region_at(base)
            assert region
            region.uses |= change.uses
            for verb, cells in change.new_cells.items():
                access.charge_new_cells(state, region, verb, cells)
            if change.values.size:
                _cells(state, region)[change.usage.cells][change.usage.written] = change.values
                state.origins.set_cells(region, change.usage.cells, change.usage.written, change.origins)
        if isinstance(state.watcher, MergingWatcher):
            state.watcher.merge(share.watched)
        if state.counters:
            for line, counts in share.lines.items():
                state.counters.lines[line] = Counts.sum([state.counters.lines[line], counts])


def _require_independence(state: State) -> None:
    if state.findings or state.races.has_global_atomics:
        raise _NotIndependent


def _lasting_regions(state: State) -> list[Region]:
    return [region for region in state.memory.regions if region.space in ("global", "const")]


def _cells(state: State, region: Region) -> Array:
    return region.data[: region.size - region.size % state.cell_size].view(UNSIGNED[state.cell_size])


def _cost_of_new_cells(share: _Share) -> int:
    new_cells = (item for change in share.regions.values() for item in change.new_cells.items())
    return sum(access.COST_OF_A_NEW_SHADOW_CELL[verb] * cells for verb, cells in new_cells)


def _find_among(allocations: set[Allocation], address: int) -> Allocation:
    """To find another allocation, a program's heap may have to talk to the program, which only one process may do."""
    for allocation in allocations:
        if address in allocation.window:
            return allocation
    raise _NotIndependent
