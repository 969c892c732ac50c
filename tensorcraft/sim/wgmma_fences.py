"""The rule of `wgmma.fence`. PTX requires one before a warpgroup's first `wgmma`, and between an ordinary access to
registers and a `wgmma` that uses them.

The compiler copies values from register to register at will. So registers that are copies of each other count as one
variable, and a copy is no access.
"""

from collections import Counter

import numpy as np

from tensorcraft.common.arrays import Array
from tensorcraft.common.hardware import WARP
from tensorcraft.findings import Finding
from tensorcraft.sim.flow import BasicBlock, reads, writes
from tensorcraft.sim.lanes import Lanes
from tensorcraft.sim.linked import Group, Instruction, Register, registers_in
from tensorcraft.sim.ptx import callers_of
from tensorcraft.sim.state import State, Step

_NEVER_FENCED = -1  # in place of the line of an access
_ADVICE = (
    "All 128 threads must call `tc::wgmma_fence()` before the first `wgmma`, and again whenever ordinary code has used "
    "the registers since. Without it the result is undefined, even if it looks right."
)


def _is_multiply(instruction: Instruction) -> bool:
    return instruction.opcode.startswith("wgmma.mma_async")


def _is_fence(instruction: Instruction) -> bool:
    return instruction.opcode.startswith("wgmma.fence")


def _fragment_registers(multiply: Instruction) -> list[int]:
    """The accumulators, and the fragment of A if that is in registers."""
    return [slot for operand in multiply.operands[:2] if isinstance(operand, Group) for slot in registers_in(operand)]


def _source_position(instruction: Instruction) -> tuple[int, ...]:
    return (*reversed(callers_of(instruction.line)), instruction.line)


def _variables(code: list[Instruction]) -> dict[int, int]:
    """For each register that a `wgmma` uses, or that is a copy of one, the number of its variable."""
    definitions = Counter(slot for item in code for slot in writes(item))
    moves = [item for item in code if item.name == "mov" and isinstance(item.operands[0], Register)]
    # One zero may initialize many variables, and does not make them one.
    constants = {writes(move)[0] for move in moves if not reads(move) and definitions[writes(move)[0]] == 1}
    copies: dict[int, list[int]] = {}
    for move in moves:
        target, source = move.operands[:2]
        if isinstance(target, Register) and isinstance(source, Register) and source.slot not in constants:
            copies.setdefault(target.slot, []).append(source.slot)
            copies.setdefault(source.slot, []).append(target.slot)

    variables: dict[int, int] = {}
    fragments = (slot for item in filter(_is_multiply, code) for slot in _fragment_registers(item))
    for number, first in enumerate(dict.fromkeys(fragments)):
        frontier = [first]
        while frontier:
            if (slot := frontier.pop()) not in variables:
                variables[slot] = number
                frontier += copies.get(slot, [])
    return variables


class FenceRule:
    """Its state, for each variable and warp, is the line of an ordinary access since the last fence, or 0."""

    def __init__(self, code: list[Instruction]) -> None:
        self._variables = _variables(code) if any(map(_is_multiply, code)) else {}
        self._count = max(self._variables.values(), default=0) + 1

    def checks(self, block: BasicBlock) -> dict[int, Step]:
        """The steps to run before some of the block's instructions, by the `id` of each."""
        if not self._variables:
            return {}
        steps: dict[int, Step] = {}
        fence = None
        run: dict[int, int] = {}  # the variables that a run of ordinary instructions accesses, each with its line
        for item in block.body:
            if _is_fence(item):
                fence, run = item, {}
                steps[id(item)] = self._fence
            elif _is_multiply(item):
                fence, run = None, {}
                steps[id(item)] = self._check(item)
            # The compiler may move an access past the fence that follows it in the source. ptxas keeps that safe.
            elif item.name != "mov" and not (fence and _source_position(item) <= _source_position(fence)):
                used = {self._variables[slot] for slot in (*reads(item), *writes(item)) if slot in self._variables}
                if used and not run:
                    steps[id(item)] = self._note(run)  # the rest of the run is added to it below
                run.update(dict.fromkeys(used, item.line))
        return steps

    def _accesses(self, state: State) -> Array:
        if state.pending.unfenced_accesses is None:
            state.pending.unfenced_accesses = np.full((self._count, state.lanes.mask.size // WARP), _NEVER_FENCED)
        return state.pending.unfenced_accesses

    def _fence(self, state: State) -> None:
        self._accesses(state)[:, _warps(state.lanes)] = 0

    def _note(self, run: dict[int, int]) -> Step:
        def note(state: State) -> None:
            variables, lines = np.array(list(run.items())).T
            self._accesses(state)[np.ix_(variables, _warps(state.lanes))] = lines[:, None]

        return note

    def _check(self, multiply: Instruction) -> Step:
        variables = np.unique([self._variables[slot] for slot in _fragment_registers(multiply)])

        def check(state: State) -> None:
            lines = self._accesses(state)[variables][:, _warps(state.lanes)]
            if lines.any():
                line = int(lines[lines != 0].min())
                if line == _NEVER_FENCED:
                    message = "No `wgmma.fence` comes before this first `wgmma`."
                    state.report(Finding("race", multiply.line, message, _ADVICE))
                else:
                    message = f"Line {line} uses registers of this `wgmma`, and no `wgmma.fence` comes between the two."
                    state.report(Finding("race", multiply.line, message, _ADVICE, line))

        return check


def _warps(lanes: Lanes) -> Array:
    return np.flatnonzero(lanes.warp_bits)
