"""What `cooperative_groups::this_grid().sync()` needs from a launch.

The barrier itself is ordinary code in NVIDIA's header: one thread of each block adds to a counter, and polls it. In a
cooperative launch the driver provides that counter, and puts its address in two special registers. In any other launch
they are 0, and the header traps.
"""

from functools import lru_cache

import numpy as np

from tensorcraft.findings import Finding
from tensorcraft.sim.flow import reads, writes
from tensorcraft.sim.idioms import sources_of
from tensorcraft.sim.linked import Word
from tensorcraft.sim.memory import Buffer
from tensorcraft.sim.program import Program
from tensorcraft.sim.special_registers import WORKSPACE_REGISTERS
from tensorcraft.sim.state import State

# The counter's top bit flips when all have arrived, because block 0 adds this, less 1 for each of the other blocks.
_FLIP = 1 << 31


class GridBarrier:
    """For the one batch of a cooperative launch."""

    def __init__(self, state: State) -> None:
        self._blocks = state.geometry.blocks
        self._workspace = np.zeros(2, np.uint32)  # the header's `grid_workspace`: a size, and the counter
        address = state.memory.add_buffer(Buffer("the grid's barrier", self._workspace))
        for name, half in zip(WORKSPACE_REGISTERS, divmod(address, 1 << 32), strict=True):
            state.special[name] = np.full((1, 1), half, np.uint32)

    def never_completes(self, line: int) -> Finding | None:
        """For a launch that polls for ever on this line. None if no block is at the barrier."""
        count = int(self._workspace[1]) % _FLIP
        if count == 0:
            return None
        arrived = count if count < self._blocks else count - _FLIP + self._blocks
        message = f"Only {arrived:,} of the {self._blocks:,} blocks reach this barrier of the grid, and wait for ever."
        advice = (
            "Every block must call `grid.sync()` equally often. Move it out of any `if`, and do not return before it."
        )
        return Finding("barrier", line, message, advice)


@lru_cache(maxsize=32)
def branches_on_a_valid_grid(program: Program) -> frozenset[tuple[int, int]]:
    """The ways to a `trap` that the workspace's address decides, each as the ranks of its two basic blocks."""
    code = [item for block in program.graph for item in block.body if item.name not in ("ld", "atom")]
    registers = [Word(name) for name in WORKSPACE_REGISTERS]
    halves = {slot for item in code if item.name == "mov" and item.operands[1] in registers for slot in writes(item)}
    return frozenset(
        (block.rank, successor.rank)
        for block in (program.graph if halves else [])
        for successor in block.successors
        if block.terminator
        and any(item.name == "trap" for item in successor.body)
        and not halves.isdisjoint(sources_of(reads(block.terminator), code))
    )


def not_cooperative(line: int) -> Finding:
    message = "This barrier of the whole grid traps, because the launch is not cooperative."
    advice = "`grid.sync()` needs all the blocks to run at once. Launch with `cudaLaunchCooperativeKernel`."
    return Finding("launch", line, message, advice)
