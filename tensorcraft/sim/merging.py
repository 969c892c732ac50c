"""Model how ptxas vectorizes accesses to shared memory.

ptxas merges a thread's accesses to neighbouring words into one wide access, which has different bank conflicts. To do
so, ptxas must prove that the address is aligned. The simulator looks at the actual addresses instead, so it also merges
accesses whose alignment is known only at run time.
"""

from collections import defaultdict

from tensorcraft.common.arrays import Array
from tensorcraft.sim.flow import writes
from tensorcraft.sim.linked import Address, Instruction, Operand, items, registers_in
from tensorcraft.sim.values import TYPES

_WIDTHS = (16, 8)  # of a merged access, in bytes; the widest is tried first
_DISTANCES = range(1 - max(_WIDTHS), max(_WIDTHS))  # in bytes, between two parts of one merged access


def find_neighbours(code: list[Instruction]) -> dict[int, frozenset[int]]:
    """Map the `id` of each instruction that may be merged to the distances of its neighbours, in bytes.

    Neighbours belong to one run: loads, or stores, of one size from one base register. A run ends when that register
    is written, or at another kind of instruction on shared memory.
    """
    runs: defaultdict[tuple[str, Operand, int], list[tuple[Instruction, int]]] = defaultdict(list)
    ended: list[list[tuple[Instruction, int]]] = []
    for instruction in code:
        address_position, data_position = (1, 0) if instruction.name == "ld" else (0, 1)
        place = instruction.operands[address_position] if instruction.name in ("ld", "st") else None
        is_shared = instruction.choice("shared", "shared::cta") is not None
        if isinstance(place, Address) and is_shared and not instruction.guard and not instruction.choice("volatile"):
            size = TYPES[instruction.types[0]].itemsize * len(items(instruction.operands[data_position]))
            runs[instruction.name, place.base, size].append((instruction, place.offset))
        written = set(writes(instruction))
        for name, base, size in list(runs):
            if (is_shared and instruction.name != name) or written & {*registers_in(base)}:
                ended.append(runs.pop((name, base, size)))
    found = {}
    for run in (*ended, *runs.values()):
        offsets = {offset for _, offset in run}
        for instruction, offset in run:
            near = frozenset(distance for distance in _DISTANCES if offset + distance in offsets)
            if len(near) > 1:  # the access itself is always there, at distance 0
                found[id(instruction)] = near
    return found


def merged_width(addresses: Array, width: int, neighbours: frozenset[int]) -> int:
    """The width of the access that this one begins, or 0 if it is a later part of another."""
    for wide in (wide for wide in _WIDTHS if wide > width):
        before = int(addresses[0]) % wide
        if neighbours.issuperset(range(-before, wide - before, width)) and (addresses % wide == before).all():
            return 0 if before else wide
    return width
