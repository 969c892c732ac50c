"""Rewrite single instructions as several simpler ones, some of them the simulator's own."""

from dataclasses import replace

from tensorcraft.sim.linked import (
    COLLECTIVES,
    WARP_WIDE,
    Address,
    Code,
    Group,
    Instruction,
    Linked,
    Negated,
    Word,
    items,
)
from tensorcraft.sim.values import TYPES


def lowered(instruction: Instruction, linked: Linked) -> Code:
    """The scheduler can wait only at an unguarded start of a basic block, so instructions that wait are rewritten.

    A guard becomes a branch around the instruction. A wait at a named barrier or at the cluster barrier becomes an
    `await`: see instructions/signals.py.
    """
    if instruction.guard and instruction.name in COLLECTIVES | WARP_WIDE | {"suld", "sust"}:
        past = linked.new_label()
        skip = Instruction("bra", [past], instruction.line, Negated(instruction.guard))
        return [skip, *lowered(replace(instruction, guard=None), linked), past]
    is_named_barrier = instruction.name in ("bar", "barrier") and len(instruction.operands) == 2
    if is_named_barrier and "sync" in instruction.modifiers:
        return [replace(instruction, opcode="bar.arrive"), Instruction("await.named", [], instruction.line)]
    if instruction.opcode.startswith("barrier.cluster.wait"):
        return [Instruction("await.cluster", [], instruction.line)]
    if instruction.opcode.startswith(("suld.b.", "sust.b.")):
        return _surface_access(instruction, linked)
    return [instruction]


def _surface_access(instruction: Instruction, linked: Linked) -> Code:
    """An ordinary load or store, in the lanes that are inside the surface. The others load 0."""
    is_load = instruction.name == "suld"
    data, place = instruction.operands if is_load else instruction.operands[::-1]
    kind, count, line = instruction.types[0], len(items(data)), instruction.line
    address, is_inside = linked.new_register("b64"), linked.new_register("pred")
    width = Word(str(count * TYPES[kind].itemsize))
    locate = Instruction(
        ".".join(("surface", *instruction.modifiers)), [Group((address, is_inside)), place, width], line
    )
    form = f"global.v{count}.{kind}" if count > 1 else f"global.{kind}"
    access = replace(instruction, guard=is_inside)
    if not is_load:
        return [locate, replace(access, opcode=f"st.{form}", operands=[Address(address, 0), data])]
    zeros = [Instruction(f"mov.{kind}", [result, Word("0")], line) for result in items(data)]
    return [locate, *zeros, replace(access, opcode=f"ld.{form}", operands=[data, Address(address, 0)])]
