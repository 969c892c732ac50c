"""The registers that a kernel can only read, such as `%tid.x`."""

from typing import Any

import numpy as np

from tensorcraft.common.arrays import Array
from tensorcraft.common.hardware import WARP
from tensorcraft.sim.lanes import Geometry, coordinates

MULTIPROCESSORS = 132  # of the H100 that the simulator stands for
WORKSPACE_REGISTERS = ("%envreg1", "%envreg2")  # the high and low half of an address: see grid_barrier.py


def special_registers(geometry: Geometry, blocks: Array) -> dict[str, Array]:
    thread = np.arange(geometry.width)[None, :]
    lane = thread % WARP
    values: dict[str, Any] = {
        "%laneid": lane,
        "%warpid": thread // WARP,
        "%smid": blocks[:, None] % MULTIPROCESSORS,
        "%nsmid": MULTIPROCESSORS,
        "%dynamic_smem_size": geometry.shared,
        "WARP_SZ": WARP,
        "%lanemask_eq": 1 << lane,
        "%lanemask_lt": (1 << lane) - 1,
        "%lanemask_le": (2 << lane) - 1,
        "%lanemask_gt": -(2 << lane),
        "%lanemask_ge": -(1 << lane),
        **dict.fromkeys(WORKSPACE_REGISTERS, 0),
    }
    for name, index, extents in (("tid", thread, geometry.block), ("ctaid", blocks[:, None], geometry.grid)):
        for axis, coordinate, extent in zip("xyz", coordinates(index, extents), extents, strict=True):
            values[f"%{name}.{axis}"] = coordinate if extent > 1 else 0
            values[f"%n{name}.{axis}"] = extent
    rank: Any = 0
    stride = 1
    for axis, extent, blocks_along in zip("xyz", geometry.cluster, geometry.grid, strict=True):
        values[f"%clusterid.{axis}"], values[f"%cluster_ctaid.{axis}"] = divmod(values[f"%ctaid.{axis}"], extent)
        values[f"%nclusterid.{axis}"], values[f"%cluster_nctaid.{axis}"] = blocks_along // extent, extent
        rank, stride = rank + stride * values[f"%cluster_ctaid.{axis}"], stride * extent
    values |= {"%cluster_ctarank": rank, "%cluster_nctarank": stride, "%is_explicit_cluster": stride > 1}
    return {name: np.array(value, ndmin=2).astype(np.uint32) for name, value in values.items()}


SPECIAL_NAMES = frozenset(special_registers(Geometry((1, 1, 1), (1, 1, 1)), np.zeros(1, int)))
# These count simulated work. They only advance; they say nothing about a GPU's time.
CLOCKS = ("%clock", "%clock64", "%globaltimer")
