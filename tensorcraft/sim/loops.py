"""Count the rounds of the loops that are running, and prove that a loop never ends.

A loop is called endless only with proof: no branch leaves it, or all that decides its branches is the same in two
rounds in a row. Any other loop may simply be long.
"""

from dataclasses import dataclass
from typing import NamedTuple

from tensorcraft.common.arrays import UNSIGNED, Array
from tensorcraft.findings import Finding
from tensorcraft.sim.flow import BasicBlock, reads, writes
from tensorcraft.sim.lanes import Lanes
from tensorcraft.sim.linked import Instruction, Word
from tensorcraft.sim.special_registers import CLOCKS
from tensorcraft.sim.state import State

_FIRST_CHECKED_ROUND = 64  # the earlier rounds may show other faults, such as an index that runs out of bounds
# The result of each of these depends only on the thread's own registers.
_ARITHMETIC = {"mov", "cvt", "add", "sub", "mul", "mad", "fma", "div", "rem", "neg", "abs", "min", "max"}
_ARITHMETIC |= {"shl", "shr", "and", "or", "xor", "not", "bfe", "bfi", "setp", "selp"}


class Loop(NamedTuple):
    """The basic blocks from the target of a backward branch to the branch."""

    line: int
    has_exit: bool
    deciding: list[int] | None  # the registers that decide all its branches; None if memory or another thread does


def find_loops(graph: list[BasicBlock]) -> dict[tuple[int, int], Loop]:
    """By the ranks of the backward branch's source and target."""
    return {
        (block.rank, target.rank): _loop(graph[target.rank : block.rank + 1])
        for block in graph
        for target in block.successors
        if target.rank <= block.rank
    }


def _loop(body: list[BasicBlock]) -> Loop:
    ranks = range(body[0].rank, body[-1].rank + 1)
    exits = [
        block
        for block in body
        if (block.terminator and not block.targets) or any(after.rank not in ranks for after in block.successors)
    ]
    # The loop's condition is at its last exit. The compiler drops one that is always true, and its line with it.
    conditions = [block.terminator.line for block in exits if block.terminator]
    line = conditions[-1] if conditions else min(item.line for block in body for item in block.code)
    return Loop(line, bool(exits), _deciding_registers(body))


def _deciding_registers(body: list[BasicBlock]) -> list[int] | None:
    writers: dict[int, list[Instruction]] = {}
    for instruction in (item for block in body for item in block.body):
        if instruction.opcode.startswith("st.param"):  # a call, whose structs go through memory
            return None
        for slot in writes(instruction):
            writers.setdefault(slot, []).append(instruction)
    deciding = set()
    frontier = [slot for block in body if block.terminator for slot in reads(block.terminator)]
    while frontier:
        if (slot := frontier.pop()) not in deciding:
            deciding.add(slot)
            if not all(map(_is_repeatable, writers.get(slot, []))):
                return None
            frontier += [source for writer in writers.get(slot, []) for source in reads(writer)]
    return [slot for slot in deciding if slot in writers and (body[0].live_in >> slot) & 1]


def _is_repeatable(instruction: Instruction) -> bool:
    if instruction.name == "ld":
        return instruction.choice("param") is not None
    reads_a_clock = any(isinstance(operand, Word) and operand.text in CLOCKS for operand in instruction.operands)
    return instruction.name in _ARITHMETIC and not reads_a_clock


@dataclass
class RunningLoop:
    loop: Loop
    rounds: int = 0
    # After every round whose number is a power of two: its lanes, and their deciding registers.
    snapshot: tuple[Lanes, list[Array]] | None = None


class RunningLoops:
    def __init__(self, loops: dict[tuple[int, int], Loop], state: State) -> None:
        self._loops = loops
        self._state = state
        self._running: dict[tuple[int, int], RunningLoop] = {}

    @property
    def longest(self) -> RunningLoop | None:
        return max(self._running.values(), key=lambda running: running.rounds, default=None)

    def count_round(self, source: int, target: int, lanes: Lanes) -> None:
        """These lanes take a backward branch. Halts the launch if they would do so for ever."""
        # Every loop of lower rank has ended, or these lanes would not be running. So has one that they jump out of.
        for other_source, other_target in list(self._running):
            if other_source < source or other_target > target:
                del self._running[other_source, other_target]
        running = self._running.setdefault((source, target), RunningLoop(self._loops[source, target]))
        running.rounds += 1
        if running.rounds < _FIRST_CHECKED_ROUND:
            return
        if not running.loop.has_exit:
            message = "The loop around this line never ends: its condition is always true, and nothing else leaves it."
            advice = (
                "Look at the condition. For example, halving a number never makes it negative, and a flag that is not "
                "`volatile` is read only once."
            )
            raise self._state.halt(Finding("timeout", running.loop.line, message, advice))
        if running.loop.deciding is not None:
            self._compare_with_last_round(running, running.loop.deciding, lanes)

    def _compare_with_last_round(self, running: RunningLoop, slots: list[int], lanes: Lanes) -> None:
        state = self._state
        if running.snapshot:
            earlier_lanes, earlier_values = running.snapshot
            repeating = lanes.mask & earlier_lanes.mask
            for earlier, now in zip(earlier_values, self._bits_of(slots), strict=True):
                repeating = repeating & (earlier == now)
            if repeating.any():
                who = state.name_lane(int(repeating.argmax()))
                message = f"This loop never ends: in {who}, a round changes nothing that its condition depends on."
                advice = "Look at the step. It may be missing, change another variable, or be 0, as `n / 100` can be."
                raise state.halt(Finding("timeout", running.loop.line, message, advice))
        running.snapshot = (lanes, self._bits_of(slots)) if running.rounds.bit_count() == 1 else None

    def _bits_of(self, slots: list[int]) -> list[Array]:
        """As integers, because the instructions that write a register may treat it as different types."""
        values = (self._state.values[slot] for slot in slots)
        return [value.view(UNSIGNED[value.itemsize]).copy() for value in values]
