"""Choose and launch the fastest attention kernel for a device and a shape."""

import math
from typing import Any, NamedTuple

import numpy as np

from tensorcraft.division import cdiv, round_up
from tensorcraft.ops import decode_tuned
from tensorcraft.ops.checks import MAX_EXTENT
from tensorcraft.ops.dtypes import CPP_TYPES, FP16, INT32
from tensorcraft.ops.tuning import LINE_BYTES, TOKENS_OUTSIDE_HEADS, multiplies_halves
from tensorcraft.runtime.devices import Device
from tensorcraft.runtime.plan import VECTOR_BYTES, Plan, Slot
from tensorcraft.runtime.tensor_maps import TensorMap
from tensorcraft.sim.values import DType

COMPILED_DIMS = (64, 80, 96, 128, 192, 256)  # a head of another size is padded with zeros as it is loaded
MAX_DIM = COMPILED_DIMS[-1]
SPAN = LINE_BYTES // FP16.itemsize  # as in `tc::SwizzledTile`
BAND_BYTES = 16 << 20  # of L2, for the keys and values of the heads that are worked on together
_KEYS_A_TILE_COSTS = 128  # to begin and end it
_KEYS_WORTH_SPLITTING = 1024
_INPUTS = ("q", "k", "v", "grad", "out")  # `tc::Input`
_ATTENTION = np.dtype([("sizes", "7i4"), ("reach", "i4"), ("transposed", "i4"), ("scale", "f4")])


class Problem(NamedTuple):
    batch: int
    heads: int
    kv_heads: int
    queries: int
    keys: int
    dim: int
    causal: bool
    scale: float
    joined: int = 1  # heads of a group whose queries are taken as those of one

    @property
    def rows(self) -> int:
        return self.queries * self.joined

    @property
    def group(self) -> int:
        return self.heads // self.kv_heads // self.joined

    @property
    def compiled_dim(self) -> int:
        return next(dim for dim in COMPILED_DIMS if dim >= self.dim)

    def tiles(self, rows: int) -> int:
        return self.batch * self.heads // self.joined * cdiv(self.rows, rows)

    def band(self, itemsize: int) -> int:
        """See `task_number`. Tiles of one length need no sorting."""
        heads = self.batch * self.heads // self.joined
        bands = cdiv(2 * self.batch * self.kv_heads * self.keys * self.dim * itemsize, BAND_BYTES)
        return cdiv(heads, max(1, bands)) if self.causal else 1

    def as_stored(self, plan: Plan, *arrays: Slot) -> tuple[list[Slot], Any]:
        """The arrays as they lie in memory, where that spares a copy, and the `tc::Attention` that describes them."""
        stored, transposed = list(arrays), 0
        for place, array in enumerate(arrays):
            if array.name == "q" and self.joined > 1:
                stored[place] = array.reshape(self.batch, self.heads // self.joined, self.rows, self.dim)
            elif plan.is_stored(array, TOKENS_OUTSIDE_HEADS) and not plan.is_stored(array, (0, 1, 2, 3)):
                stored[place] = plan.permuted(array, TOKENS_OUTSIDE_HEADS)
                transposed |= 1 << _INPUTS.index(array.name)
        reach = self.keys - (self.queries - 1) * self.causal
        sizes = (self.batch, self.heads // self.joined, self.group, self.rows, self.queries, self.keys, self.dim)
        return stored, np.array((sizes, reach, transposed, self.scale), _ATTENTION)


class Tiling(NamedTuple):
    """`tc::AttentionTiling`."""

    engine: str
    dtype: DType
    dim: int
    warps: int
    strips: int
    columns: int

    @property
    def rows(self) -> int:
        return 16 * self.warps * self.strips

    def __str__(self) -> str:
        return f"tc::AttentionTiling<tc::{self.engine}, {CPP_TYPES[self.dtype]}, {', '.join(map(str, self[2:]))}>"

    def shrunk(self, room: int, own_tiles: int, passing_tiles: int) -> "Tiling":
        """Until so many padded tiles fit in `room` bytes of shared memory."""
        own, passing = own_tiles * self.rows, passing_tiles * self.columns
        if (own + passing) * (self.dim * self.dtype.itemsize + VECTOR_BYTES) <= room:
            return self
        least = 8 if self.engine == "CudaCores" else 16
        if self.columns > least and (passing >= own or self.rows == 16):
            smaller = self._replace(columns=round_up(self.columns // 2, least))
        else:
            smaller = self._replace(strips=1) if self.strips > 1 else self._replace(warps=self.warps // 2)
        return smaller.shrunk(room, own_tiles, passing_tiles)


class HopperTiling(NamedTuple):
    rows: int
    columns: int
    speed: float  # on a full GPU, relative to two warpgroups

    def cost(self, problem: Problem, multiprocessors: int) -> float:
        """More warpgroups hide more of the softmax, but waste more at the edges, and leave SMs idle at the end."""
        hidden = min(problem.keys, (cdiv(problem.queries, self.rows) - 1) * self.rows) * problem.causal
        longest, shortest = (round_up(problem.keys - keys, self.columns) + _KEYS_A_TILE_COSTS for keys in (0, hidden))
        waves = problem.tiles(self.rows) / multiprocessors
        return max(longest, waves * (longest + shortest) / 2, math.ceil(waves) * shortest) * self.rows / self.speed


# By the largest head size that they serve. Each has about as many columns as its registers hold.
HOPPER_TILINGS = {
    64: [(64, 128, 0.69), (128, 128, 1.0), (192, 96, 1.14), (256, 64, 1.22)],
    96: [(64, 128, 0.65), (128, 128, 1.0), (192, 96, 1.07)],
    128: [(64, 128, 0.73), (128, 128, 1.0)],
    256: [(64, 64, 0.75), (128, 64, 1.0)],
}


def choose_engine(device: Device, problem: Problem, dtype: DType) -> str:
    has_units = multiplies_halves(device, dtype)
    is_positive = np.float32(problem.scale) > 0
    if not (has_units and problem.dim * dtype.itemsize % VECTOR_BYTES == 0 and is_positive and problem.keys):
        return "CudaCores"
    return "Warpgroups" if device.has("wgmma") else "TensorCores"


def choose_tiling(device: Device, problem: Problem, engine: str, dtype: DType) -> Tiling:
    """Two strips to a warp halve its reads of shared memory, if it has the registers and the GPU stays full."""
    dim, is_large = problem.compiled_dim, problem.rows > 64 and problem.tiles(128) >= 2 * device.multiprocessors
    if engine == "CudaCores":
        strips, columns = (2, 32) if is_large and dim <= 64 else (1, 64 if dim == 128 else 32)
    elif is_large and dim <= 128:
        strips, columns = 2, 64 if dim <= 96 else 32
    else:
        strips, columns = 1, 64 if dim <= 128 else 32
    return Tiling(engine, dtype, dim, 4, strips, columns).shrunk(device.shared_per_block, 1, 2)


def choose_hopper_tiling(device: Device, problem: Problem) -> HopperTiling:
    tilings = next(tilings for dim, tilings in HOPPER_TILINGS.items() if dim >= problem.dim)
    return min(map(HopperTiling._make, tilings), key=lambda tiling: tiling.cost(problem, device.multiprocessors))


def with_joined_heads(device: Device, problem: Problem) -> Problem:
    """A few queries leave most of a tile empty. The heads of a group can share one, while that leaves no SM idle."""
    fitting = [
        count
        for count in range(2, min(problem.group, 128 // problem.queries) + 1)
        if problem.group % count == 0 and 2 * problem.batch * problem.heads // count > device.multiprocessors
    ]
    return problem._replace(joined=max(fitting, default=1))


def is_decoding(device: Device, problem: Problem) -> bool:
    """One query to a head, and so few heads that only splitting their keys can fill the GPU."""
    heads = problem.batch * problem.heads
    is_sparse = problem.queries == 1 and 2 * heads <= device.multiprocessors
    return is_sparse and problem.scale > 0 and _KEYS_WORTH_SPLITTING <= problem.keys <= MAX_EXTENT // heads


def launch(plan: Plan, problem: Problem, q: Slot, k: Slot, v: Slot, out: Slot, lse: Slot | None) -> None:
    if lse is None and is_decoding(plan.device, problem):
        q, out = (array.reshape(problem.batch, problem.heads, problem.dim) for array in (q, out))
        decode_tuned.launch(plan, q, k, v, None, None, out, problem.scale)
        return

    problem = with_joined_heads(plan.device, problem)
    inputs, shape = problem.as_stored(plan, q, k, v)
    engine, band = choose_engine(plan.device, problem, q.dtype), problem.band(q.itemsize)
    if engine != "Warpgroups":
        tiling = choose_tiling(plan.device, problem, engine, q.dtype)
        blocks, shared = problem.tiles(tiling.rows), f"sizeof(Shared<{tiling}>)"
        plan.launch("attention/forward.cu", f"attend<{tiling}>", blocks, *inputs, out, lse, shape, band, shared=shared)
        return

    rows, columns, _ = choose_hopper_tiling(plan.device, problem)
    maps = [
        TensorMap(array, (1, height, 1, SPAN) if shape["transposed"] >> place & 1 else (1, 1, height, SPAN), LINE_BYTES)
        for place, (array, height) in enumerate(zip(inputs, (rows, columns, columns), strict=True))
    ]
    blocks = min(problem.tiles(rows), plan.device.multiprocessors)
    # Within one band, tiles can be dealt evenly ahead of time. Across several, blocks take them as they get free.
    is_uneven = problem.causal and problem.rows > rows and band < problem.batch * problem.heads // problem.joined
    taken = plan.zero(plan.scratch((1,), INT32)) if is_uneven else None
    config = f"Tiling<{CPP_TYPES[q.dtype]}, {problem.compiled_dim}, {rows}, {columns}>"
    arguments = (*maps, out, lse, shape, band, taken)
    plan.launch("attention/hopper.cu", f"attend<{config}>", blocks, *arguments, shared=f"{config}::SHARED_BYTES")
