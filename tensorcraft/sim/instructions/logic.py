"""`and` and `or` of predicates, where one operand may decide the result whether or not the other is initialized.

The compiler evaluates both sides of `i < n && x > 0` without a branch, although `x` may have no value if `i >= n`.
"""

from collections.abc import Callable

import numpy as np

from tensorcraft.common.arrays import Array
from tensorcraft.sim.instructions import arithmetic
from tensorcraft.sim.linked import Instruction, registers_in
from tensorcraft.sim.state import Operands, State, Step


def _combine(instruction: Instruction, operands: Operands) -> Step:
    plain = arithmetic.DECODERS[instruction.name](instruction, operands)
    if instruction.types != ["pred"]:
        return plain
    result, *sources = instruction.operands
    write, readers = operands.writer(result), [operands.reader(source, "pred") for source in sources]
    slots = [list(registers_in(source)) for source in sources]
    deciding_value = instruction.name == "or"

    def origins_of(state: State, group: list[int]) -> Array:
        found = state.origins.of(group, state.lanes, instruction.line)
        return np.zeros((1, 1), np.uint16) if found is None else found

    def step(state: State) -> None:
        if not any(slot in state.origins.registers for group in slots for slot in group):
            return plain(state)
        (a, b), (of_a, of_b) = (read(state) for read in readers), (origins_of(state, group) for group in slots)
        is_decided = ((of_a == 0) & (a == deciding_value)) | ((of_b == 0) & (b == deciding_value))
        origins = np.maximum(of_a, of_b) * ~is_decided
        write(state, a | b if deciding_value else a & b, origins if origins.any() else None)

    return step


DECODERS: dict[str, Callable[[Instruction, Operands], Step]] = {"and": _combine, "or": _combine}
