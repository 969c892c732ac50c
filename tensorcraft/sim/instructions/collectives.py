"""Barriers, shuffles, votes and warp reductions."""

from collections.abc import Callable

import numpy as np

from tensorcraft.common.arrays import Array
from tensorcraft.common.hardware import WARP
from tensorcraft.sim.instructions import signals
from tensorcraft.sim.instructions.integers import REDUCTIONS
from tensorcraft.sim.lanes import Lanes, for_each_lane, warp_bits
from tensorcraft.sim.linked import Instruction, items, registers_in
from tensorcraft.sim.state import Meeting, Operands, State, Step
from tensorcraft.sim.values import Unsupported

# Operand `c` of `shfl` packs two 5-bit fields: the clamp value in bits 0..4, and the segment mask in 8..12.
_LANE_MASK = WARP - 1
_SEGMENT_MASK_SHIFT = 8


def _lanes_to_synchronize(state: State) -> Lanes | None:
    """Lanes that meet at different instructions synchronize once, at the first of those."""
    meeting = state.meeting
    state.pending.publish_mbarriers(state.lanes)
    if meeting is None:
        return state.lanes
    is_first = not meeting.has_synchronized
    meeting.has_synchronized = True
    return meeting.lanes if is_first else None


def _warp_barrier(instruction: Instruction, operands: Operands) -> Step:
    read_members = operands.reader(instruction.operands[0], "u32")

    def step(state: State) -> None:
        if lanes := _lanes_to_synchronize(state):
            state.races.warp_barrier(lanes, state.meeting.values if state.meeting else read_members(state), state.live)

    return step


def _barrier(instruction: Instruction, operands: Operands) -> Step:
    if "warp" in instruction.modifiers:
        return _warp_barrier(instruction, operands)
    reduces = "red" in instruction.modifiers
    if "arrive" in instruction.modifiers:
        return signals.arrive(instruction, operands)
    if len(instruction.operands) != (3 if reduces else 1):
        raise Unsupported(f"the instruction `{instruction.opcode}` on a named barrier")

    def barrier(state: State) -> None:
        if lanes := _lanes_to_synchronize(state):
            state.races.block_barrier(lanes, state.live)
        if state.counters:
            state.counters.barrier(instruction.line, state.lanes)

    if not reduces:
        return barrier
    write, read = operands.writer(instruction.operands[0]), operands.reader(instruction.operands[-1], "pred")

    def barrier_with_count(state: State) -> None:
        barrier(state)
        count = (state.lanes.mask & read(state)).sum(axis=1, keepdims=True, dtype=np.uint32)
        outcomes = {
            "popc": count,
            "or": count > 0,
            "and": count == state.lanes.mask.sum(axis=1, keepdims=True),
        }
        write(state, outcomes[instruction.choice(*outcomes) or "popc"], None)

    return barrier_with_count


def contribution(instruction: Instruction, operands: Operands) -> Callable[[State], Meeting]:
    """A function that gives what the running lanes bring to a collective: the value to exchange, or else the mask."""
    kinds = {"shfl": "b32", "vote": "pred"}
    if instruction.name in ("bar", "barrier"):
        source, kind = instruction.operands[0], "u32"
    else:
        source, kind = instruction.operands[1], kinds.get(instruction.name) or instruction.types[0]
    read, slots = operands.reader(source, kind), list(registers_in(source))
    return lambda state: Meeting(state.lanes, read(state), state.origins.of(slots, state.lanes, None))


def _exchange(instruction: Instruction, operands: Operands) -> Callable[[State], Meeting]:
    """A function that gives all the lanes that take part in a shuffle, a vote or a reduction, with their values."""
    contribute = contribution(instruction, operands)

    def exchange(state: State) -> Meeting:
        meeting = state.meeting or contribute(state)
        if state.races.flags:  # one lane may have waited for a flag, and now tells the others
            state.races.clocks.share_in_warps(meeting.lanes)
        return meeting

    return exchange


def _shuffle(instruction: Instruction, operands: Operands) -> Step:
    results, _, *controls = instruction.operands
    read_selector, read_bounds, read_members = map(operands.reader, controls, ("s32", "s32", "u32"))
    writers = [operands.writer(result) for result in items(results)]
    exchange = _exchange(instruction, operands)
    mode = instruction.modifiers[1]
    line = instruction.line

    def shuffle(state: State) -> None:
        lanes = state.lanes
        lane = state.special["%laneid"].view(np.int32)
        selector = read_selector(state) & _LANE_MASK
        bounds = read_bounds(state)
        segment = (bounds >> _SEGMENT_MASK_SHIFT) & _LANE_MASK
        limit = (lane & segment) | (bounds & _LANE_MASK & ~segment)
        wanted = {
            "up": lane - selector,
            "down": lane + selector,
            "bfly": lane ^ selector,
            "idx": (lane & segment) | (selector & ~segment),
        }[mode]
        in_range = wanted >= limit if mode == "up" else wanted <= limit
        source_lane = np.where(in_range, wanted, lane)
        source = np.arange(state.geometry.width) - lane + source_lane

        def fetch(values: Array) -> Array:
            if len(source) == 1:  # the usual case, in which all blocks shuffle alike
                return lanes.expand(values).take(source[0], axis=1)
            return np.take_along_axis(lanes.expand(values), source, axis=1)

        meeting = exchange(state)
        origins = None if meeting.origins is None else fetch(meeting.origins)
        is_member = ((read_members(state) >> source_lane.astype(np.uint32)) & 1) == 1
        # A lane whose source is inactive, or is not in the member mask, gets an uninitialized value.
        absent = lanes.mask & ~(fetch(meeting.lanes.mask) & is_member)
        if absent.any():
            first = int(absent.argmax())
            message = (
                f"{state.name_lane(first).capitalize()} uses a value shuffled from lane "
                f"{lanes.expand(source).flat[first] % WARP}, which is not there."
            )
            number = np.uint16(state.origins.number(line, "shuffle", message))
            origins = np.where(absent, number, np.uint16(0) if origins is None else origins)
        for write, value, origin in zip(writers, (fetch(meeting.values), in_range), (origins, None), strict=False):
            write(state, value, origin)

    return shuffle


def _members(masks: Array, present: Lanes) -> Array:
    """For each lane, the bits of its member mask whose lanes are present."""
    return masks & for_each_lane(present.warp_bits)


def _vote(instruction: Instruction, operands: Operands) -> Step:
    result, predicate, members = instruction.operands
    exchange, read_members = _exchange(instruction, operands), operands.reader(members, "u32")
    write, slots = operands.writer(result), list(registers_in(predicate))

    def vote(state: State) -> None:
        state.require_defined(slots, instruction.line)
        meeting = exchange(state)
        voters = _members(read_members(state), meeting.lanes)
        ballot = for_each_lane(warp_bits(meeting.lanes.mask & meeting.values)) & voters
        outcomes = {
            "ballot": ballot,
            "all": ballot == voters,
            "any": ballot != 0,
            "uni": (ballot == 0) | (ballot == voters),
        }
        write(state, outcomes[instruction.choice(*outcomes) or "ballot"], None)

    return vote


def _across_members(instruction: Instruction, operands: Operands) -> Step:
    """`redux` and `match`: every lane looks at every member's value."""
    results, source, members = instruction.operands
    exchange, read_members = _exchange(instruction, operands), operands.reader(members, "u32")
    writers, slots = [operands.writer(result) for result in items(results)], list(registers_in(source))
    reduce = REDUCTIONS.get(instruction.choice(*REDUCTIONS) or "")

    def step(state: State) -> None:
        state.require_defined(slots, instruction.line)
        meeting = exchange(state)
        values = state.lanes.expand(meeting.values)
        present = _members(read_members(state), meeting.lanes)
        total = values  # for `redux`
        equal = np.zeros(values.shape, np.uint32)  # for `match`: a bit for each member that has the same value
        for lane in range(WARP):
            theirs = for_each_lane(values[:, lane::WARP])
            is_member = ((present >> lane) & 1) == 1
            if reduce:
                total = np.where(is_member & (state.special["%laneid"] != lane), reduce(total, theirs), total)
            else:
                equal |= (is_member & (theirs == values)).astype(np.uint32) << lane
        outcomes = [total if reduce else equal]
        if "all" in instruction.modifiers:
            outcomes = [np.where(equal == present, present, 0), equal == present]
        for write, outcome in zip(writers, outcomes, strict=False):
            write(state, outcome, None)

    return step


def _elect(instruction: Instruction, operands: Operands) -> Step:
    write_lane, write_chosen = map(operands.writer, items(instruction.operands[0]))
    read_members = operands.reader(instruction.operands[1], "u32")

    def elect(state: State) -> None:
        members = _members(read_members(state), state.lanes)
        # The lowest member is elected. Its lane is the number of trailing zeros in the mask.
        leader = np.bitwise_count(~members & (members - 1)).astype(np.uint32)
        write_lane(state, leader, None)
        write_chosen(state, leader == state.special["%laneid"], None)

    return elect


def _active_mask(instruction: Instruction, operands: Operands) -> Step:
    write = operands.writer(instruction.operands[0])
    return lambda state: write(state, for_each_lane(state.lanes.warp_bits), None)


DECODERS: dict[str, Callable[[Instruction, Operands], Step]] = {
    "bar": _barrier,
    "barrier": _barrier,
    "shfl": _shuffle,
    "vote": _vote,
    "redux": _across_members,
    "match": _across_members,
    "elect": _elect,
    "activemask": _active_mask,
}
