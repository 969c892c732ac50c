"""`wgmma`: the four warps of a warpgroup multiply matrices asynchronously, and wait for the results later.

The simulator computes the product at once. Until the wait, it marks the accumulators as in flight (see undefined.py)
and the operands in shared memory as being read (see pending.py), so that touching either too early is a finding.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from tensorcraft.common.arrays import ELEMENTS, Array
from tensorcraft.common.hardware import WARP
from tensorcraft.sim import access, transfer
from tensorcraft.sim.instructions.copies import group_step
from tensorcraft.sim.instructions.matrices import shape_and_kinds
from tensorcraft.sim.lanes import WARPGROUP
from tensorcraft.sim.linked import Group, Instruction, Operand, Word
from tensorcraft.sim.matrix import Fragment, Matrix, multiply_add, to_lanes
from tensorcraft.sim.order import Strength
from tensorcraft.sim.state import Operands, State, Step
from tensorcraft.sim.tensor_maps import CHUNK, swizzled
from tensorcraft.sim.values import integer

_K_BYTES = 32  # the length along K of one instruction's operands
_WORD_BYTES = 4
_HALF_BYTES = 2  # only 16-bit operands can be MN-major
_ROWS_PER_WARP = 16  # of A and of the accumulators
_CORE_MATRIX_ROWS = 8

# The fields of a 64-bit matrix descriptor. The address and the two offsets count 16-byte chunks.
_START_SHIFT = 0
_LEADING_OFFSET_SHIFT = 16
_STRIDE_OFFSET_SHIFT = 32
_FIELD_MASK = 0x3FFF
_SWIZZLE_MODE_SHIFT = 62
_SWIZZLE_SPANS = (CHUNK, 128, 64, 32)  # the bytes in one row of the swizzle pattern, by mode; mode 0 has no swizzle


def _chunk_addresses(state: State, descriptor: int, rows: int, k_major: bool) -> Array:
    """The shared addresses of an operand's 16-byte chunks.

    The shape is (rows, chunks along K) for a K-major operand, and (K, chunks along the rows) for an MN-major one.
    """
    start = ((descriptor >> _START_SHIFT) & _FIELD_MASK) * CHUNK
    leading = ((descriptor >> _LEADING_OFFSET_SHIFT) & _FIELD_MASK) * CHUNK
    stride = ((descriptor >> _STRIDE_OFFSET_SHIFT) & _FIELD_MASK) * CHUNK
    span = _SWIZZLE_SPANS[descriptor >> _SWIZZLE_MODE_SHIFT]
    shape = (rows, _K_BYTES // CHUNK) if k_major else (_K_BYTES // _HALF_BYTES, _HALF_BYTES * rows // CHUNK)
    outer, inner = np.indices(shape)
    if span == CHUNK and not k_major:  # without a swizzle, the two offsets of an MN-major operand exchange roles
        leading, stride = stride, leading
    span_index, byte_in_span = np.divmod(inner * CHUNK, span)
    outer_offsets = (outer // _CORE_MATRIX_ROWS) * stride + (outer % _CORE_MATRIX_ROWS) * span
    offsets = outer_offsets + span_index * leading + byte_in_span
    return swizzled(state.memory.shared_address(start) + offsets, span)


def _shared_operand_reader(
    operand: Operand, operands: Operands, kind: str, rows: int, k_major: bool, line: int, split: bool
) -> Callable[[State], Matrix]:
    """A function that reads the operand which a descriptor locates in shared memory, as one matrix for each warp.

    With `split`, each warp gets its own 16 rows, as for A. Otherwise each warp gets all the rows, as for B.
    """
    read_descriptor = operands.reader(operand, "u64")
    dtype = ELEMENTS[kind]
    items_per_word = _WORD_BYTES // dtype.itemsize
    warp_shape = (_ROWS_PER_WARP if split else rows, _K_BYTES // dtype.itemsize)
    overrun = "A descriptor reaches out of its array."

    def read(state: State) -> Matrix:
        lanes = state.lanes
        descriptors = lanes.expand(read_descriptor(state)).reshape(-1)
        shape = (lanes.mask.size // WARP, *warp_shape)
        values = np.zeros(shape, dtype)
        origins = None
        alike: dict[tuple[int, int], list[Array]] = {}  # the same warpgroup of each block, with the same descriptor
        for ids in lanes.ids.reshape(-1, WARPGROUP):
            alike.setdefault((int(ids[0]) % state.geometry.width, int(descriptors[ids[0]])), []).append(ids)
        for (_, descriptor), members in alike.items():
            ids = np.array(members)
            addresses = _chunk_addresses(state, descriptor, rows, k_major)
            chunks = np.tile(addresses.reshape(-1), len(ids))
            # The chunks are attributed to their warpgroup's lanes in rotation.
            readers = ids[:, np.arange(addresses.size) % WARPGROUP].reshape(-1)
            source = access.resolve_chunks(state, readers, chunks, line, "multiplies", overrun)
            words, word_origins = access.read(state, source, Strength.ASYNC)
            state.pending.groups["wgmma"].add(transfer.begin_read(state, source))
            item_origins = None if word_origins is None else np.repeat(word_origins, items_per_word, axis=1)
            tile = Matrix(words.view(dtype), item_origins).reshaped(len(ids), len(addresses), -1)
            if not k_major:
                tile = tile.transposed()
            tile = tile.reshaped(len(ids), -1, *warp_shape)
            warps = ids[:, ::WARP] // WARP
            values[warps] = tile.values
            if tile.origins is not None:
                if origins is None:
                    origins = np.zeros(shape, np.uint16)
                origins[warps] = tile.origins
        return Matrix(values, origins)

    return read


def _multiply(instruction: Instruction, operands: Operands) -> Step:
    """`wgmma.mma_async d, a, b, scale-d, scale-a, scale-b, trans-a, trans-b`.

    Some types lack the last operands, and there is no `trans-a` if A is in registers.
    """
    (m, n, k), (acc_kind, a_kind, b_kind) = shape_and_kinds(instruction)
    acc_registers, a, b, accumulates, *rest = instruction.operands
    line = instruction.line
    immediates = [integer(operand.text) for operand in rest if isinstance(operand, Word)]
    negated = bool(immediates) and immediates[0] != immediates[1]  # each of the two scales is 1 or -1
    transposed = immediates[2:] or [0]
    saturates = "satfinite" in instruction.modifiers
    acc = Fragment(acc_registers, operands, "c", acc_kind, (_ROWS_PER_WARP, n))
    read_accumulates = operands.reader(accumulates, "pred")
    read_b = _shared_operand_reader(b, operands, b_kind, n, k_major=not transposed[-1], line=line, split=False)
    read_a: Callable[[State], Matrix]
    if isinstance(a, Group):  # A is in registers
        read_a = partial(Fragment(a, operands, "a", a_kind, (_ROWS_PER_WARP, k)).read, used_on=line)
    else:
        read_a = _shared_operand_reader(a, operands, a_kind, m, k_major=not transposed[0], line=line, split=True)

    def step(state: State) -> None:
        left = read_a(state)
        if negated:
            left = Matrix(-left.values, left.origins)
        warp_accumulates = state.lanes.expand(read_accumulates(state)).reshape(-1)[::WARP, None, None]
        old = acc.read(state, None).map(lambda array: np.where(warp_accumulates, array, array.dtype.type(0)))
        result = multiply_add(left, read_b(state), old, a_kind, acc.dtype, saturates)
        words, origins = to_lanes(state, result, _WORD_BYTES, acc.places)
        committed = state.pending.groups["wgmma"].committed.reshape(*state.lanes.mask.shape, 1)
        in_flight = state.origins.mark_running(origins, committed, line)
        acc.registers.write(state, words, np.broadcast_to(in_flight, words.shape))

    return step


def _wait(instruction: Instruction) -> Step:
    """`wgmma.wait_group`: the older groups stop reading their operands, and their accumulators become defined."""
    release_operands = group_step(instruction, "wgmma")
    (still_running,) = instruction.operands
    assert isinstance(still_running, Word)

    def step(state: State) -> None:
        release_operands(state)
        ids = state.lanes.ids
        warpgroups = ids - (ids % state.geometry.width) % WARPGROUP
        state.races.clocks.synchronize(ids, warpgroups)  # a `wgmma` completes for the whole warpgroup at once
        committed = state.pending.groups["wgmma"].committed.reshape(state.lanes.mask.shape)
        state.origins.finish_running(state.lanes, committed, integer(still_running.text))

    return step


def _decode(instruction: Instruction, operands: Operands) -> Step:
    if "mma_async" in instruction.modifiers:
        return _multiply(instruction, operands)
    if "fence" in instruction.modifiers:
        return lambda state: None  # see wgmma_fences.py
    return _wait(instruction) if "wait_group" in instruction.modifiers else group_step(instruction, "wgmma")


DECODERS: dict[str, Callable[[Instruction, Operands], Step]] = {"wgmma": _decode}
