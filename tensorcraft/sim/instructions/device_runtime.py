"""The part of the CUDA runtime that a kernel can call. Its launches and copies are only noted: see children.py.

Each function takes the state, the line, and an array for each argument with its values in the running lanes.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tensorcraft.common.arrays import Array
from tensorcraft.sim import access
from tensorcraft.sim.children import ChildCopy, ChildLaunch
from tensorcraft.sim.instructions import malloc
from tensorcraft.sim.lanes import Dim3, Geometry
from tensorcraft.sim.state import State

_PARAMETER_BYTES = 4096  # the most that a launch from a kernel may have
_TAIL_LAUNCH = 3  # cudaStreamTailLaunch
_ANY_STREAM = 0x100  # children run in the order of their launches, which suits every stream
_OUT_OF_MEMORY = 2  # cudaErrorMemoryAllocation


def _succeed(state: State, line: int, *arguments: Array) -> Array:
    return np.zeros(state.lanes.count, np.int32)


def _store(state: State, line: int, addresses: Array, values: Array) -> None:
    spread = state.lanes.spread
    access.store(state, spread(addresses.view(np.int64)), spread(values)[..., None], None, line)


def _extents(state: State, line: int, addresses: Array) -> list[Dim3]:
    """A `dim3` is passed in memory."""
    places = state.lanes.spread(addresses.view(np.int64))
    axes = [state.lanes.pick(access.load(state, places + 4 * axis, 4, 1, line)[0][..., 0]) for axis in range(3)]
    return list(zip(*(axis.tolist() for axis in axes), strict=True))


def _prepare_launch(state: State, line: int, functions: Array, grids: Array, blocks: Array, shared: Array) -> Array:
    """Give each thread a buffer, in which it then stores the child's arguments."""
    count = state.lanes.count
    allocation = state.memory.heap.allocate("a launch's arguments", count * _PARAMETER_BYTES, initialized=True)
    buffers = allocation.base + _PARAMETER_BYTES * np.arange(count, dtype=np.uint64)
    geometries = map(Geometry, _extents(state, line, grids), _extents(state, line, blocks), shared.tolist())
    for function, geometry, buffer in zip(functions.tolist(), geometries, buffers.tolist(), strict=True):
        state.prepared_launches[buffer] = ChildLaunch(function, geometry, buffer, line)
    return buffers


def _launch(state: State, line: int, buffers: Array, streams: Array) -> Array:
    for buffer, stream in zip(buffers.tolist(), streams.tolist(), strict=True):
        state.children.append(replace(state.prepared_launches.pop(buffer), is_tail=stream == _TAIL_LAUNCH))
    return _succeed(state, line)


def _copy(
    state: State, line: int, destinations: Array, sources: Array, sizes: Array, _: Array, streams: Array
) -> Array:
    for destination, source, size, stream in np.column_stack([destinations, sources, sizes, streams]).tolist():
        state.children.append(ChildCopy(destination, source, size, line, is_tail=stream == _TAIL_LAUNCH))
    return _succeed(state, line)


def _create_stream(state: State, line: int, pointers: Array, flags: Array) -> Array:
    _store(state, line, pointers, np.full(state.lanes.count, _ANY_STREAM, np.uint64))
    return _succeed(state, line)


def _allocate(state: State, line: int, pointers: Array, sizes: Array) -> Array:
    addresses = malloc.allocate(state, line, sizes)
    _store(state, line, pointers, addresses)
    return np.where(addresses == 0, _OUT_OF_MEMORY, 0).astype(np.int32)


def _free(state: State, line: int, addresses: Array) -> Array:
    malloc.free(state, line, addresses)
    return _succeed(state, line)


def _set_condition(state: State, line: int, handles: Array, values: Array) -> None:
    """The handle of a graph's condition is its address."""
    _store(state, line, handles, values.astype(np.uint32))


FUNCTIONS: dict[str, Callable[..., Array | None]] = {
    "cudaGraphSetConditional": _set_condition,
    "__cudaCDP2GetParameterBufferV2": _prepare_launch,
    "__cudaCDP2LaunchDeviceV2": _launch,
    "__cudaCDP2MemcpyAsync": _copy,
    "__cudaCDP2StreamCreateWithFlags": _create_stream,
    "__cudaCDP2StreamDestroy": _succeed,
    "__cudaCDP2Malloc": _allocate,
    "__cudaCDP2Free": _free,
    # A child that cannot be launched is a finding instead.
    "__cudaCDP2GetLastError": _succeed,
    "__cudaCDP2PeekAtLastError": _succeed,
}
