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
    Operand,
    Register,
    Word,
    items,
)
from tensorcraft.sim.values import TYPES, Unsupported

_VERBS = {"ld": "reads", "ldu": "reads", "st": "writes", "atom": "updates", "red": "updates"}


def lowered(instruction: Instruction, linked: Linked) -> Code:
    """The scheduler can wait only at an unguarded start of a basic block, so instructions that wait are rewritten.

    A guard becomes a branch around the instruction. A wait at a named barrier or at the cluster barrier becomes an
    `await`: see instructions/signals.py.
    """
    if instruction.guard and instruction.name in COLLECTIVES | WARP_WIDE | {"suld", "sust"}:
        return under_guard(instruction, lowered(replace(instruction, guard=None), linked), linked)
    is_named_barrier = instruction.name in ("bar", "barrier") and len(instruction.operands) == 2
    if is_named_barrier and "sync" in instruction.modifiers:
        return [replace(instruction, opcode="bar.arrive"), Instruction("await.named", [], instruction.line)]
    if instruction.opcode.startswith("barrier.cluster.wait"):
        return [Instruction("await.cluster", [], instruction.line)]
    if instruction.opcode.startswith(("suld.b.", "sust.b.")):
        return _surface_access(instruction, linked)
    if "b128" in instruction.modifiers:
        return _in_halves(instruction)
    if instruction.name == "discard":  # it only allows a cache to forget some data
        return []
    return [instruction]


def new_register_or_pair(kind: str, linked: Linked) -> Operand:
    """NumPy has no integers of 128 bits."""
    if kind == "b128":
        return Group((linked.new_register("b64"), linked.new_register("b64")))
    return linked.new_register(kind)


def _in_halves(instruction: Instruction) -> Code:
    if instruction.name in _VERBS:
        return [replace(instruction, opcode=instruction.opcode.replace(".b128", ".v2.b64"))]
    if instruction.name != "mov" or any(len(items(operand)) != 2 for operand in instruction.operands):
        return [instruction]
    halves = zip(*map(items, instruction.operands), strict=True)
    return [replace(instruction, opcode="mov.b64", operands=list(pair)) for pair in halves]


def under_guard(instruction: Instruction, code: Code, linked: Linked) -> Code:
    """The code that replaces an instruction, with a branch around it if the instruction has a guard."""
    if instruction.guard is None:
        return code
    past = linked.new_label()
    return [Instruction("bra", [past], instruction.line, Negated(instruction.guard)), *code, past]


def with_parameters_in_registers(instruction: Instruction, parameters: set[Operand]) -> Instruction:
    """A load or a store of one of these parameters becomes a move."""
    uses = [each for each in instruction.operands if (each.base if isinstance(each, Address) else each) in parameters]
    if not uses:
        return instruction
    place = uses[0]
    is_whole = isinstance(place, Address) and place.offset == 0 and not instruction.choice("v2", "v4")
    if not is_whole or instruction.name not in ("ld", "st"):
        raise Unsupported(f"`{instruction.opcode}` on the address or on a part of a scalar parameter")
    operands = [each.base if isinstance(each, Address) else items(each)[0] for each in instruction.operands]
    return replace(instruction, opcode=f"mov.{instruction.types[0]}", operands=operands)


def with_block_checks(code: Code) -> Code:
    """Put a check before each instruction that may access a block from `malloc`: see instructions/malloc.py."""
    return [part for item in code for part in (*(_block_checks(item) if isinstance(item, Instruction) else ()), item)]


def _block_checks(instruction: Instruction) -> Code:
    spaces = {word.partition("::")[0] for word in instruction.modifiers}
    if instruction.name not in _VERBS or not instruction.types or spaces & {"shared", "local", "param", "const"}:
        return []
    count = int((instruction.choice("v2", "v4", "v8") or "v1")[1])
    width = Word(str(count * TYPES[instruction.types[0]].itemsize))
    return [
        Instruction(f"checkblock.{_VERBS[instruction.name]}", [place, width], instruction.line, instruction.guard)
        for place in instruction.operands
        if isinstance(place, Address) and isinstance(place.base, Register)
    ]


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
