"""Asynchronous copies by `cp.async`, and the groups in which a thread waits for those of any kind.

A copy reads its source when it is issued. Data for shared memory is then kept in a `Transfer`, and is written only when
a thread waits for it.
"""

from collections.abc import Callable

import numpy as np

from tensorcraft.sim import access, transfer
from tensorcraft.sim.instructions.bulk_copies import bulk_copy, check_bytes
from tensorcraft.sim.instructions.decoding import address_reader, refusal
from tensorcraft.sim.instructions.mbarriers import barriers_at
from tensorcraft.sim.linked import Instruction, Operand, Register, Word
from tensorcraft.sim.order import Strength
from tensorcraft.sim.pending import WAIT_ALL, GroupKind, IncomingCopy
from tensorcraft.sim.state import Operands, State, Step
from tensorcraft.sim.values import integer

_WORD_BYTES = 4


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
                        origins[part.lanes.mask, byte // _WORD_BYTES] = check_bytes(state, part, Strength.WEAK)
        state.lanes = lanes
        for part in access.resolve(state, read_target(state), _WORD_BYTES, word_count, line, "copies to"):
            part_origins = None if origins is None else origins[part.lanes.mask]
            started = transfer.begin_write(state, part, words[part.lanes.mask], part_origins, Strength.WEAK)
            state.pending.groups["copy"].add(started)
        transfer.recount_copies(state)

    return step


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
            incoming = IncomingCopy(arrivals=len(ids))
            incoming.parts += [(copy, ids) for copy, by_group in zip(copies, signals, strict=True) if by_group[group]]
            barrier.incoming.append(incoming)

    return step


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
    return (bulk_copy if is_bulk else _small_copy)(instruction, operands)


DECODERS: dict[str, Callable[[Instruction, Operands], Step]] = {"cp": _decode}
