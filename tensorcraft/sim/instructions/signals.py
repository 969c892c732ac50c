"""Named barriers and cluster barriers: some threads signal, and others wait for the signal.

A signal is a release and a wait is an acquire, both on the vector clocks of clocks.py. The wait at these barriers is an
`await`, an instruction of the simulator's own that link.py makes. Its gate holds the lanes until the phase is complete.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from tensorcraft.common.arrays import Array
from tensorcraft.common.hardware import WARP
from tensorcraft.sim.clocks import join
from tensorcraft.sim.lane_groups import LaneGroups
from tensorcraft.sim.lanes import Lanes, for_each_lane
from tensorcraft.sim.linked import Instruction
from tensorcraft.sim.pending import AwaitedPhase, PhasedBarrier
from tensorcraft.sim.state import Operands, State, Step


def _by_warp(lanes: Lanes) -> LaneGroups:
    return LaneGroups(lanes.ids, lanes.ids // WARP)


def arrive(instruction: Instruction, operands: Operands) -> Step:
    """Arrive at a named barrier or at the cluster barrier, without waiting."""
    if "cluster" in instruction.modifiers:
        return partial(_arrive_at_cluster, relaxed="relaxed" in instruction.modifiers)
    read_name, read_count = (operands.reader(operand, "u32") for operand in instruction.operands)

    def arrive_at_named(state: State) -> None:
        clocks, pending = state.races.clocks, state.pending
        names = state.lanes.expand(read_name(state)).reshape(-1)
        counts = state.lanes.expand(read_count(state)).reshape(-1)
        pending.publish_mbarriers(state.lanes)
        warps = _by_warp(state.lanes)
        for first_lane, view in zip(warps.first_ids.tolist(), clocks.release(warps), strict=True):
            block = first_lane // state.geometry.width
            key = (block, int(names[first_lane]))
            if key not in pending.named_barriers:
                pending.named_barriers[key] = PhasedBarrier(block, expected=0)
            barrier = pending.named_barriers[key]
            barrier.expected = int(counts[first_lane])
            barrier.view = join(barrier.view, view)
            pending.awaited_phases[first_lane // WARP] = AwaitedPhase(barrier, barrier.phase)
            barrier.update(arrivals=WARP)  # a warp counts in full, however many of its lanes are left
        state.progress += 1

    return arrive_at_named


def named_phase_is_complete(state: State, arrived: Lanes) -> Array:
    """For each lane, whether the phase in which its warp arrived at a named barrier is complete."""
    complete = np.zeros(arrived.warp_bits.shape, bool)
    for warp, (barrier, phase) in state.pending.awaited_phases.items():
        complete.flat[warp] = barrier.phase > phase
    return for_each_lane(complete)


def _arrive_at_cluster(state: State, relaxed: bool) -> None:
    pending, clocks = state.pending, state.races.clocks
    pending.publish_mbarriers(state.lanes)
    pending.cluster_arrivals[state.lanes.ids] += 1
    groups, phases = _by_cluster_phase(state)
    for phase, view in zip(phases, clocks.release(groups, relaxed), strict=True):
        pending.cluster_views[phase] = join(pending.cluster_views[phase], view)
    state.progress += 1


def cluster_has_arrived(state: State, arrived: Lanes) -> Array:
    """For each lane, whether every live lane of its cluster has arrived at least as often as it has."""
    arrivals = state.pending.cluster_arrivals.reshape(-1, state.cluster_size * state.geometry.width)
    fewest = arrivals.min(axis=1, keepdims=True, where=state.live.mask.reshape(arrivals.shape), initial=arrivals.max())
    return np.asarray(arrivals <= fewest).reshape(arrived.mask.shape)


def _by_cluster_phase(state: State) -> tuple[LaneGroups, list[tuple[int, int]]]:
    """The running lanes, grouped by their cluster and by how often they have arrived at its barrier."""
    clusters = state.lanes.rows // state.cluster_size
    arrivals = state.pending.cluster_arrivals[state.lanes.ids]
    groups = LaneGroups(state.lanes.ids, arrivals * len(state.blocks) + clusters)
    return groups, list(zip(groups.firsts(clusters), groups.firsts(arrivals), strict=True))


def _await(instruction: Instruction, operands: Operands) -> Step:
    """The lanes have passed the gate, so the phase is complete. They acquire what was released in it."""

    def acquire_from_cluster(state: State) -> None:
        groups, phases = _by_cluster_phase(state)
        state.races.clocks.acquire(groups, [state.pending.cluster_views[phase] for phase in phases])

    def acquire_from_barrier(state: State) -> None:
        warps = _by_warp(state.lanes)
        awaited = [state.pending.awaited_phases[lane // WARP] for lane in warps.first_ids.tolist()]
        state.races.clocks.acquire(warps, [phase.barrier.published for phase in awaited])

    return acquire_from_cluster if "cluster" in instruction.modifiers else acquire_from_barrier


DECODERS: dict[str, Callable[[Instruction, Operands], Step]] = {"await": _await}
