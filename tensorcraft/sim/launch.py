"""Simulate a launch: bind the arguments, run the blocks in batches, and gather the outcome."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace

import numpy as np

from tensorcraft.common.arrays import Array
from tensorcraft.display.status import working
from tensorcraft.findings import Finding
from tensorcraft.sim.batches import batches
from tensorcraft.sim.children import ChildCopy, ChildLaunch
from tensorcraft.sim.counters import Counts, LoggedAccess
from tensorcraft.sim.heap import Allocation
from tensorcraft.sim.lanes import Geometry
from tensorcraft.sim.loaded_module import LoadedModule
from tensorcraft.sim.loops import RunningLoop
from tensorcraft.sim.memory import POINTER_BYTES, AddressSpace, Buffer, Watcher
from tensorcraft.sim.parallel import BatchCost, Split
from tensorcraft.sim.program import Program, load_program, unsupported
from tensorcraft.sim.recording import Recording
from tensorcraft.sim.scheduler import OutOfBudget, Scheduler
from tensorcraft.sim.state import Halt, State
from tensorcraft.sim.tensor_maps import TiledBuffer
from tensorcraft.sim.values import Unsupported

DEFAULT_BUDGET = 16 * 10**9  # weighted thread-instructions: about ten seconds
RAISE_THE_BUDGET = "`tc.simulation_budget`"  # in the advice whenever the budget, and no proven fault, ends a launch
_budget = ContextVar("budget", default=DEFAULT_BUDGET)
_MARGIN = 2  # a launch is stopped early if the batches so far predict that it needs more than this many budgets
_LEAST_SHARE = 1 / 8  # the first batch gets at least this share of the budget, because its findings are always useful
_SUSPICIOUS_ROUNDS = 1000  # after the first batch, a shorter loop is not blamed for using up the budget
_COST_OF_A_LOCAL_BYTE = 1  # each thread's local arrays are made anew, whether it uses them or not
_LARGE_LOCAL_BYTES = 4096  # more than this for each thread are a large part of a launch's cost
_NOTABLE_SHARE = 0.01  # of the budget; the status line leaves out less


@contextmanager
def simulation_budget(times: float) -> Iterator[None]:
    """Let launches inside this block do `times` the default amount of simulated work.

    With more than the default, a long launch uses all the cores.
    """
    if not 0 < times < math.inf:
        raise ValueError(f"times must be a positive number, not {times}")
    token = _budget.set(int(DEFAULT_BUDGET * times))
    try:
        yield
    finally:
        _budget.reset(token)


@dataclass
class Outcome:
    findings: list[Finding]
    finished: bool = False  # whether every block ran to its end
    printed: str = ""
    lines: dict[int, Counts] = field(default_factory=dict)
    accesses: list[LoggedAccess] = field(default_factory=list)
    cost: float = 0  # as a fraction of the default budget
    _state: State | None = None

    @property
    def allocations(self) -> dict[Allocation, set[str]]:
        """Those of the heap that the launch reached, each with what it did there: "reads", "writes", or both."""
        regions = self._state.memory.regions if self._state else []
        return {region.allocation: region.uses for region in regions if region.allocation}

    @property
    def children(self) -> list[ChildLaunch | ChildCopy]:
        """The work that the kernel has started, which has not run."""
        return self._state.children if self._state else []

    def last_writer(self, array: str, index: int) -> tuple[str, int] | None:
        """The thread and the line that stored an element of a pointer argument. A fork's stores are not known."""
        for region in self._state.memory.regions if self._state else []:
            if self._state and (region.name, region.space) == (array, "global"):
                writer = self._state.races.last_writer(region, index * region.item_size)
                if writer is None:
                    return None
                return self._state.geometry.name_thread(writer.block, writer.thread), writer.line
        return None


def simulate(
    ptx: str,
    kernel: str,
    geometry: Geometry,
    arguments: Sequence[Buffer | TiledBuffer | bytes],
    *,
    count: bool = False,
    blocks: Sequence[int] | None = None,
    lasting: dict[str, Array] | None = None,
    module: LoadedModule | None = None,
    watcher: Watcher | None = None,
    recording: Recording | None = None,
    return_lines: frozenset[int] = frozenset(),
) -> Outcome:
    """Run a kernel, or only some `blocks` of its grid. Buffers are changed in place.

    A kernel of a whole program has a `module`, and can reach all that is in its heap.
    A run with a `recording` does not compute the kernel's results, and does not look for races.
    """
    try:
        program = load_program(ptx, kernel, return_lines, sliced=recording is not None)
        memory = AddressSpace(program.variables, geometry, {} if lasting is None else lasting, module)
    except Unsupported as error:
        return Outcome([unsupported(error, None)])
    if program.cluster != (1, 1, 1):
        geometry = replace(geometry, cluster=program.cluster)
    if any(extent % size for extent, size in zip(geometry.grid, geometry.cluster, strict=True)):
        return Outcome(
            [Finding("launch", None, f"The grid must be made of whole clusters of {geometry.cluster} blocks.")]
        )
    for parameter, argument in zip(program.parameters, arguments, strict=True):
        if isinstance(argument, Buffer):
            argument = memory.add_buffer(argument).to_bytes(POINTER_BYTES, "little")
        elif isinstance(argument, TiledBuffer):
            argument = argument.descriptor(memory.add_buffer(argument.buffer))
        memory.add_variable(parameter, argument)
    needs_clocks = program.needs_clocks or geometry.cluster != (1, 1, 1)
    state = State(geometry, memory, program.cell_size, needs_clocks, count)
    state.watcher, state.recording = watcher, recording
    run = _Run(program, state, blocks)
    pool = memory.heap.malloc_pool
    if recording:  # the real run is still to come, and must find the same blocks allocated
        memory.heap.malloc_pool = pool.copy()
    try:
        with np.errstate(all="ignore"), working(run.describe):
            run.run()
        finished = True
    except Halt:
        finished = False
    if recording is None:
        for finding in state.origins.write_back():
            state.report(finding)
    else:
        memory.heap.malloc_pool = pool
    outcome = Outcome(list(state.findings.values()), finished, "".join(state.printed), _state=state)
    outcome.cost = state.spent / DEFAULT_BUDGET
    if state.counters:
        outcome.lines, outcome.accesses = dict(state.counters.lines), state.counters.log
    return outcome


class _Run:
    """Runs the batches of a launch, and keeps it within its budget."""

    def __init__(self, program: Program, state: State, blocks: Sequence[int] | None) -> None:
        self._program, self._state = program, state
        self._blocks = range(state.geometry.blocks) if blocks is None else blocks
        self._budget = _budget.get()
        self._blocks_done = self._typical_cost = 0
        self._local_bytes = sum(region.size for region in state.memory.regions if region.space == "local")
        self._split = Split(program, state)
        self._may_split = blocks is None and self._budget > DEFAULT_BUDGET

    def describe(self) -> str:
        done, spent = self._blocks_done + self._split.blocks_done, self._state.spent / self._budget
        progress = f"Simulating {len(self._blocks):,} blocks, {done:,} done"
        return f"{progress}, {spent:.0%} of the budget spent" if spent >= _NOTABLE_SHARE else progress

    def run(self) -> None:
        try:
            for batch in batches(self._program, self._state, self._blocks):
                if self._may_split and not self._blocks_done:  # by now `batches` has set any watcher that it needs
                    self._split.allow(self._run_batch)
                if self._blocks_done == self._split.first_block and self._split.merge(self._fits_the_budget):
                    return
                self._run_batch(self._state, batch)
        finally:
            self._split.stop()

    def _is_predicted_too_large(self, blocks_done: int, typical_cost: int) -> bool:
        return typical_cost * len(self._blocks) > _MARGIN * self._budget * blocks_done > 0

    def _fits_the_budget(self, spent: int, further_batches: Iterable[BatchCost]) -> bool:
        blocks_done, typical_cost = self._blocks_done, self._typical_cost
        for blocks, cost in further_batches:
            if self._is_predicted_too_large(blocks_done, typical_cost):
                return False
            blocks_done, typical_cost = blocks_done + blocks, typical_cost + cost
        return spent <= self._budget

    def _run_batch(self, state: State, batch: Array) -> int:
        """Return its typical cost."""
        program, budget, local_bytes = self._program, self._budget, self._local_bytes
        state.spent += _COST_OF_A_LOCAL_BYTE * local_bytes * state.geometry.width * len(batch)
        if self._is_predicted_too_large(self._blocks_done, self._typical_cost) or state.spent > budget:
            raise state.halt(_too_large(state.geometry, local_bytes))
        state.start_batch(batch, program.registers, program.unset_registers)
        share = 1 if self._blocks_done else min(1, max(_MARGIN * len(batch) / len(self._blocks), _LEAST_SHARE))
        scheduler = Scheduler(program, state, budget, early_budget=int(share * budget))
        try:
            scheduler.run()
        except OutOfBudget as error:
            longest = error.longest
            if longest and scheduler.is_stuck:
                raise state.halt(_waits_in_vain(longest)) from None
            if longest is None or (self._blocks_done > 0 and longest.rounds < _SUSPICIOUS_ROUNDS):
                raise state.halt(_too_large(state.geometry, local_bytes)) from None
            raise state.halt(_stopped_in_a_loop(state.geometry, longest, is_large=error.is_early)) from None
        if state.counters:
            state.counters.finish_batch()
        self._blocks_done += len(batch)
        self._typical_cost += scheduler.typical_cost
        return scheduler.typical_cost


def _too_large(geometry: Geometry, local_bytes: int = 0) -> Finding:
    message = f"A launch of {geometry.blocks:,} blocks of {geometry.threads} threads is too much work to simulate."
    if local_bytes > _LARGE_LOCAL_BYTES:
        message += f" Each thread has {local_bytes:,} bytes of local arrays."
    return Finding("timeout", None, message, f"Use a smaller grid or smaller arrays, or {RAISE_THE_BUDGET}.")


def _waits_in_vain(running: RunningLoop) -> Finding:
    message = (
        f"This loop was still polling after {running.rounds:,} rounds, and no thread was changing memory any more."
    )
    advice = (
        "If it waits for a flag or a lock, find the thread that should set or release that. "
        "A block must not wait for a later block, which may not have started."
    )
    return Finding("timeout", running.loop.line, message, advice)


def _stopped_in_a_loop(geometry: Geometry, running: RunningLoop, is_large: bool) -> Finding:
    """Nothing proves that this loop is endless. If the launch `is_large`, it has too many blocks in any case."""
    line = running.loop.line
    if is_large:
        too_large = _too_large(geometry)
        message = f"{too_large.message} Its first blocks had made {running.rounds:,} rounds of this loop."
        return replace(too_large, line=line, message=message)
    message = f"This loop was still running after {running.rounds:,} rounds, when the simulator's budget ran out."
    advice = (
        "If it should have ended by then, see that its variable moves toward its bound. "
        f"If it is only long, use smaller arrays or {RAISE_THE_BUDGET}."
    )
    return Finding("timeout", line, message, advice)
