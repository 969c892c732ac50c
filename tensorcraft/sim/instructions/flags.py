"""Fences, and the flags in memory through which they order one thread's accesses before another's: see clocks.py.

Any location that is accessed atomically can serve as a flag, such as a counter or a lock.
"""

from collections.abc import Callable

import numpy as np

from tensorcraft.common.hardware import WARP
from tensorcraft.sim.idioms import scope_of
from tensorcraft.sim.lane_groups import LaneGroups, numbered
from tensorcraft.sim.linked import Instruction
from tensorcraft.sim.memory import Access
from tensorcraft.sim.order import Strength
from tensorcraft.sim.state import Operands, State, Step
from tensorcraft.sim.vector_clocks import join_parts


def synchronize_through(state: State, access: Access, instruction: Instruction, reads: bool) -> None:
    """After an access: if it is strong, its write publishes through the flag, and its read observes the flag.

    `reads` says whether the thread gets the value. A reduction does not, and so learns nothing.
    """
    if instruction.strength < Strength.BLOCK:
        return
    state.races.has_flags |= reads and (instruction.name == "ld" or instruction.choice("cas", "exch") is not None)
    if not state.races.needs_clocks:
        return
    clocks, flags = state.races.clocks, state.races.flags[access.region]
    is_release = instruction.choice("release", "acq_rel") is not None
    is_acquire = instruction.choice("acquire", "acq_rel") is not None
    writes = instruction.name != "ld"
    ids, places = access.lanes.ids, access.index * access.width
    distinct, numbers = numbered(places)
    is_flag = np.array([place in flags for place in distinct])
    if writes:
        is_flag[numbers[clocks.have_fenced(ids) | is_release]] = True
    involved = is_flag[numbers]
    if not involved.any():
        return
    ids, places = ids[involved], places[involved]

    # The warps take turns at each flag, in the same order as the atomics themselves.
    turns = LaneGroups(ids, places * state.lanes.mask.size + ids // WARP)
    published = clocks.published_by(turns, instruction.strength, is_release) if writes else []
    observed = []
    for turn, (place, lane) in enumerate(zip(turns.firsts(places), turns.first_ids.tolist(), strict=True)):
        if instruction.name == "st":
            flags[place] = published[turn]
        elif writes:  # an atomic passes on what it found
            flag = flags.setdefault(place, {})
            flag.update({key: join_parts(flag.get(key), tree) for key, tree in published[turn].items()})
        if reads:
            observed.append(clocks.observed_in(flags[place], lane, instruction.strength, is_acquire))
    if reads:
        clocks.acquire(turns, observed)


def _fence(instruction: Instruction, operands: Operands) -> Step:
    is_proxy_fence = "proxy" in instruction.modifiers
    scope = scope_of(instruction)

    def fence(state: State) -> None:
        clocks, ids = state.races.clocks, state.lanes.ids
        state.pending.publish_mbarriers(state.lanes)
        if is_proxy_fence:
            if "async" in instruction.modifiers:
                clocks.proxy_fence(ids)
            return
        state.races.has_flags |= "mbarrier_init" not in instruction.modifiers
        if "release" not in instruction.modifiers:
            clocks.acquire_fence(ids, scope)
        if "acquire" not in instruction.modifiers:
            clocks.release_fence(ids, scope)

    return fence


DECODERS: dict[str, Callable[[Instruction, Operands], Step]] = {"membar": _fence, "fence": _fence}
