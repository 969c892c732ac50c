"""Which blocks of a launch the simulator runs together."""

from collections.abc import Iterator, Sequence

import numpy as np

from tensorcraft.common.arrays import Array
from tensorcraft.sim.program import Program
from tensorcraft.sim.state import State

# Limits on the size of one batch.
_BATCH_LANES = 1 << 14
_BATCH_BYTES = 1 << 28
_BYTES_PER_REGISTER = 8  # at most


def batches(program: Program, state: State, blocks: Sequence[int]) -> Iterator[Array]:
    """The blocks that run together. If threads signal each other within a cluster, a batch is exactly one cluster."""
    if not program.runs_by_cluster and state.cluster_size == 1:
        size = _batch_size(program, state)
        if program.has_lock and len(blocks) > size:
            size = 1  # the blocks take turns anyway, and each turn costs as much as the whole batch
        yield from (np.array(blocks[start : start + size]) for start in range(0, len(blocks), size))
        return
    started: set[int] = set()
    for block in blocks:
        if block not in started:
            cluster = state.geometry.cluster_around(block)
            started.update(cluster.tolist())
            yield cluster


def _batch_size(program: Program, state: State) -> int:
    width = state.geometry.width
    # The bytes that one block needs for each byte of an array, including the sanitizer's shadow memory.
    copies = {"shared": 16, "local": 2 * width}
    block_bytes = _BYTES_PER_REGISTER * len(program.registers) * width
    block_bytes += sum(region.size * copies.get(region.space, 0) for region in state.memory.regions)
    return max(1, min(_BATCH_LANES // width, _BATCH_BYTES // (block_bytes + 1)))
