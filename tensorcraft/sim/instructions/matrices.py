"""A warp's tensor-core instructions: `mma`, WMMA, `ldmatrix`, `stmatrix` and `movmatrix`."""

import re
from collections.abc import Callable

import numpy as np

from tensorcraft.common.arrays import ELEMENTS, UNSIGNED, Array
from tensorcraft.common.hardware import WARP
from tensorcraft.findings import Finding
from tensorcraft.sim import access
from tensorcraft.sim.fragments import layout
from tensorcraft.sim.instructions.decoding import address_reader, refusal
from tensorcraft.sim.lanes import WARPGROUP
from tensorcraft.sim.linked import Instruction
from tensorcraft.sim.matrix import Fragment, Registers, from_lanes, multiply_add, to_lanes
from tensorcraft.sim.state import Operands, State, Step

_SHAPE = re.compile(r"\.m(\d+)n(\d+)k(\d+)")
_NOT_MODELLED = {"sp", "sp::ordered_metadata", "s4", "u4", "b1", "b8", "block_scale"}


def shape_and_kinds(instruction: Instruction) -> tuple[tuple[int, ...], list[str]]:
    """The instruction's (m, n, k), and the PTX types of its operands."""
    shape = _SHAPE.search(instruction.opcode)
    kinds = [word for word in instruction.modifiers if word in ELEMENTS]
    has_own_layout = ".m8n8k4." in instruction.opcode and "f16" in kinds
    if shape is None or has_own_layout or _NOT_MODELLED & {*instruction.modifiers}:
        raise refusal(instruction)
    return tuple(map(int, shape.groups())), kinds


def flops(instruction: Instruction) -> int:
    """The FLOPs of a matrix instruction for each thread, or 0 for any other instruction."""
    if "mma" not in (instruction.name, instruction.modifiers and instruction.modifiers[0].removesuffix("_async")):
        return 0
    m, n, k = map(int, shape.groups()) if (shape := _SHAPE.search(instruction.opcode)) else (0, 0, 0)
    return 2 * m * n * k // (WARPGROUP if instruction.name == "wgmma" else WARP)


def _multiply(instruction: Instruction, operands: Operands) -> Step:
    (m, n, k), kinds = shape_and_kinds(instruction)
    if len(kinds) == 2:  # WMMA leaves out the type of half-precision inputs
        kinds = [kinds[0], "f16", "f16", kinds[1]]
    shapes = ((m, n), (m, k), (n, k), (m, n))
    d, a, b, c = map(Fragment, instruction.operands, [operands] * 4, "cabc", kinds, shapes)

    def step(state: State) -> None:
        inputs = [fragment.read(state, instruction.line) for fragment in (a, b, c)]
        d.write(
            state, multiply_add(inputs[0], inputs[1], inputs[2], a.kind, d.dtype, "satfinite" in instruction.modifiers)
        )

    return step


def _wmma(instruction: Instruction, operands: Operands) -> Step:
    if instruction.modifiers[0] == "mma":
        return _multiply(instruction, operands)
    (m, n, k), (kind,) = shape_and_kinds(instruction)
    loads = instruction.modifiers[0] == "load"
    role = instruction.modifiers[1].replace("d", "c")  # D has the layout of C
    line = instruction.line
    registers, place = instruction.operands[:2] if loads else instruction.operands[1::-1]
    fragment = Fragment(registers, operands, role, kind, {"a": (m, k), "b": (n, k), "c": (m, n)}[role])
    # The lanes move the matrix as it lies in memory, which may be the transpose of the fragment.
    flipped = ("col" in instruction.modifiers) != (role == "b")
    shape = fragment.shape[::-1] if flipped else fragment.shape
    item_size = fragment.dtype.itemsize
    run = min(2 if role == "c" else max(1, 4 // item_size), shape[1] // 4)
    # Only a fragment of doubles may have fewer rows than a core matrix. Each lane then has one element.
    rows, columns = places = layout(*shape, run) if shape[0] >= 8 else layout(*shape[::-1], run)[::-1]
    run_rows, run_offsets = rows[:, ::run].T, columns[:, ::run].T * item_size  # each in the shape (runs, lanes)
    word_size = min(max(4, item_size), run * item_size)
    words_per_run = run * item_size // word_size
    read_address = address_reader(place, operands, line)
    read_stride = operands.reader(instruction.operands[2], "s32") if len(instruction.operands) > 2 else None

    def addresses(state: State) -> list[Array]:
        base = read_address(state)
        stride = (read_stride(state).astype(np.int64) if read_stride else np.int64(shape[1])) * item_size
        if wrong := state.lanes.where((base | stride) % 16 != 0):
            message = f"{state.name_lane(wrong.ids[0]).capitalize()} moves a fragment whose rows are not aligned."
            advice = "WMMA needs the matrix at a multiple of 32 bytes, and its rows a multiple of 16 bytes apart."
            raise state.halt(Finding("misaligned", line, message, advice))
        lane = state.special["%laneid"]
        return list(base + run_rows.take(lane, axis=1) * stride + run_offsets.take(lane, axis=1))

    def load(state: State) -> None:
        parts = [access.load(state, address, word_size, words_per_run, line) for address in addresses(state)]
        words = np.concatenate([values for values, _ in parts], axis=2)
        origins = None
        if any(found is not None for _, found in parts):
            origins = np.concatenate(
                [np.zeros(v.shape, np.uint16) if found is None else found for v, found in parts], axis=2
            )
        matrix = from_lanes(words, origins, fragment.dtype, shape, places)
        fragment.write(state, matrix.transposed() if flipped else matrix)

    def store(state: State) -> None:
        matrix = fragment.read(state, line)
        words, origins = to_lanes(state, matrix.transposed() if flipped else matrix, word_size, places)
        for number, address in enumerate(addresses(state)):
            part = slice(number * words_per_run, (number + 1) * words_per_run)
            access.store(state, address, words[:, :, part], None if origins is None else origins[:, :, part], line)

    return load if loads else store


def _matrix_layout(count: int, transposed: bool) -> tuple[Array, Array]:
    """The row and the column of each lane's elements, in a vertical stack of `count` 8 x 8 matrices of 16-bit values.

    In `ldmatrix` and `stmatrix`, lane i gives the address of row i of this stack.
    """
    rows, columns = layout(8 * count, 8, 2)
    return ((rows // 8) * 8 + columns, rows % 8) if transposed else (rows, columns)


def _move_matrices(instruction: Instruction, operands: Operands) -> Step:
    if "m8n8" not in instruction.modifiers:
        raise refusal(instruction)
    loads, line = instruction.name == "ldmatrix", instruction.line
    group, place = instruction.operands if loads else instruction.operands[::-1]
    registers, read_address = Registers(group, operands), address_reader(place, operands, line)
    places = _matrix_layout(len(registers), "trans" in instruction.modifiers)
    by_row = np.divmod(np.arange(WARP * 8).reshape(WARP, 8), 8)

    def step(state: State) -> None:
        everyone = state.lanes
        stack = None if loads else from_lanes(*registers.read(state, line), UNSIGNED[2], (WARP, 8), places)
        state.lanes = everyone.where(state.special["%laneid"] < 8 * len(registers)) or everyone
        if stack is not None:
            access.store(state, read_address(state), *to_lanes(state, stack, 4, by_row), line)
        else:
            stack = from_lanes(*access.load(state, read_address(state), 4, 4, line), UNSIGNED[2], (WARP, 8), by_row)
        state.lanes = everyone
        if loads:
            registers.write(state, *to_lanes(state, stack, 4, places))

    return step


def _transpose(instruction: Instruction, operands: Operands) -> Step:
    result, source = (Fragment(operand, operands, "a", "f16", (8, 8)) for operand in instruction.operands)
    return lambda state: result.write(state, source.read(state, None).transposed())


DECODERS: dict[str, Callable[[Instruction, Operands], Step]] = {
    "mma": _multiply,
    "wmma": _wmma,
    "ldmatrix": _move_matrices,
    "stmatrix": _move_matrices,
    "movmatrix": _transpose,
}
