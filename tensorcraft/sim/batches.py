"""Which blocks of a launch the simulator runs together."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice

import numpy as np

from tensorcraft.common.arrays import Array
from tensorcraft.common.hardware import WARP
from tensorcraft.findings import Finding
from tensorcraft.sim import idioms
from tensorcraft.sim.linked import Instruction
from tensorcraft.sim.lockstep import LockstepRaceDetector
from tensorcraft.sim.memory import RESERVED_VARIABLE
from tensorcraft.sim.program import Program
from tensorcraft.sim.restart import Restart
from tensorcraft.sim.special_registers import MULTIPROCESSORS
from tensorcraft.sim.state import State

# Limits on the size of one batch.
_BATCH_LANES = 1 << 14
_BATCH_BYTES = 1 << 28
_BYTES_PER_REGISTER = 8  # at most

# What one SM of an H100 holds.
_THREADS_PER_SM = 2048
_BLOCKS_PER_SM = 32
_SHARED_BYTES_PER_SM = 228 * 1024


def batches(program: Program, state: State, blocks: Sequence[int]) -> Iterator[Array]:
    """The blocks that run together. Each batch must be run before the next one is taken.

    Small batches are fastest. But if one waits for blocks that have not started, the launch begins again, with as many
    blocks to a batch as an H100 holds. A cooperative launch is one batch from the start.
    """
    if state.races.needs_clocks and state.cluster_size == 1:
        state.races = LockstepRaceDetector(state.cell_size)
    if state.geometry.is_cooperative:
        if state.geometry.blocks > _resident_blocks(state):
            raise state.halt(_too_many_to_cooperate(state))
        yield from _in_batches(state, blocks, state.geometry.blocks)
        return
    size = _batch_size(program, state, len(blocks))
    can_grow = size < min(len(blocks), _resident_blocks(state)) and not _is_sample(state)
    if not (can_grow and _waiting_loops(program)):
        yield from _in_batches(state, blocks, size)
        return
    restart = state.watcher = Restart(state)
    for batch in _in_batches(state, blocks, size):
        yield batch
        if restart.is_needed:
            break
    state.watcher = None
    if restart.is_needed:
        restart.rewind(state)
        yield from _in_batches(state, blocks, _resident_blocks(state))


def _in_batches(state: State, blocks: Sequence[int], size: int) -> Iterator[Array]:
    """A batch has whole clusters, one after another."""
    if state.cluster_size == 1:
        yield from (np.array(blocks[start : start + size]) for start in range(0, len(blocks), size))
        return
    clusters = _clusters_of(state, blocks)
    while batch := list(islice(clusters, max(1, size // state.cluster_size))):
        yield np.concatenate(batch)


def _clusters_of(state: State, blocks: Sequence[int]) -> Iterator[Array]:
    started: set[int] = set()
    for block in blocks:
        if block not in started:
            cluster = state.geometry.cluster_around(block)
            started.update(cluster.tolist())
            yield cluster


def _batch_size(program: Program, state: State, blocks: int) -> int:
    width = state.geometry.width
    # The bytes that one block needs for each byte of an array, including the sanitizer's shadow memory. With vector
    # clocks, that keeps the readers of each warp.
    copies = {"shared": 16 + (4 * width // WARP if program.runs_by_cluster else 0), "local": 2 * width}
    block_bytes = _BYTES_PER_REGISTER * len(program.registers) * width
    block_bytes += sum(region.size * copies.get(region.space, 0) for region in state.memory.regions)
    size = max(1, min(_BATCH_LANES // width, _BATCH_BYTES // (block_bytes + 1)))
    # A loop that also copies tiles does not wait: it takes its work from a queue.
    loops = [body for body in _waiting_loops(program) if not any(item.name == "cp" for item in body)]
    is_chained = bool(loops) and not any(map(idioms.looks_back, loops))
    if (program.has_lock and blocks > size) or (program.runs_by_cluster and (program.has_lock or is_chained)):
        return 1  # the blocks take turns anyway, and each turn costs as much as the whole batch
    # A sample may use up its budget. These kernels are long, and one block that has finished says more than none.
    return 1 if program.runs_by_cluster and _is_sample(state) else size


def _is_sample(state: State) -> bool:
    """A watched or recorded run is of a few blocks, which stand for a large grid."""
    return state.watcher is not None or state.recording is not None


@lru_cache(maxsize=32)
def _waiting_loops(program: Program) -> list[list[Instruction]]:
    """The bodies of the loops in which a block may wait for another."""
    blocks = (program.graph[first : last + 1] for last, first in program.loops)
    bodies = ([item for block in body for item in block.code] for body in blocks)
    return list(filter(idioms.may_wait_for_other_blocks, bodies))


def _resident_blocks(state: State) -> int:
    """How many blocks an H100 holds at once, at most. Their registers may allow fewer, but PTX does not tell."""
    arrays = [region for region in state.memory.regions if region.space == "shared"]
    shared = sum(region.size for region in arrays if region.name != RESERVED_VARIABLE.name)
    by_shared = _SHARED_BYTES_PER_SM // (shared + (RESERVED_VARIABLE.size or 0))
    return MULTIPROCESSORS * max(1, min(_BLOCKS_PER_SM, _THREADS_PER_SM // state.geometry.width, by_shared))


def _too_many_to_cooperate(state: State) -> Finding:
    message = (
        f"All {state.geometry.blocks:,} blocks of a cooperative launch must run at once, "
        f"but an H100 holds at most {_resident_blocks(state):,} of these."
    )
    return Finding("launch", None, message, "Launch fewer blocks, and let each loop over its share of the work.")
