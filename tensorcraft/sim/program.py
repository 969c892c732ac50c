"""Decode a kernel once into basic blocks of ready-made steps."""

from collections import Counter
from dataclasses import dataclass
from functools import lru_cache, reduce
from itertools import pairwise
from operator import or_

import numpy as np

from tensorcraft.findings import Finding
from tensorcraft.sim import flow, idioms, slicing
from tensorcraft.sim.counters import LineWork
from tensorcraft.sim.instructions import DECODERS, floats, gates, loads_and_stores, matrices
from tensorcraft.sim.instructions.decoding import refusal
from tensorcraft.sim.link import link
from tensorcraft.sim.linked import COLLECTIVES, WARP_WIDE, Instruction, Word, items, registers_in
from tensorcraft.sim.loops import find_loops
from tensorcraft.sim.merging import find_neighbours
from tensorcraft.sim.ptx import callers_of, parse
from tensorcraft.sim.special_registers import CLOCKS
from tensorcraft.sim.speculation import with_guarded_loads
from tensorcraft.sim.state import Operands, Reader, State, Step
from tensorcraft.sim.values import TYPES, Unsupported
from tensorcraft.sim.wgmma_fences import FenceRule

# How many plain instructions each of these costs against the budget.
_WEIGHTS = {
    "ld": 8,
    "ldu": 8,
    "st": 40,
    "atom": 80,
    "red": 80,
    "shfl": 16,
    "redux": 200,
    "match": 200,
    "bar": 8,
    "cp": 150,
    "mbarrier": 60,
    "ldmatrix": 40,
    "stmatrix": 80,
    "mma": 60,
    "wmma": 100,
    "wgmma": 400,
}
_WEIGHT_OF_A_BASIC_BLOCK = 4  # the scheduler's own work
_MAX_CELL_SIZE = 4  # bytes
_ACCESSES_MEMORY = {*loads_and_stores.ACCESSES, "cp", "ldmatrix", "stmatrix", "wmma", "wgmma"}


@dataclass(frozen=True)
class Exit:
    """How a basic block ends. With no targets, the lanes that take it leave the kernel."""

    line: int
    read_guard: Reader | None  # the predicate of a conditional branch
    read_choice: Reader | None  # the index of a `brx`
    slots: list[int]  # the registers that decide the branch, which must be initialized
    targets: list[int]  # ranks of basic blocks


@dataclass(frozen=True)
class Segment:
    """Steps that are counted together. A new segment begins wherever a load may start or complete."""

    steps: list[Step]
    work: list[LineWork]


@dataclass(frozen=True)
class Block:
    """A decoded basic block."""

    gate: gates.Gate | None
    segments: list[Segment]
    exit: Exit | None
    following: int | None
    weight: int
    accesses: frozenset[str]  # which of ld, st, atom and red it does on memory that other threads can see


class Program:
    def __init__(self, ptx: str, kernel: str, return_lines: frozenset[int] = frozenset(), sliced: bool = False) -> None:
        """A `sliced` program is for a recording. It computes only what decides addresses and branches (slicing.py)."""
        self._return_lines = return_lines
        self._is_sliced = sliced
        linked = link(parse(ptx), kernel)
        linked.code = with_guarded_loads(linked.code)
        self.parameters = linked.parameters
        self.variables = list(linked.variables.values())
        graph = self.graph = flow.basic_blocks(linked.code)
        self._reachable: dict[int, set[int]] = {}
        code = [item for item in linked.code if isinstance(item, Instruction)]
        self._operands = Operands(
            long_lived=reduce(or_, (block.live_in for block in graph)) | _written_under_guard(code),
            needed=frozenset(slot for instruction in code for slot in flow.reads(instruction)),
        )
        if unknown := set(linked.register_kinds) - set(TYPES):
            raise Unsupported(f"registers of the type `{unknown.pop()}`")
        # An uninitialized register is all ones: NaN as a float.
        poison = {kind: np.full(dtype.itemsize, 255, np.uint8).view(dtype) for kind, dtype in TYPES.items()}
        poison["pred"] = np.zeros(1, bool)
        self.registers = [poison[kind].reshape(1, 1) for kind in linked.register_kinds]
        self.unset_registers = [slot for slot in range(len(self.registers)) if (graph[0].live_in >> slot) & 1]
        x, y, z = (*linked.cluster, 1, 1, 1)[:3]
        self.cluster = (x, y, z)
        self.runs_by_cluster = self.cluster != (1, 1, 1) or idioms.signals_within_a_cluster(code)
        # Counting barriers cannot express a happens-before relation in which some threads signal and others wait.
        self.needs_clocks = self.runs_by_cluster or idioms.has_fences(code)
        self.loops = find_loops(graph)
        loop_bodies = [[item for block in graph[first : last + 1] for item in block.code] for last, first in self.loops]
        self.has_lock = idioms.has_lock(code, loop_bodies)
        self.has_hidden_state = any(map(_has_hidden_state, code))
        idioms.assign_strengths(code, loop_bodies)
        self._fence_rule = FenceRule(code)
        self._left_out = slicing.without_influence(code) if sliced else set()
        self.blocks = [self._block(block) for block in graph]
        self._barriers = [rank for rank, block in enumerate(self.blocks) if block.gate and block.gate.is_block_barrier]
        # A thread that branches around a barrier in one call of a recursive function may still reach it in another.
        is_recursive = any(item.name == "push" for item in code)
        self._barriers_ahead = _ahead_of_each_block(graph, set() if is_recursive else set(self._barriers))
        # The sanitizer tracks memory in cells as large as the kernel's smallest access allows.
        sizes = [
            TYPES[item.types[0]].itemsize for item in code if item.name in loads_and_stores.ACCESSES and item.types
        ]
        if any(item.name == "wmma" and {"s8", "u8"} & {*item.types} for item in code):
            sizes.append(1)
        self.cell_size = min([_MAX_CELL_SIZE, *sizes])

    def reaches(self, start: int, goal: int) -> bool:
        """Whether control can flow from the basic block of rank `start` to that of rank `goal`."""
        if start not in self._reachable:
            seen: set[int] = set()
            frontier = [self.graph[start]]
            while frontier:
                fresh = [block for block in frontier.pop().successors if block.rank not in seen]
                seen.update(block.rank for block in fresh)
                frontier += fresh
            self._reachable[start] = seen
        return goal in self._reachable[start]

    def barriers_bypassed(self, source: int, target: int) -> list[int]:
        """The barriers that a forward branch jumps over, and that its other way leads to."""
        return [barrier for barrier in self._barriers_ahead[source] if barrier < target]

    def barriers_left_by_a_return(self, source: int, target: int) -> list[int]:
        """The barriers that only a branch's other way leads to, if the source code has a `return` before them."""
        branch = self.blocks[source].exit
        if branch is None:
            return []
        left = self._barriers_ahead[source] - self._barriers_ahead[target] - {target}
        return [rank for rank in left if (gate := self.blocks[rank].gate) and self._returns(branch, gate)]

    def _returns(self, branch: Exit, gate: gates.Gate) -> bool:
        """Whether a `return` stands between the branch and the gate, or the call of the function that has the gate."""
        ends = (gate.line, *callers_of(gate.line))
        return any(branch.line <= line <= end for line in self._return_lines for end in ends)

    def leads_to_a_barrier(self, start: int) -> bool:
        """Whether control can flow from the basic block of this rank to a `__syncthreads()`."""
        return any(self.reaches(start, rank) for rank in self._barriers)

    def _block(self, block: flow.BasicBlock) -> Block:
        code = block.code
        starts = [0] + [
            place
            for place, instruction in enumerate(code)
            if place
            and instruction.name in ("ld", "st", "cp")
            and instruction.opcode.split(".")[:2] != ["ld", "shared"]
        ]
        gated = block.body and block.body[0].name in COLLECTIVES | WARP_WIDE
        neighbours = find_neighbours(block.body)
        checks = self._fence_rule.checks(block)
        return Block(
            gate=gates.gate(block.body[0], self._operands) if gated else None,
            segments=[
                self._segment(code[start:end], block, neighbours, checks)
                for start, end in pairwise([*starts, len(code)])
            ],
            exit=self._exit(block.terminator, block) if block.terminator else None,
            following=block.following.rank if block.following else None,
            accesses=frozenset(
                i.name
                for i in code
                if i.name in ("ld", "st", "atom", "red") and not i.choice("param", "local", "const")
            ),
            weight=_WEIGHT_OF_A_BASIC_BLOCK + sum(map(self._weight, code)),
        )

    def _weight(self, instruction: Instruction) -> int:
        if id(instruction) in self._left_out:
            return int(instruction.name in _ACCESSES_MEMORY)
        return _WEIGHTS.get(instruction.name, 1)

    def _segment(
        self,
        code: list[Instruction],
        block: flow.BasicBlock,
        neighbours: dict[int, frozenset[int]],
        checks: dict[int, Step],
    ) -> Segment:
        lines, flops, matrix_flops = Counter[int](), Counter[int](), Counter[int]()
        for instruction in code:
            lines[instruction.line] += 1
            flops[instruction.line] += floats.flops(instruction) + matrices.flops(instruction)
            matrix_flops[instruction.line] += matrices.flops(instruction)
        steps = []
        for instruction in code:
            if check := checks.get(id(instruction)):
                steps.append(check)
            if instruction is not block.terminator and (step := self._step(instruction)):
                if self._is_sliced and instruction.name in _ACCESSES_MEMORY:
                    step = _announced(instruction, step)
                distances = neighbours.get(id(instruction))
                steps.append(_with_neighbours(distances, step) if distances else step)
        work = [LineWork(int(line), count, flops[line], matrix_flops[line]) for line, count in lines.items()]
        return Segment(steps, work)

    def _step(self, instruction: Instruction) -> Step | None:
        decode = slicing.step_without_values if id(instruction) in self._left_out else _decode
        step = decode(instruction, self._operands)
        return step and _guarded(instruction, self._operands, step)

    def _exit(self, terminator: Instruction, block: flow.BasicBlock) -> Exit:
        return Exit(
            terminator.line,
            self._operands.reader(terminator.guard, "pred") if terminator.guard else None,
            self._operands.reader(terminator.operands[0], "u32") if terminator.name == "brx" else None,
            flow.reads(terminator),
            [target.rank for target in block.targets],
        )


@lru_cache(maxsize=32)
def load_program(ptx: str, kernel: str, return_lines: frozenset[int] = frozenset(), sliced: bool = False) -> Program:
    return Program(ptx, kernel, return_lines, sliced)


def unsupported(error: Unsupported, line: int | None) -> Finding:
    return Finding("unsupported", line, f"The simulator does not model {error}.")


def _ahead_of_each_block(graph: list[flow.BasicBlock], wanted: set[int]) -> dict[int, set[int]]:
    """For each rank, the `wanted` ranks that control can reach from it without jumping backwards."""
    ahead: dict[int, set[int]] = {}
    for block in reversed(graph):
        following = {successor.rank for successor in block.successors if successor.rank > block.rank}
        ahead[block.rank] = (following & wanted).union(*(ahead[rank] for rank in following))
    return ahead


def _with_neighbours(neighbours: frozenset[int], step: Step) -> Step:
    """Wrap a step so that the counters know which accesses may merge with it: see merging.py."""

    def with_neighbours(state: State) -> None:
        if state.counters is None:
            return step(state)
        state.counters.neighbours = neighbours
        step(state)
        state.counters.neighbours = frozenset()

    return with_neighbours


def _announced(instruction: Instruction, step: Step) -> Step:
    """Wrap a step so that a recording knows which instruction its accesses belong to."""

    def announced(state: State) -> None:
        if state.recording:
            state.recording.instruction = instruction
        step(state)

    return announced


def _has_hidden_state(instruction: Instruction) -> bool:
    """Whether its result depends on what other blocks have done, other than through memory: a clock, or `malloc`."""
    words = {item.text for operand in instruction.operands for item in items(operand) if isinstance(item, Word)}
    return words.isdisjoint(("vprintf", "__assertfail")) if instruction.name == "call" else not words.isdisjoint(CLOCKS)


def _written_under_guard(code: list[Instruction]) -> int:
    return reduce(or_, (1 << slot for item in code if item.guard for slot in flow.writes(item)), 0)


def _decode(instruction: Instruction, operands: Operands) -> Step:
    try:
        if instruction.name not in DECODERS:
            raise refusal(instruction)
        step = DECODERS[instruction.name](instruction, operands)
    except Unsupported as error:
        # It is a finding only if some thread gets there.
        finding = unsupported(error, instruction.line)

        def step(state: State, /) -> None:
            raise state.halt(finding)

    return step


def _guarded(instruction: Instruction, operands: Operands, step: Step) -> Step:
    if instruction.guard is None:
        return step
    read_guard, slots = operands.reader(instruction.guard, "pred"), list(registers_in(instruction.guard))

    def guarded(state: State) -> None:
        everyone = state.lanes
        state.require_defined(slots, instruction.line)
        if chosen := everyone.where(read_guard(state)):
            state.lanes = chosen
            step(state)
            state.lanes = everyone

    return guarded
