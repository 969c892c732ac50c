"""Undo the compiler's speculative loads from shared memory.

For `lane == 0 ? total : 0.0f`, the compiler may load `total` in every lane, because its address is always valid, and
then select. The source reads it in one lane only, so the other lanes' loads must not count as races.
"""

from collections import Counter

from tensorcraft.sim.flow import reads, writes
from tensorcraft.sim.linked import Address, Instruction, Label, Negated, Register
from tensorcraft.sim.ptx import Variable

_MAY_BE_PASSED = {"mov", "setp", "selp", "ld", "cvt", "add", "sub", "mul", "mad", "fma", "and", "or", "shl", "shr"}


def with_guarded_loads(code: list[Instruction | Label]) -> list[Instruction | Label]:
    """A load whose value only one `selp` uses moves down to that, and runs only in the lanes that select it."""
    instructions = [item for item in code if isinstance(item, Instruction)]
    uses = Counter(slot for instruction in instructions for slot in reads(instruction))
    code = list(code)
    for position in reversed(range(len(code))):
        load = code[position]
        if isinstance(load, Instruction) and _may_be_speculative(load):
            _sink(code, position, load, uses)
    return code


def _may_be_speculative(load: Instruction) -> bool:
    if load.name != "ld" or load.guard or load.modifiers != ["shared", *load.types]:
        return False
    result, place = load.operands
    return isinstance(result, Register) and isinstance(place, Address) and isinstance(place.base, Variable)


def _sink(code: list[Instruction | Label], start: int, load: Instruction, uses: Counter[int]) -> None:
    chain, passed = [load], []  # the load and the moves of its value; the instructions between them
    for position in range(start + 1, len(code)):
        item, (value,) = code[position], writes(chain[-1])
        if isinstance(item, Label) or item.name not in _MAY_BE_PASSED or item.guard or uses[value] != 1:
            return
        if item.name == "ld" and item.choice("volatile", "acquire", "relaxed"):
            return
        if value not in reads(item):
            passed.append(item)
        elif item.name == "mov" and all(isinstance(operand, Register) for operand in item.operands):
            chain.append(item)
        elif item.name == "selp":
            _, if_true, _, condition = item.operands
            load.guard = condition if if_true == chain[-1].operands[0] else Negated(condition)
            code[start:position] = [*passed, *chain]
            return
        else:
            return
