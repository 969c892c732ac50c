"""The bulk and tiled copies of the Tensor Memory Accelerator (TMA). Each running lane issues one copy.

A load reads its source when it is issued, and leaves the write to its mbarrier. A store writes at once, but its source
stays in use until the wait for its group.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tensorcraft.common.arrays import UNSIGNED, Array
from tensorcraft.common.im2col import MAX_TAP_OFFSET
from tensorcraft.findings import Finding
from tensorcraft.sim import access, transfer
from tensorcraft.sim.instructions.conversions import rounded_to_tf32
from tensorcraft.sim.instructions.decoding import address_reader, refusal
from tensorcraft.sim.instructions.mbarriers import barriers_at, require_published
from tensorcraft.sim.lanes import BulkLanes
from tensorcraft.sim.linked import Group, Instruction, Operand, items
from tensorcraft.sim.memory import RANK_BITS, RANK_SHIFT, Access
from tensorcraft.sim.order import Strength
from tensorcraft.sim.pending import IncomingCopy, PhasedBarrier
from tensorcraft.sim.state import Halt, Operands, State, Step
from tensorcraft.sim.tensor_maps import CHUNK, DESCRIPTOR, MAGIC, swizzled, tile_axes, window_axes

_WORD_BYTES = 4
_TILE_ALIGNMENT = 128  # of a tile in shared memory, in bytes
_MAX_BULK_BYTES = 1 << 20
_MAX_CHUNKS_AT_ONCE = 1 << 18
_MULTICAST_MASK_BITS = 16  # one for each block of a cluster
_COST_OF_A_CHUNK = 600  # against the budget
_OVERRUN = "A bulk copy runs out of its array."


class _Chunks(NamedTuple):
    """The 16-byte chunks that some copies move. Each array has an entry for each chunk."""

    issuers: Array  # positions among the running lanes, in rising order
    in_shared: Array
    in_global: Array
    lengths: Array  # how many of its bytes lie inside the tensor
    rounds_to_tf32: Array  # whether a load rounds its values


# Finds the chunks of some running lanes' copies, given their positions and their addresses in shared memory. It
# stops after the copy that makes them more than _MAX_CHUNKS_AT_ONCE.
_ChunkFinder = Callable[[State, Array, Array], _Chunks]


def _misaligned(state: State, issuer: int, line: int, rule: str) -> Halt:
    who = state.name_lane(state.lanes.ids[issuer]).capitalize()
    return state.halt(Finding("misaligned", line, f"{who} breaks a rule: {rule}."))


def _of_issuers(state: State, values: Array, issuers: Array) -> Array:
    blocks, threads = np.divmod(state.lanes.ids[issuers], state.geometry.width)
    return np.asarray(values[blocks % values.shape[0], threads % values.shape[1]])  # an axis of length 1 is broadcast


def _linear_chunks(global_operand: Operand, size: Operand, operands: Operands, line: int) -> _ChunkFinder:
    """For `cp.async.bulk`, which copies one contiguous range."""
    read_address = address_reader(global_operand, operands, line)
    read_size = operands.reader(size, "u32")

    def find_chunks(state: State, issuers: Array, shared: Array) -> _Chunks:
        addresses = _of_issuers(state, read_address(state), issuers)
        sizes = _of_issuers(state, read_size(state), issuers).astype(np.int64)
        for wrong in np.flatnonzero((sizes % CHUNK != 0) | (sizes == 0) | (sizes > _MAX_BULK_BYTES)):
            rule = f"a bulk copy moves whole 16-byte chunks, not {sizes[wrong]} bytes"
            raise _misaligned(state, issuers[wrong], line, rule)
        starts = np.cumsum(sizes) - sizes
        copies = np.repeat(np.arange(len(issuers)), (sizes // CHUNK) * (starts <= CHUNK * _MAX_CHUNKS_AT_ONCE))
        offsets = CHUNK * np.arange(len(copies)) - starts[copies]
        lengths, rounds = np.full(len(copies), CHUNK), np.zeros(len(copies), bool)
        return _Chunks(issuers[copies], shared[copies] + offsets, addresses[copies] + offsets, lengths, rounds)

    return find_chunks


def _descriptor_at(state: State, address: int, rank: int, line: int) -> Array:
    """A tensor map may be a parameter, or lie in constant or global memory."""
    raw = b""
    if (region := state.memory.region_at(address)) and address >= region.base:
        region.uses.add("reads")
        raw = region.data[address - region.base :][: DESCRIPTOR.itemsize].tobytes()
    descriptor: Array = np.frombuffer(raw.ljust(DESCRIPTOR.itemsize, b"\0"), DESCRIPTOR)[0]
    if descriptor["magic"] != MAGIC or descriptor["rank"] != rank:
        message = f"The copy needs a tensor map of {rank} dimensions, from `tc.TensorMap` or `cuTensorMapEncodeTiled`."
        raise state.halt(Finding("launch", line, message, "Declare the parameter `const __grid_constant__`."))
    return descriptor


def _tile_chunks(global_operand: Operand, tap: Operand | None, operands: Operands, line: int) -> _ChunkFinder:
    """For `cp.async.bulk.tensor`, which copies a tile. In im2col mode, `tap` holds the offsets of the filter tap."""
    tensor_map, coordinates = items(global_operand)
    rank = len(items(coordinates))
    readers = [
        operands.reader(tensor_map, "s64"),
        *(operands.reader(coordinate, "s32") for coordinate in items(coordinates)),
        *(operands.reader(offset, "u16") for offset in (items(tap) if tap else [])),
    ]

    def chunks_of_one(state: State, issuer: int, shared: int, address: int, *numbers: int) -> _Chunks:
        start, offsets = list(numbers[:rank]), list(numbers[rank:])
        descriptor = _descriptor_at(state, address, rank, line)
        item_size = int(descriptor["item_size"])
        if shared % _TILE_ALIGNMENT or (start[0] * item_size) % CHUNK:
            rule = "a tile starts at a multiple of 128 bytes, and its first column at one of 16"
            raise _misaligned(state, issuer, line, rule)
        if bool(offsets) != descriptor["windows"].any() or max(offsets, default=0) > MAX_TAP_OFFSET:
            message = (
                f"An im2col copy, and no other, takes a tensor map with windows, and offsets up to {MAX_TAP_OFFSET}."
            )
            raise state.halt(Finding("launch", line, message))
        axes = window_axes(descriptor, start, offsets) if offsets else tile_axes(descriptor, start)
        if axes is None:
            raise _misaligned(state, issuer, line, "an im2col copy starts at one of its tensor map's windows")
        shape = descriptor["shape"][:rank][::-1]
        strides = [*descriptor["strides"][: rank - 1][::-1], item_size]
        inside = np.all([(axis >= 0) & (axis < extent) for axis, extent in zip(axes, shape, strict=True)], axis=0)
        count = len(inside)
        return _Chunks(
            issuers=np.full(count, issuer),
            in_shared=swizzled(shared + CHUNK * np.arange(count), int(descriptor["swizzle"])),
            in_global=descriptor["address"] + np.dot(strides, axes),
            lengths=inside * np.minimum((shape[-1] - axes[-1]) * item_size, CHUNK),
            rounds_to_tf32=np.full(count, descriptor["rounds_to_tf32"]),
        )

    def find_chunks(state: State, issuers: Array, shared: Array) -> _Chunks:
        columns = [issuers, shared, *(_of_issuers(state, read(state), issuers) for read in readers)]
        copies, count = [], 0
        for row in zip(*(column.tolist() for column in columns), strict=True):
            copies.append(chunks_of_one(state, *row))
            count += len(copies[-1].issuers)
            if count > _MAX_CHUNKS_AT_ONCE:
                break
        return _Chunks(*map(np.concatenate, zip(*copies, strict=True)))

    return find_chunks


def bulk_copy(instruction: Instruction, operands: Operands) -> Step:
    """A load (global to shared memory) or a store (shared to global memory)."""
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

    def store(state: State) -> None:
        shared = state.lanes.pick(read_shared(state))
        for issuer in np.arange(len(shared))[:, None]:
            _store(state, find_chunks(state, issuer, shared[issuer]), line)

    if not is_load:
        return store
    read_barrier = address_reader(rest[0], operands, line)
    read_mask = operands.reader(rest[1], "u16") if "multicast::cluster" in instruction.modifiers else None

    def load(state: State) -> None:
        lanes = state.lanes
        shared, barriers = lanes.pick(read_shared(state)), lanes.pick(read_barrier(state))
        masks = lanes.pick(read_mask(state)).tolist() if read_mask and state.cluster_size > 1 else None
        loads = _Loads(state, barriers, line)
        # The counters and a recording see each copy as one request, and a cluster's copies may go to other blocks.
        may_merge = not (state.counters or state.recording) and state.cluster_size == 1
        done = 0
        while done < lanes.count:
            issuers = np.arange(done, lanes.count if may_merge else done + 1)
            chunks = find_chunks(state, issuers, shared[issuers])
            if len(issuers) > 1 and not _are_alike_and_apart(state, chunks):
                may_merge = False
                continue
            loads.start(chunks, masks[done] if masks else None)
            done = int(chunks.issuers[-1]) + 1
        transfer.recount_copies(state)

    return load


def _are_alike_and_apart(state: State, chunks: _Chunks) -> bool:
    """Whether several loads can be made as one: from one array to one array, and with no target in common."""
    for addresses in (chunks.in_shared, chunks.in_global[chunks.lengths > 0]):
        if len(addresses):
            region = state.memory.region_at(int(addresses.min()))
            if region is None or region is not state.memory.region_at(int(addresses.max())):
                return False
    targets = np.sort(chunks.in_shared * len(state.blocks) + state.lanes.rows[chunks.issuers])
    return bool((targets[1:] != targets[:-1]).all())


def _resolve_chunks(state: State, ids: Array, addresses: Array, line: int, verb: str) -> Access:
    """Resolve one side of bulk copies, and charge it to the budget."""
    state.spent += _COST_OF_A_CHUNK * len(addresses)
    return access.resolve_chunks(state, ids, addresses, line, verb, _OVERRUN)


def _resolve_pieces(state: State, ids: Array, addresses: Array, size: int, line: int, verb: str) -> Access:
    """Resolve the pieces of chunks that a tensor's rows end in, as those of a pitched array may."""
    parts = access.resolve_for(state, BulkLanes(state.lanes.mask.shape, ids), addresses, size, 1, line, verb)
    if len(parts) != 1 or parts[0].lanes.count != len(ids):
        raise state.halt(Finding("out_of_bounds", line, _OVERRUN))
    return parts[0]


def _pieces(chunks: _Chunks, size: int) -> tuple[Array, Array]:
    """The pieces of `size` bytes that lie in the tensor, in chunks that do so in part: each one's chunk and offset."""
    partial = np.flatnonzero(chunks.lengths % CHUNK)
    which, piece = np.nonzero(np.arange(0, CHUNK, size) < chunks.lengths[partial, None])
    return partial[which], piece * size


def check_bytes(state: State, source: Access, strength: Strength) -> Array | int:
    """Check a read of one byte in each lane as a read of the sanitizer's cell around it, and return its origins."""
    cell = replace(source, offsets=source.offsets - source.offsets % state.cell_size, item_size=state.cell_size)
    access.check_read(state, cell, strength)
    origins = state.origins.load(cell)
    return 0 if origins is None else origins[:, 0]


class _Loads:
    """The loads that one instruction issues. Those that signal one mbarrier complete together."""

    def __init__(self, state: State, barrier_addresses: Array, line: int) -> None:
        self._state = state
        self._barrier_addresses = barrier_addresses
        self._line = line
        self._incoming: dict[PhasedBarrier, IncomingCopy] = {}

    def start(self, chunks: _Chunks, multicast_mask: int | None) -> None:
        state, line = self._state, self._line
        ids = state.lanes.ids[chunks.issuers]
        words, origins = self._read(chunks, ids)
        issuers, chunk_counts = np.unique(chunks.issuers, return_counts=True)
        barrier_addresses = self._barrier_addresses[issuers]
        if state.recording:
            state.recording.copy_barriers.update(barrier_addresses.tolist())
        issuing_lanes = BulkLanes(state.lanes.mask.shape, state.lanes.ids[issuers])
        for addresses in _in_each_receiver(np.append(chunks.in_shared, barrier_addresses), multicast_mask):
            target = _resolve_chunks(state, ids, addresses[: len(ids)], line, "copies to")
            copy = transfer.begin_write(state, target, words, origins, Strength.ASYNC)
            users, barriers = barriers_at(state, issuing_lanes, addresses[len(ids) :], line)
            sizes = CHUNK * np.add.reduceat(chunk_counts[users.positions], users.starts)
            for group, (barrier, size) in enumerate(zip(barriers, sizes.tolist(), strict=True)):
                if barrier not in self._incoming:
                    require_published(state, barrier, line)
                    self._incoming[barrier] = IncomingCopy()
                    barrier.incoming.append(self._incoming[barrier])
                self._incoming[barrier].parts.append((copy, users[group] if len(barriers) > 1 else None))
                self._incoming[barrier].size += size

    def _read(self, chunks: _Chunks, ids: Array) -> tuple[Array, Array | None]:
        """The words of each chunk, and their origins. What lies outside the tensor becomes zeros."""
        state, line = self._state, self._line
        words = np.zeros((len(ids), CHUNK // _WORD_BYTES), np.uint32)
        origins = np.zeros(words.shape, np.uint16)
        if (whole := chunks.lengths == CHUNK).any():
            source = _resolve_chunks(state, ids[whole], chunks.in_global[whole], line, "copies from")
            words[whole], source_origins = access.read(state, source, Strength.ASYNC)
            if source_origins is not None:
                origins[whole] = source_origins
        chunk, offset = _pieces(chunks, 1)
        if len(chunk):
            source = _resolve_pieces(state, ids[chunk], chunks.in_global[chunk] + offset, 1, line, "copies from")
            words.view(np.uint8)[chunk, offset] = source.region.data[source.index]
            origins[chunk, offset // _WORD_BYTES] = check_bytes(state, source, Strength.ASYNC)
        if (rounds := chunks.rounds_to_tf32).any():
            words[rounds] = rounded_to_tf32(words[rounds].view(np.float32)).view(np.uint32)
        return words, origins if origins.any() else None


def _in_each_receiver(addresses: Array, multicast_mask: int | None) -> list[Array]:
    """These shared addresses, mapped to each block that receives the copy. Without multicast they stay as they are."""
    if multicast_mask is None:
        return [addresses]
    ranks = [rank for rank in range(_MULTICAST_MASK_BITS) if (multicast_mask >> rank) & 1]
    return [(addresses & ~RANK_BITS) | ((rank + 1) << RANK_SHIFT) for rank in ranks]


def _store(state: State, chunks: _Chunks, line: int) -> None:
    """What lies outside the tensor is not written."""
    ids = state.lanes.ids[chunks.issuers]
    source = _resolve_chunks(state, ids, chunks.in_shared, line, "copies from")
    words, origins = access.read(state, source, Strength.ASYNC)
    state.pending.groups["bulk"].add(transfer.begin_read(state, source))
    if (whole := chunks.lengths == CHUNK).any():
        target = _resolve_chunks(state, ids[whole], chunks.in_global[whole], line, "copies to")
        access.write(state, target, words[whole], None if origins is None else origins[whole], Strength.ASYNC)
    # The sanitizer sees whole cells, so one that a row ends in is written with its other bytes unchanged.
    size = state.cell_size
    chunk, offset = _pieces(chunks, size)
    if len(chunk):
        target = _resolve_pieces(state, ids[chunk], chunks.in_global[chunk] + offset, size, line, "copies to")
        places = offset[:, None] + np.arange(size)
        old = target.take(target.region.rows(size, 1)).view(np.uint8)
        new = np.where(places < chunks.lengths[chunk, None], words.view(np.uint8)[chunk[:, None], places], old)
        cell_origins = None if origins is None else origins[chunk, offset // _WORD_BYTES, None]
        access.write(state, target, new.view(UNSIGNED[size]), cell_origins, Strength.ASYNC)
