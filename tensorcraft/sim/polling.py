"""Prove that threads which poll memory will do so for ever.

While no memory changes, what the threads do next depends only on where they are and on their registers. If both are
the same in two rounds, they always will be. A count of the tries or a growing delay must not spoil that, so only the
registers that matter are compared.
"""

from collections.abc import Iterable

import numpy as np

from tensorcraft.common.arrays import UNSIGNED, Array
from tensorcraft.sim.flow import BasicBlock, reads, writes
from tensorcraft.sim.idioms import polls_global_memory, sources_of
from tensorcraft.sim.lanes import Lanes
from tensorcraft.sim.linked import COLLECTIVES, Instruction, Word, registers_in
from tensorcraft.sim.order import Strength
from tensorcraft.sim.special_registers import CLOCKS
from tensorcraft.sim.state import State

# These depend on more than their operands and memory.
_HAVE_HIDDEN_INPUTS = ("call", "addc", "subc", "madc")
_WITHOUT_EFFECT = ("nanosleep", "membar", "fence")

Places = list[tuple[int, Lanes]]  # the lanes at each basic block, which is given by its rank


class IdleRounds:
    """The rounds of polling from one moment on, during which no memory changes."""

    def __init__(self, graph: list[BasicBlock], state: State, places: Places) -> None:
        self._executed: set[int] = set()  # ranks of basic blocks
        self._have_acted = np.zeros(state.live.mask.shape, bool)
        self._graph = graph
        self._state = state
        self._places = places
        self._registers = {
            (lanes, slot): self._bits_of(slot, lanes)
            for rank, lanes in places
            for slot in range(len(state.values))
            if (graph[rank].live_in >> slot) & 1
        }

    def note(self, rank: int, lanes: Lanes) -> None:
        """These lanes run the basic block of this rank."""
        self._executed.add(rank)
        if any(map(_has_effect, self._graph[rank].body)):
            self._have_acted |= lanes.mask

    def will_never_end(self, places: Places, spinning: Iterable[Lanes]) -> bool:
        """Whether the threads are as they were at the start, in all that decides what they do."""
        # Lanes that have done nothing at all may only be in a long delay.
        if any(lanes.where(~self._have_acted) for lanes in spinning) or not self._are_unchanged(set(), places):
            return False
        slots = _registers_that_matter(self._graph, self._executed)
        return slots is not None and self._are_unchanged(slots, places)

    def poll_the_same_addresses(self, places: Places) -> bool:
        """Whether they wait for global memory to change, although they may give up in the end."""
        code = [item for rank in self._executed for item in self._graph[rank].body]
        addresses = [slot for item in code if polls_global_memory(item) for slot in registers_in(item.operands[1])]
        return any(map(polls_global_memory, code)) and self._are_unchanged(sources_of(addresses, code), places)

    def _are_unchanged(self, slots: set[int], places: Places) -> bool:
        if not self._executed or [rank for rank, _ in places] != [rank for rank, _ in self._places]:
            return False
        if any((now.mask != then.mask).any() for (_, now), (_, then) in zip(places, self._places, strict=True)):
            return False
        return all(
            (bits == self._bits_of(slot, lanes)).all()
            for (lanes, slot), bits in self._registers.items()
            if slot in slots
        )

    def _bits_of(self, slot: int, lanes: Lanes) -> Array:
        value = self._state.values[slot]
        return lanes.pick(value.view(UNSIGNED[value.itemsize])).copy()


def _registers_that_matter(graph: list[BasicBlock], executed: set[int]) -> set[int] | None:
    """Those on which the effects of these basic blocks depend, and the branches that choose between effects.

    None if something else matters too, such as the time.
    """
    blocks = [graph[rank] for rank in executed]
    code = [item for block in blocks for item in block.body]
    deciding: set[BasicBlock] = set()
    while True:
        users = [*filter(_has_effect, code), *(block.terminator for block in deciding if block.terminator)]
        slots = sources_of([slot for user in users for slot in reads(user)], code)
        important = deciding | {block for block in graph if any(_matters(item, slots) for item in block.body)}
        more = {block for block in blocks if len(_next_among(important, block)) > 1} - deciding
        if not more:
            return None if any(_matters(item, slots) and _has_hidden_input(item) for item in code) else slots
        deciding |= more


def _next_among(important: set[BasicBlock], start: BasicBlock) -> set[BasicBlock | None]:
    """The important blocks that control can come to first from the end of `start`. None is the end of the kernel."""
    found: set[BasicBlock | None] = set()
    seen = {start}
    frontier = [start]
    while frontier:
        block = frontier.pop()
        if block.terminator and not block.targets:
            found.add(None)
        for successor in block.successors:
            if successor in important:
                found.add(successor)
            elif successor not in seen:
                seen.add(successor)
                frontier.append(successor)
    return found


def _has_effect(instruction: Instruction) -> bool:
    """A poll counts too."""
    if instruction.name in ("atom", "mbarrier", "call", *COLLECTIVES):
        return True
    if instruction.strength >= Strength.BLOCK or instruction.choice("volatile"):
        return True
    return not writes(instruction) and instruction.name not in _WITHOUT_EFFECT


def _matters(instruction: Instruction, slots: set[int]) -> bool:
    return _has_effect(instruction) or not slots.isdisjoint(writes(instruction))


def _has_hidden_input(instruction: Instruction) -> bool:
    reads_a_clock = any(isinstance(operand, Word) and operand.text in CLOCKS for operand in instruction.operands)
    return reads_a_clock or instruction.name in _HAVE_HIDDEN_INPUTS
