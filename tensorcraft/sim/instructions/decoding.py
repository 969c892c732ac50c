"""Helpers for decoding instructions: checking modifiers, refusing unsupported forms, and reading addresses."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tensorcraft.common.arrays import Array, DType
from tensorcraft.sim.linked import Address, Instruction, Operand, Register, registers_in
from tensorcraft.sim.state import Operands, Reader, State
from tensorcraft.sim.values import TYPES, Unsupported, pack, split

Function = Callable[..., Any]  # takes arrays, and returns an array or a list of arrays
Meaning = tuple[Function, list[str]]  # what an instruction computes, and the PTX types of its sources


def refusal(instruction: Instruction) -> Unsupported:
    return Unsupported(f"the instruction `{instruction.opcode}`")


def require_form(instruction: Instruction, modifiers: str = "", types: int = 1) -> None:
    """Refuse the instruction unless it has `types` types and only these `modifiers`, so that none is ignored."""
    if len(instruction.types) != types or set(instruction.modifiers) - {*instruction.types, *modifiers.split()}:
        raise refusal(instruction)


def on_both_halves(function: Function, dtype: DType) -> Function:
    """Apply a function to the low and to the high element of packed pairs, such as `f16x2`."""
    return lambda *pairs: pack(*map(function, *(split(pair, dtype) for pair in pairs)))


def address_reader(operand: Operand, operands: Operands, line: int) -> Reader:
    assert isinstance(operand, Address)
    narrow = isinstance(operand.base, Register) and TYPES[operand.base.kind].itemsize < 8
    read = operands.reader(operand, "u32" if narrow else "s64")
    slots = list(registers_in(operand))

    def read_address(state: State) -> Array:
        state.require_defined(slots, line)
        return read(state).astype(np.int64) if narrow else read(state)

    return read_address
