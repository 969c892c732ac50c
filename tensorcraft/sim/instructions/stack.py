"""A thread's stack: `alloca` for frames, and the simulator's own `push` and `pop` for registers (see recursion.py)."""

from collections.abc import Callable

import numpy as np

from tensorcraft.common.arrays import UNSIGNED, Array
from tensorcraft.findings import Finding
from tensorcraft.sim.flow import reads
from tensorcraft.sim.linked import Instruction, Operand, Register, items
from tensorcraft.sim.ptx import Variable
from tensorcraft.sim.state import Operands, State, Step
from tensorcraft.sim.values import TYPES

# Only the assembler knows the true size of a frame. So an overflow is reported only at this many times the limit.
_MARGIN = 4
_REGISTER_BYTES = 4  # at least
_SAVED_REGISTER = np.dtype([("bits", np.uint64), ("origin", np.uint16)])
_COST_OF_A_SAVED_REGISTER = 4  # in plain instructions


def _require_room(state: State, used: Array, line: int) -> None:
    """`used` has the bytes of stack that each running lane needs."""
    limit = state.memory.heap.limits.stack
    if used.max() > _MARGIN * limit:
        who = state.name_lane(state.lanes.ids[used.argmax()]).capitalize()
        advice = (
            "See that the recursion reaches its base case. If it is only deep, write it as a loop, or raise the limit "
            "with `cudaDeviceSetLimit(cudaLimitStackSize, bytes)`."
        )
        raise state.halt(Finding("out_of_bounds", line, f"{who} overflows its stack of {limit:,} bytes.", advice))


def _registers(operand: Operand) -> list[Register]:
    return [item for item in items(operand) if isinstance(item, Register)]


def _push(instruction: Instruction, operands: Operands) -> Step:
    """The saved values are held by one register, as an array with a row for each depth and a column for each lane."""
    (count, store), registers = _registers(instruction.operands[0]), _registers(instruction.operands[-1])
    read_count, write_count = operands.reader(count, "s64"), operands.writer(count)
    readers = [operands.reader(register, register.kind) for register in registers]

    def step(state: State) -> None:
        lanes, before = state.lanes, read_count(state)
        depths = lanes.pick(before)
        _require_room(state, (depths + len(registers)) * _REGISTER_BYTES, instruction.line)
        saved = _with_rows(state, store.slot, int(depths.max()) + len(registers))
        for row, (register, read) in enumerate(zip(registers, readers, strict=True)):
            value, origins = lanes.pick(read(state)), state.origins.of([register.slot], lanes, None)
            saved["bits"][depths + row, lanes.ids] = value.view(UNSIGNED[value.itemsize])
            saved["origin"][depths + row, lanes.ids] = 0 if origins is None else lanes.pick(origins)
        write_count(state, before + len(registers), None)
        state.spent += _COST_OF_A_SAVED_REGISTER * len(registers) * lanes.mask.size

    return step


def _with_rows(state: State, slot: int, rows: int) -> Array:
    saved = state.values[slot]
    if saved.dtype != _SAVED_REGISTER:
        saved = np.empty((0, state.lanes.mask.size), _SAVED_REGISTER)
    if rows > len(saved):
        larger = np.empty((2 * rows, saved.shape[1]), _SAVED_REGISTER)
        larger[: len(saved)] = saved
        saved = state.values[slot] = larger
    return saved


def _pop(instruction: Instruction, operands: Operands) -> Step:
    (count, *registers), (store,) = _registers(instruction.operands[0]), _registers(instruction.operands[-1])
    read_count, write_count = operands.reader(count, "s64"), operands.writer(count)
    targets = [(operands.writer(register), TYPES[register.kind]) for register in registers]

    def step(state: State) -> None:
        lanes, after, saved = state.lanes, read_count(state) - len(registers), state.values[store.slot]
        depths = lanes.pick(after)
        for row, (write, dtype) in enumerate(targets):
            value = saved["bits"][depths + row, lanes.ids].astype(UNSIGNED[dtype.itemsize]).view(dtype)
            origins = saved["origin"][depths + row, lanes.ids]
            write(state, lanes.spread(value), lanes.spread(origins) if origins.any() else None)
        write_count(state, after, None)
        state.spent += _COST_OF_A_SAVED_REGISTER * len(registers) * lanes.mask.size

    return step


def _allocate(instruction: Instruction, operands: Operands) -> Step:
    """`alloca address|new_top, top, size, alignment, frames`, as the linker has rewritten it."""
    results, *sources = instruction.operands
    write_address, write_top = map(operands.writer, items(results))
    readers = [operands.reader(source, "s64") for source in sources]
    frames, slots, line = sources[-1], reads(instruction), instruction.line
    assert isinstance(frames, Variable)

    def step(state: State) -> None:
        state.require_defined(slots, line)
        top, size, alignment, base = (read(state) for read in readers)
        address = top + (-top % alignment)
        new_top = address + size
        used = state.lanes.pick(new_top - base).view(np.uint64)
        _require_room(state, used, line)
        if used.max() > frames.size:
            message = f"The simulator does not model over {frames.size:,} bytes of local arrays on a thread's stack."
            raise state.halt(Finding("unsupported", line, message))
        write_address(state, address, None)
        write_top(state, new_top, None)

    return step


DECODERS: dict[str, Callable[[Instruction, Operands], Step]] = {"push": _push, "pop": _pop, "alloca": _allocate}
