"""Asynchronous copies: `cp.async`, and the bulk and tiled copies of the Tensor Memory Accelerator (TMA).

A copy reads its source when it is issued. Data for shared memory is then kept in a `Transfer`, and is written only when
a thread waits for it.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tensorcraft.common.arrays import Array
from tensorcraft.common.im2col import MAX_TAP_OFFSET
from tensorcraft.findings import Finding
from tensorcraft.sim import access, transfer
from tensorcraft.sim.instructions.conversions import rounded_to_tf32
from tensorcraft.sim.instructions.decoding import address_reader, refusal
from tensorcraft.sim.instructions.mbarriers import barriers_at, require_published
from tensorcraft.sim.lanes import BulkLanes
from tensorcraft.sim.link import Group, Instruction, Operand, Register, Word, items
from tensorcraft.sim.memory import RANK_BITS, RANK_SHIFT, Access
from tensorcraft.sim.order import Strength
from tensorcraft.sim.pending import WAIT_ALL, GroupKind, IncomingCopy
from tensorcraft.sim.state import Halt, Operands, Reader, State, Step
from tensorcraft.sim.tensor_maps import CHUNK, DESCRIPTOR, MAGIC, swizzled, tile_axes, window_axes
from tensorcraft.sim.values import integer

_WORD_BYTES = 4
_TILE_ALIGNMENT = 128  # of a tile in shared memory, in bytes
_MAX_BULK_BYTES = 1 << 20
_MULTICAST_MASK_BITS = 16  # one for each block of a cluster
_OUT_OF_BOUNDS = -1  # in place of the global address of a chunk that lies outside the tensor
_COST_OF_A_CHUNK = 600  # against the budget


def _constant(operand: Operand) -> int:
    assert isinstance(operand, Word)
    return integer(operand.text)


def group_step(instruction: Instruction, kind: GroupKind) -> Step:
    """`commit_group`, `wait_group` or `wait_all`."""
    still_running = _constant(instruction.operands[0]) if instruction.operands else WAIT_ALL

    def commit(state: State) -> None:
        state.pending.groups[kind].committed[state.lanes.ids] += 1

    def wait(state: State) -> None:
        if state.counters and kind == "copy":
            state.counters.waited_for_copies(state.lanes)
        transfer.finish(state, state.pending.groups[kind].take(state.lanes, still_running))
        if kind == "copy":
            transfer.recount_copies(state)

    return commit if "commit_group" in instruction.modifiers else wait


def _small_copy(instruction: Instruction, operands: Operands) -> Step:
    """`cp.async`: each lane copies 4, 8 or 16 bytes from global to shared memory.

    An optional operand gives the length of the source, or is a predicate that says to ignore the source. The bytes that
    are not read are filled with zeros.
    """
    target, source, size_operand, *rest = instruction.operands
    size = _constant(size_operand)
    word_count = size // _WORD_BYTES
    line = instruction.line
    read_target = address_reader(target, operands, line)
    read_source = address_reader(source, operands, line)
    if "L2::cache_hint" in instruction.modifiers:
        rest = rest[:-1]  # the cache policy
    has_ignore_predicate = bool(rest) and isinstance(rest[0], Register) and rest[0].kind == "pred"
    read_length = operands.reader(rest[0] if rest else size_operand, "pred" if has_ignore_predicate else "u32")

    def step(state: State) -> None:
        if state.counters:
            state.counters.is_copying = True
        copy(state)
        if state.counters:
            state.counters.is_copying = False

    def copy(state: State) -> None:
        lanes = state.lanes
        addresses = read_source(state)
        lengths = np.where(read_length(state), 0, size) if has_ignore_predicate else read_length(state)
        words = np.zeros((*lanes.mask.shape, word_count), np.uint32)
        origins = None
        if whole := lanes.where(lengths >= size):
            state.lanes = whole
            loaded, origins = access.load(state, addresses, _WORD_BYTES, word_count, line)
            words[whole.mask] = loaded[whole.mask]
        if lanes.where((lengths > 0) & (lengths < size)):  # a shorter source is read one byte at a time
            origins = np.zeros(words.shape, np.uint16) if origins is None else origins
            for byte in range(size - 1):
                if readers := lanes.where((lengths > byte) & (lengths < size)):
                    byte_addresses = readers.pick(addresses) + byte
                    for part in access.resolve_for(state, readers, byte_addresses, 1, 1, line, "reads"):
                        words.view(np.uint8)[part.lanes.mask, byte] = part.region.data[part.index]
                        origins[part.lanes.mask, byte // _WORD_BYTES] = _check_byte(state, part)
        state.lanes = lanes
        for part in access.resolve(state, read_target(state), _WORD_BYTES, word_count, line, "copies to"):
            part_origins = None if origins is None else origins[part.lanes.mask]
            started = transfer.begin_write(state, part, words[part.lanes.mask], part_origins, Strength.WEAK)
            state.pending.groups["copy"].add(started)
        transfer.recount_copies(state)

    return step


def _check_byte(state: State, byte: Access) -> Array | int:
    """Check a read of one byte as a read of the sanitizer's cell around it, and return its origins."""
    cell = replace(byte, offsets=byte.offsets - byte.offsets % state.cell_size, item_size=state.cell_size)
    access.check_read(state, cell, Strength.WEAK)
    origins = state.origins.load(cell)
    return 0 if origins is None else origins[:, 0]


def _arrive_when_copied(instruction: Instruction, operands: Operands) -> Step:
    """`cp.async.mbarrier.arrive`: each lane arrives at the barrier when its earlier `cp.async` copies complete."""
    read_address = address_reader(instruction.operands[0], operands, instruction.line)

    def step(state: State) -> None:
        lanes = state.lanes
        state.pending.has_unordered_arrivals = True
        users, barriers = barriers_at(state, lanes, lanes.pick(read_address(state)), instruction.line)
        copies = state.pending.groups["copy"].take(lanes, still_running=WAIT_ALL)
        signals = [
            np.logical_or.reduceat(copy.access.lanes.mask.reshape(-1)[users.ids], users.starts).tolist()
            for copy in copies
        ]
        for group, barrier in enumerate(barriers):
            ids = users[group]
            if "noinc" not in instruction.modifiers:
                barrier.arrivals -= len(ids)  # the phase needs these arrivals in addition to the expected ones
            own = [copy for copy, by_group in zip(copies, signals, strict=True) if by_group[group]]
            barrier.incoming.append(IncomingCopy(own, size=0, arrivals=len(ids), lanes=ids))

    return step


def _in_lane(state: State, read: Reader, lane: int) -> int:
    """The value of an operand in one lane."""
    values = read(state)
    block, thread = divmod(lane, state.geometry.width)
    return int(values[block % values.shape[0], thread % values.shape[1]])  # an axis of length 1 is broadcast


def _misaligned(state: State, lane: int, line: int, rule: str) -> Halt:
    return state.halt(Finding("misaligned", line, f"{state.name_lane(lane).capitalize()} breaks a rule: {rule}."))


class _Chunks(NamedTuple):
    """The addresses of the 16-byte chunks that one bulk copy moves."""

    in_shared: Array
    in_global: Array
    rounds_to_tf32: bool  # whether a load rounds the values


# Finds the chunks of one lane's copy, given the lane and its address in shared memory.
_ChunkFinder = Callable[[State, int, int], _Chunks]


def _linear_chunks(global_operand: Operand, size: Operand, operands: Operands, line: int) -> _ChunkFinder:
    """For `cp.async.bulk`, which copies one contiguous range."""
    read_address = address_reader(global_operand, operands, line)
    read_size = operands.reader(size, "u32")

    def find_chunks(state: State, lane: int, shared: int) -> _Chunks:
        address = _in_lane(state, read_address, lane)
        length = _in_lane(state, read_size, lane)
        if length % CHUNK or not 0 < length <= _MAX_BULK_BYTES:
            raise _misaligned(state, lane, line, f"a bulk copy moves whole 16-byte chunks, not {length} bytes")
        offsets = np.arange(0, length, CHUNK)
        return _Chunks(shared + offsets, address + offsets, rounds_to_tf32=False)

    return find_chunks


def _tile_chunks(global_operand: Operand, tap: Operand | None, operands: Operands, line: int) -> _ChunkFinder:
    """For `cp.async.bulk.tensor`, which copies a tile. In im2col mode, `tap` holds the offsets of the filter tap."""
    read_tap = [operands.reader(offset, "u16") for offset in items(tap)] if tap else []
    tensor_map, coordinates = items(global_operand)
    read_map = operands.reader(tensor_map, "s64")
    read_coordinates = [operands.reader(coordinate, "s32") for coordinate in items(coordinates)]

    def find_chunks(state: State, lane: int, shared: int) -> _Chunks:
        address = _in_lane(state, read_map, lane)
        start = [_in_lane(state, read, lane) for read in read_coordinates]
        region = state.memory.region_at(address)
        raw = region.data[address - region.base :][: DESCRIPTOR.itemsize].tobytes() if region else b""
        descriptor = np.frombuffer(raw.ljust(DESCRIPTOR.itemsize, b"\0"), DESCRIPTOR)[0]
        if (descriptor["magic"], descriptor["rank"]) != (MAGIC, len(start)):
            message = f"The copy needs a tensor map of {len(start)} dimensions, passed as a `tc.TensorMap`."
            raise state.halt(Finding("launch", line, message, "Declare the parameter `const __grid_constant__`."))
        item_size = int(descriptor["item_size"])
        rank = len(start)
        if shared % _TILE_ALIGNMENT or (start[0] * item_size) % CHUNK:
            raise _misaligned(
                state, lane, line, "a tile starts at a multiple of 128 bytes, and its first column at one of 16"
            )
        offsets = [_in_lane(state, read, lane) for read in read_tap]
        if bool(offsets) != descriptor["windows"].any() or max(offsets, default=0) > MAX_TAP_OFFSET:
            message = (
                f"An im2col copy, and no other, takes a tensor map with windows, and offsets up to {MAX_TAP_OFFSET}."
            )
            raise state.halt(Finding("launch", line, message))
        axes = window_axes(descriptor, start, offsets) if offsets else tile_axes(descriptor, start)
        if axes is None:
            raise _misaligned(state, lane, line, "an im2col copy starts at one of its tensor map's windows")
        shape = tuple(reversed(descriptor["shape"][:rank]))
        inside = np.all([(axis >= 0) & (axis < extent) for axis, extent in zip(axes, shape, strict=True)], axis=0)
        strides = [*reversed(descriptor["strides"][: rank - 1]), item_size]
        in_shared = swizzled(shared + CHUNK * np.arange(len(inside)), int(descriptor["swizzle"]))
        in_global = np.where(inside, descriptor["address"] + np.dot(strides, axes), _OUT_OF_BOUNDS)
        return _Chunks(in_shared, in_global, bool(descriptor["rounds_to_tf32"]))

    return find_chunks


def _resolve_whole(state: State, lane: int, addresses: Array, line: int, verb: str) -> Access:
    """Resolve one side of a bulk copy that `lane` issued, and charge it to the budget."""
    state.spent += _COST_OF_A_CHUNK * len(addresses)
    ids = np.full(len(addresses), lane)
    return access.resolve_chunks(state, ids, addresses, line, verb, "A bulk copy runs out of its array.")


def _bulk_copy(instruction: Instruction, operands: Operands) -> Step:
    """A TMA load (global to shared memory) or store (shared to global memory). Each running lane issues one copy."""
    line = instruction.line
    # The state spaces of the destination and of the source, in that order.
    spaces = [word.partition("::")[0] for word in instruction.modifiers if word.startswith(("shared", "global"))]
    if spaces not in (["shared", "global"], ["global", "shared"]):
        raise refusal(instruction)
    is_load = spaces[0] == "shared"
    is_tiled = "tensor" in instruction.modifiers
    is_im2col = "im2col" in instruction.opcode
    if is_im2col and not (is_load and {"4d", "im2col"} <= set(instruction.modifiers)):
        raise refusal(instruction)
    destination, source = instruction.operands[:2]
    shared_operand = destination if is_load else source
    global_operand = source if is_load else destination
    # A copy that is not tiled has its size next. Then a load has its mbarrier, im2col offsets and multicast mask.
    rest = instruction.operands[2 if is_tiled else 3 :]
    read_shared = address_reader(shared_operand, operands, line)
    if isinstance(global_operand, Group):
        tap = rest.pop(1) if is_im2col else None
        find_chunks = _tile_chunks(global_operand, tap, operands, line)
    else:
        find_chunks = _linear_chunks(global_operand, instruction.operands[2], operands, line)
    read_barrier = address_reader(rest[0], operands, line) if is_load else None
    read_mask = operands.reader(rest[1], "u16") if "multicast::cluster" in instruction.modifiers else None

    def step(state: State) -> None:
        lanes = state.lanes
        for lane, shared in zip(lanes.ids.tolist(), lanes.pick(read_shared(state)).tolist(), strict=True):
            chunks = find_chunks(state, lane, shared)
            if read_barrier is None:
                _store(state, lane, chunks, line)
                continue
            multicast_mask = _in_lane(state, read_mask, lane) if read_mask and state.cluster_size > 1 else None
            barrier_address = _in_lane(state, read_barrier, lane)
            _load(state, lane, chunks, barrier_address, multicast_mask, line)
        if is_load:
            transfer.recount_copies(state)

    return step


def _load(
    state: State, lane: int, chunks: _Chunks, barrier_address: int, multicast_mask: int | None, line: int
) -> None:
    """Read the source at once, and leave the write to the mbarrier. Chunks outside the tensor become zeros."""
    words = np.zeros((len(chunks.in_shared), CHUNK // _WORD_BYTES), np.uint32)
    origins = None
    inside = chunks.in_global >= 0
    if inside.any():
        source = _resolve_whole(state, lane, chunks.in_global[inside], line, "copies from")
        words[inside], source_origins = access.read(state, source, Strength.ASYNC)
        if source_origins is not None:
            origins = np.zeros(words.shape, np.uint16)
            origins[inside] = source_origins
    if chunks.rounds_to_tf32:
        words = rounded_to_tf32(words.view(np.float32)).view(np.uint32)
    if state.recording:
        state.recording.copy_barriers.add(barrier_address)
    issuer = BulkLanes(state.lanes.mask.shape, np.array([lane]))
    for addresses in _in_each_receiver(np.append(chunks.in_shared, barrier_address), multicast_mask):
        target = _resolve_whole(state, lane, addresses[:-1], line, "copies to")
        copy = transfer.begin_write(state, target, words, origins, Strength.ASYNC)
        _, (barrier,) = barriers_at(state, issuer, addresses[-1:], line)
        require_published(state, barrier, line)
        barrier.incoming.append(IncomingCopy([copy], size=words.nbytes, arrivals=0))


def _in_each_receiver(addresses: Array, multicast_mask: int | None) -> list[Array]:
    """These shared addresses, mapped to each block that receives the copy. Without multicast they stay as they are."""
    if multicast_mask is None:
        return [addresses]
    ranks = [rank for rank in range(_MULTICAST_MASK_BITS) if (multicast_mask >> rank) & 1]
    return [(addresses & ~RANK_BITS) | ((rank + 1) << RANK_SHIFT) for rank in ranks]


def _store(state: State, lane: int, chunks: _Chunks, line: int) -> None:
    """Write global memory at once, except for chunks outside the tensor. The source stays in use until the wait."""
    source = _resolve_whole(state, lane, chunks.in_shared, line, "copies from")
    words, origins = access.read(state, source, Strength.ASYNC)
    state.pending.groups["bulk"].add(transfer.begin_read(state, source))
    inside = chunks.in_global >= 0
    if inside.any():
        target = _resolve_whole(state, lane, chunks.in_global[inside], line, "copies to")
        access.write(state, target, words[inside], None if origins is None else origins[inside], Strength.ASYNC)


def _decode(instruction: Instruction, operands: Operands) -> Step:
    is_bulk = "bulk" in instruction.modifiers
    if instruction.modifiers[0] != "async":
        raise refusal(instruction)
    if "prefetch" in instruction.modifiers:
        return lambda state: None
    if instruction.choice("commit_group", "wait_group", "wait_all"):
        return group_step(instruction, "bulk" if is_bulk else "copy")
    if instruction.modifiers[1] == "mbarrier":
        return _arrive_when_copied(instruction, operands)
    return (_bulk_copy if is_bulk else _small_copy)(instruction, operands)


DECODERS: dict[str, Callable[[Instruction, Operands], Step]] = {"cp": _decode}
