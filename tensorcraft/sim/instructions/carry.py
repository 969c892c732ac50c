"""Sums wider than a register. The parser has made the carry flag their second result and their last source."""

import numpy as np

from tensorcraft.common.arrays import UNSIGNED, Array
from tensorcraft.sim.instructions.decoding import Meaning, refusal, require_form
from tensorcraft.sim.instructions.integers import product
from tensorcraft.sim.linked import Instruction

NAMES = {"addc", "subc", "madc"}
_NO_CARRY = np.zeros((1, 1), bool)


def _add(a: Array, b: Array, carry: Array = _NO_CARRY) -> list[Array]:
    total = a + b
    return [total + carry, (total < a) | (total + carry < total)]


def _subtract(a: Array, b: Array, carry: Array = ~_NO_CARRY) -> list[Array]:
    """The hardware subtracts by adding the complement, so the carry flag is set when there is no borrow."""
    return _add(a, ~b, carry)


def meaning(instruction: Instruction) -> Meaning:
    name = instruction.name.removesuffix("c")
    require_form(instruction, "cc lo hi" if name == "mad" else "cc")
    kind = instruction.types[0]
    if f"{name}c" not in NAMES or kind not in ("u32", "s32", "u64", "s64"):
        raise refusal(instruction)
    bits = f"b{kind[1:]}"
    flag = ["pred"] if instruction.name in NAMES else []
    if name != "mad":
        return _add if name == "add" else _subtract, [bits, bits, *flag]
    multiply, factors = product(Instruction(f"mul.{instruction.choice('lo', 'hi')}.{kind}", [], instruction.line))
    return (lambda a, b, *rest: _add(multiply(a, b).view(UNSIGNED[a.itemsize]), *rest)), [*factors, bits, *flag]
