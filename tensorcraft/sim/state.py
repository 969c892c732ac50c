"""The state of a running launch, and the reading and writing of operands."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tensorcraft.common.arrays import Array
from tensorcraft.findings import Finding
from tensorcraft.sim.children import ChildCopy, ChildLaunch
from tensorcraft.sim.counters import Counters
from tensorcraft.sim.lanes import Geometry, Lanes
from tensorcraft.sim.linked import Address, Negated, Operand, Register, Word
from tensorcraft.sim.memory import Access, AddressSpace, Region, Watcher
from tensorcraft.sim.pending import Pending
from tensorcraft.sim.ptx import Variable, callers_of
from tensorcraft.sim.races import RaceDetector
from tensorcraft.sim.recording import Recording
from tensorcraft.sim.special_registers import CLOCKS, SPECIAL_NAMES, special_registers
from tensorcraft.sim.undefined import Origins
from tensorcraft.sim.values import TYPES, Unsupported, literal, resize, uniform


class Halt(Exception):
    """The launch cannot go on. The reason has been reported."""


@dataclass
class Meeting:
    """Lanes that have met at different instructions of one kind, such as a shuffle in each arm of a branch."""

    lanes: Lanes
    values: Array  # that each lane brings, if the instruction exchanges any
    origins: Array | None
    has_synchronized: bool = False

    def joined(self, other: "Meeting") -> "Meeting":
        values = np.where(other.lanes.mask, other.values, self.values)
        all_origins = [origins for origins in (self.origins, other.origins) if origins is not None]
        return Meeting(self.lanes | other.lanes, values, np.max(all_origins, axis=0) if all_origins else None)


class State:
    lanes: Lanes  # the lanes that run the present instruction
    live: Lanes  # the lanes that have not exited
    values: list[Array]  # of each register, by slot
    watcher: Watcher | None = None
    recording: Recording | None = None
    alarm: tuple[int, Callable[[], None]] | None = None  # to call at an access, once `spent` has reached the number

    def __init__(
        self, geometry: Geometry, memory: AddressSpace, cell_size: int, needs_clocks: bool, count: bool
    ) -> None:
        self.geometry, self.cluster_size = geometry, math.prod(geometry.cluster)
        self.memory, self.cell_size = memory, cell_size
        self.races = RaceDetector(cell_size, needs_clocks, self.cluster_size)
        self.origins = Origins(cell_size)
        self.counters = Counters() if count else None
        self.findings: dict[tuple[object, ...], Finding] = {}
        self.printed: list[str] = []
        self.children: list[ChildLaunch | ChildCopy] = []
        self.prepared_launches: dict[int, ChildLaunch] = {}  # by their buffers, until the arguments are stored there
        self.spent = 0  # simulated work so far, in the units of the budget
        self.cells_touched = Counter[tuple[Region, str]]()  # an upper bound, by region and "reads" or "writes"
        self.resolved: dict[object, Access | None] = {}  # two caches: see access.py
        self.recent: dict[object, tuple[Array, Access]] = {}
        self.fragments: dict[object, Any] = {}  # a cache: see matrix.py
        self.meeting: Meeting | None = None  # while the instructions of one run
        self.polled = False  # whether the lanes have just polled a flag or a barrier that others may change
        self.progress = 0  # grows whenever something changes that a spinning thread could see
        self.failed_waits: dict[int, Finding] = {}  # by line: what to report if nothing changes any more

    def start_batch(self, blocks: Array, registers: list[Array], unset_registers: list[int]) -> None:
        width = self.geometry.width
        self.blocks = blocks
        self.live = self.lanes = Lanes(np.tile(np.arange(width) < self.geometry.threads, (len(blocks), 1)))
        self.values = list(registers)
        self.fragments.clear()
        self.recent.clear()
        self.special = special_registers(self.geometry, blocks)
        for region in self.memory.regions:
            if region.space in ("shared", "local"):
                region.renew(len(blocks) * (width if region.space == "local" else 1))
        self.pending = Pending(len(blocks) * width, self.cell_size)
        self.races.start_batch(blocks, width)
        self.origins.start_batch(unset_registers)
        if self.counters:
            self.counters.start_batch(len(blocks), self.geometry.width)
        if self.recording:
            self.recording.start_batch(blocks, width)

    def count_access(
        self, access: Access, is_store: bool, items: Array | None = None, origins: Array | None = None
    ) -> None:
        if self.counters:
            self.counters.access(access, is_store, items, origins)
        if self.recording:
            self.recording.access(access, is_store)
            self.spent += self.recording.take_cost()
        if self.alarm and self.spent >= self.alarm[0]:
            self.alarm[1]()

    def report(self, finding: Finding) -> None:
        if finding.identity not in self.findings:
            self.findings[finding.identity] = _with_callers(finding)

    def halt(self, finding: Finding) -> Halt:
        self.report(finding)
        return Halt()

    def require_defined(self, slots: list[int], line: int) -> None:
        """Report any uninitialized value that the running lanes have in these registers."""
        if self.origins.registers and (origins := self.origins.of(slots, self.lanes, line)) is not None:
            for finding in self.origins.findings(origins):
                self.report(finding)

    def block_of(self, lane: int) -> int:
        return int(self.blocks[lane // self.geometry.width])

    def name_lane(self, lane: int) -> str:
        return self.geometry.name_thread(self.block_of(lane), int(lane) % self.geometry.width)


def _with_callers(finding: Finding) -> Finding:
    """Say from where the kernel reached the finding's lines, if they are inside functions."""
    message = finding.message
    callers: list[int] = []
    chains = {(line, callers_of(line)): None for line in (finding.line, finding.other_line) if callers_of(line)}
    for line, chain in chains:
        callers += chain
        calls = ", from ".join(f"line {caller}" for caller in dict.fromkeys(chain) if caller != line)
        if calls:
            message += f" Line {line} is called from {calls}."
    line, other_line = (number and int(number) for number in (finding.line, finding.other_line))
    return replace(finding, line=line, other_line=other_line, message=message, callers=tuple(callers))


Step = Callable[[State], None]
Reader = Callable[[State], Array]
Writer = Callable[[State, Array, Array | None], None]


@dataclass(frozen=True)
class Operands:
    """Makes the functions that read and write operands, once for each instruction."""

    long_lived: int  # a bit for each register that is carried from one basic block to another
    needed: frozenset[int]  # registers that some instruction reads

    def reader(self, operand: Operand, kind: str) -> Reader:
        dtype = TYPES[kind]
        match operand:
            case Register(slot):

                def read_register(state: State) -> Array:
                    value = state.values[slot]
                    return value if value.dtype is dtype else resize(value, dtype)

                return read_register
            case Negated(predicate):
                read = self.reader(predicate, kind)
                return lambda state: ~read(state)
            case Address(base, offset):
                read, shift = self.reader(base, kind), uniform(offset, dtype)
                return (lambda state: read(state) + shift) if offset else read
            case Variable(name):
                return lambda state: uniform(state.memory.addresses[name], dtype)
            case Word(text) if text in SPECIAL_NAMES:
                return lambda state: resize(state.special[text], dtype)
            case Word(text) if text in CLOCKS:
                return lambda state: uniform(state.spent, dtype)
            case Word(text) if not text.startswith("%"):
                constant = literal(text, kind)
                return lambda state: constant
        raise Unsupported(f"the operand `{getattr(operand, 'text', operand)}`")

    def writer(self, operand: Operand) -> Writer:
        if not isinstance(operand, Register):
            return lambda state, value, origins: None  # the sink `_`
        slot, dtype = operand.slot, TYPES[operand.kind]
        # A write must preserve the values of inactive lanes, unless the register lives within one basic block.
        keeps_idle_lanes = bool((self.long_lived >> slot) & 1)

        def write(state: State, value: Array, origins: Array | None) -> None:
            if value.itemsize != dtype.itemsize:
                value = resize(value, dtype)
            only = state.lanes if keeps_idle_lanes and state.lanes.count != state.live.count else None
            if only is not None:
                value = np.where(only.mask, value, state.values[slot].view(value.dtype))
            state.values[slot] = value
            if origins is not None or state.origins.registers:
                state.origins.assign(slot, origins, only)

        return write
