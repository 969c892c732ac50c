"""Gates: the instructions at which lanes wait for other lanes, such as a barrier, a shuffle or an `mma`.

A gate is always the first instruction of its basic block. The scheduler keeps lanes there until the gate is open for
them, which makes divergent lanes reconverge. No gate waits for a lane that has exited.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tensorcraft.common.arrays import Array
from tensorcraft.common.hardware import WARP
from tensorcraft.findings import Finding
from tensorcraft.sim.instructions import signals
from tensorcraft.sim.instructions.collectives import contribution
from tensorcraft.sim.lanes import WARPGROUP, Lanes, for_each_lane
from tensorcraft.sim.linked import WARP_WIDE, Instruction
from tensorcraft.sim.state import Meeting, Operands, State


@dataclass(frozen=True)
class Gate:
    opcode: str
    line: int
    # Given the lanes that have arrived, whether each lane may pass.
    is_open: Callable[[State, Lanes], Array]
    # Runs on the lanes that pass, and reports any misuse of the instruction.
    check: Callable[[State], None] = lambda state: None
    # What its lanes bring, if they can also meet lanes at other instructions with the same opcode.
    contribute: Callable[[State], Meeting] | None = None

    @property
    def is_block_barrier(self) -> bool:
        """Whether it is `__syncthreads()` or one of its counting forms, which all threads must reach together."""
        return self.opcode.startswith(("bar.sync", "bar.red"))


def gate(instruction: Instruction, operands: Operands) -> Gate:
    opcode, line = instruction.opcode, instruction.line
    if instruction.name == "await":
        is_open = signals.cluster_has_arrived if "cluster" in opcode else signals.named_phase_is_complete
        return Gate(opcode, line, is_open)
    if instruction.name in WARP_WIDE:
        size = WARPGROUP if instruction.name == "wgmma" else WARP
        return Gate(opcode, line, _all_in_group(size), lambda state: _require_whole_groups(state, size, instruction))
    if instruction.name in ("bar", "barrier") and "warp" not in instruction.modifiers:
        if "arrive" in instruction.modifiers:
            # Threads arrive one by one at the cluster barrier, and warp by warp at a named barrier.
            return Gate(opcode, line, _all_in_group(1 if "cluster" in opcode else WARP))
        is_aligned = opcode != "barrier.sync"  # `.aligned`, which `bar` implies, is for one instruction
        return Gate(opcode, line, _all_in_block, contribute=None if is_aligned else contribution(instruction, operands))

    # The remaining instructions, such as `shfl.sync`, have a member mask as their last operand.
    read_members = operands.reader(instruction.operands[-1], "u32")

    def members_have_arrived(state: State, arrived: Lanes) -> Array:
        missing = for_each_lane(state.live.warp_bits & ~arrived.warp_bits)
        return (read_members(state) & missing) == 0

    def require_membership(state: State) -> None:
        own_bit = state.special["%lanemask_eq"]
        if outsiders := state.lanes.where((read_members(state) & own_bit) == 0):
            message = f"{state.name_lane(outsiders.ids[0]).capitalize()} takes part, but its lane is not in the mask."
            state.report(Finding("barrier", line, message, "The mask must name exactly the lanes that make the call."))

    contribute = None if instruction.name == "elect" else contribution(instruction, operands)
    return Gate(opcode, line, members_have_arrived, require_membership, contribute)


def _all_in_block(state: State, arrived: Lanes) -> Array:
    missing = Lanes(state.live.mask & ~arrived.mask)
    return ~missing.blocks[:, None]


def _count_in_groups(mask: Array, size: int) -> Array:
    """For each lane, how many lanes of its aligned group of `size` lanes are set in `mask`."""
    counts = np.add.reduceat(mask, np.arange(0, mask.shape[1], size), axis=1, dtype=np.int32)
    return np.repeat(counts, size, axis=1)[:, : mask.shape[1]]


def _all_in_group(size: int) -> Callable[[State, Lanes], Array]:
    """An `is_open` that waits for all the live lanes of each aligned group of `size` lanes."""
    return lambda state, arrived: _count_in_groups(state.live.mask & ~arrived.mask, size) == 0


def _require_whole_groups(state: State, size: int, instruction: Instruction) -> None:
    if state.lanes.full:
        return
    if short := state.lanes.where(_count_in_groups(state.lanes.mask, size) < size):
        message = (
            f"`{instruction.name}` needs all {size} threads; some are missing beside {state.name_lane(short.ids[0])}."
        )
        advice = "Do not return early, or launch a block that ends part of the way through a group."
        raise state.halt(Finding("barrier", instruction.line, message, advice))
