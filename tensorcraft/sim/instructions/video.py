"""The SIMD video instructions, which work on the two halves or the four bytes of a register."""

import operator

import numpy as np

from tensorcraft.common.arrays import Array
from tensorcraft.sim.instructions.decoding import Function, Meaning, require_form
from tensorcraft.sim.instructions.floats import COMPARISONS
from tensorcraft.sim.instructions.integers import saturated
from tensorcraft.sim.linked import Instruction
from tensorcraft.sim.values import TYPES, pack, split

_OPERATIONS: dict[str, Function] = {
    "vadd": operator.add,
    "vsub": operator.sub,
    "vavrg": lambda a, b: (a + b + (a + b >= 0)) >> 1,  # a half rounds away from zero
    "vabsdiff": lambda a, b: np.abs(a - b),
    "vmin": np.minimum,
    "vmax": np.maximum,
}
_RELATIONS = "eq ne lt le gt ge"
NAMES = {f"{name}{parts}" for name in (*_OPERATIONS, "vset") for parts in (2, 4)}


def meaning(instruction: Instruction) -> Meaning:
    name, width = instruction.name[:-1], 32 // int(instruction.name[-1])
    if name == "vset":
        require_form(instruction, f"add {_RELATIONS}", types=2)
        function = COMPARISONS[instruction.choice(*COMPARISONS) or "eq"]
    else:
        require_form(instruction, "add sat", types=3)
        function = _OPERATIONS[name]
    parts = [TYPES[f"{kind[0]}{width}"] for kind in instruction.types]
    adds_up, saturates = "add" in instruction.modifiers, "sat" in instruction.modifiers

    def compute(a: Array, b: Array, total: Array) -> Array:
        pairs = zip(split(a, parts[-2]), split(b, parts[-1]), strict=True)
        results = [function(x.astype(np.int32), y) for x, y in pairs]
        if adds_up:
            return sum(results, total)
        return pack(*(saturated(part, parts[0]) if saturates else part.astype(parts[0]) for part in results))

    return compute, ["b32", "b32", "s32"]
