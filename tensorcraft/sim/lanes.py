"""Threads as array lanes.

A batch of blocks runs at once. A value has the shape (blocks, threads), or 1 along an axis over which it
does not vary, so that NumPy's broadcasting does uniform work once. A lane's id is its flat index.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tensorcraft.common.arrays import UNSIGNED, Array
from tensorcraft.common.division import round_up
from tensorcraft.common.hardware import WARP

WARPGROUP = 128
ALL_LANES = (1 << WARP) - 1  # as a mask
IDLE_LANE = -1  # in place of an address
Dim3 = tuple[int, int, int]


@dataclass(frozen=True)
class Geometry:
    grid: Dim3
    block: Dim3
    shared: int = 0
    cluster: Dim3 = (1, 1, 1)
    is_cooperative: bool = False  # all the blocks run at once, so they may wait for one another

    @property
    def blocks(self) -> int:
        return math.prod(self.grid)

    @property
    def threads(self) -> int:
        return math.prod(self.block)

    @property
    def width(self) -> int:
        """The number of lanes in a block: its threads, rounded up to whole warps."""
        return round_up(self.threads, WARP)

    def cluster_around(self, block: int) -> Array:
        """The blocks of a block's cluster, by rank."""
        ranks = coordinates(np.arange(math.prod(self.cluster)), self.cluster)
        places = zip(coordinates(np.asarray(block), self.grid), self.cluster, ranks, strict=True)
        x, y, z = (place - place % extent + rank for place, extent, rank in places)
        grid_x, grid_y, _ = self.grid
        return (z * grid_y + y) * grid_x + x

    def share_a_warp(self, lane: int, thread: int) -> bool:
        """Whether a lane of the batch is in the same warp as a thread of its block."""
        return (lane % self.width) // WARP == thread // WARP

    def name_thread(self, block: int, thread: int) -> str:
        return f"thread {_name(thread, self.block)} of block {_name(block, self.grid)}"


def coordinates(index: Array, extents: Dim3) -> tuple[Array, Array, Array]:
    x, y, _ = extents
    return index % x, (index // x) % y, index // (x * y)


def _name(index: int, extents: Dim3) -> str:
    """An index as coordinates, such as "5" or "(5, 2)". Trailing axes of extent 1 are left out."""
    _, extent_y, extent_z = extents
    if extent_z > 1:
        used = 3
    elif extent_y > 1:
        used = 2
    else:
        used = 1
    parts = [str(part) for part in coordinates(np.asarray(index), extents)[:used]]
    return parts[0] if used == 1 else f"({', '.join(parts)})"


class Lanes:
    """A fixed set of a batch's lanes."""

    def __init__(self, mask: Array) -> None:
        self.mask = mask
        self.count = int(np.count_nonzero(mask))
        self.full = self.count == mask.size

    def __or__(self, other: "Lanes") -> "Lanes":
        return Lanes(self.mask | other.mask)

    def where(self, condition: Array) -> "Lanes | None":
        """The lanes for which the condition holds, or None if there are none."""
        if condition.size == 1:
            return self if condition.item() else None
        chosen = Lanes(self.mask & condition)
        if chosen.count == self.count:
            return self
        return chosen if chosen.count else None

    @cached_property
    def ids(self) -> Array:
        return np.flatnonzero(self.mask)

    @cached_property
    def rows(self) -> Array:
        """For each lane, its block's position in the batch."""
        return self.ids // self.mask.shape[1]

    @cached_property
    def blocks(self) -> Array:
        """For each block of the batch, whether it has any of these lanes."""
        return np.asarray(self.mask.any(axis=1))

    @cached_property
    def first_block(self) -> "Lanes | None":
        """The lanes of the batch's first block, if every block has the same threads among these lanes."""
        return Lanes(self.mask[:1]) if self.full or (self.mask == self.mask[0]).all() else None

    @cached_property
    def warp_bits(self) -> Array:
        return warp_bits(self.mask)

    @cached_property
    def warps(self) -> int:
        return int(np.count_nonzero(self.warp_bits))

    def part(self, chosen: Array) -> "Lanes":
        """A subset of these lanes. `chosen` has one boolean for each of them, in the order of `pick`."""
        return Lanes(self.spread(chosen))

    def expand(self, values: Array) -> Array:
        """Broadcast a value to the full shape (blocks, threads)."""
        if values.shape == self.mask.shape:
            return values
        expanded = np.empty(self.mask.shape, values.dtype)
        expanded[...] = values
        return expanded

    def pick(self, values: Array) -> Array:
        """A value for each of these lanes, in a flat array."""
        flat = self.expand(values).reshape(-1)
        return flat if self.full else flat.take(self.ids)

    def spread(self, picked: Array, fill: int = 0) -> Array:
        """The inverse of `pick`. Further axes of `picked` are kept."""
        shape = self.mask.shape + picked.shape[1:]
        if self.full:
            return picked.reshape(shape)
        flat = np.full((self.mask.size, *picked.shape[1:]), fill, picked.dtype)
        put_rows(flat, self.ids, picked)
        return flat.reshape(shape)


class BulkLanes(Lanes):
    """The lanes that issued a bulk operation, such as a TMA copy. `ids` has an entry for each element."""

    def __init__(self, shape: tuple[int, ...], ids: Array) -> None:
        self.mask = np.zeros(shape, bool)
        self.mask.reshape(-1)[ids] = True
        self.ids = ids
        self.count = len(ids)
        self.full = False

    def part(self, chosen: Array) -> Lanes:
        return BulkLanes(self.mask.shape, self.ids[chosen])


def put_rows(table: Array, index: Array | slice, rows: Array) -> None:
    """`table[index] = rows`. NumPy does that several times as fast if it sees each row as one item."""
    if table.ndim == 2 and rows.ndim == 2 and rows.dtype == table.dtype and not isinstance(index, slice):
        row_size = table.itemsize * table.shape[1]
        row = UNSIGNED.get(row_size) or np.dtype((np.void, row_size))
        table, rows = table.view(row)[:, 0], np.ascontiguousarray(rows).view(row)[:, 0]
    table[index] = rows


def warp_bits(mask: Array) -> Array:
    """A 32-bit ballot for each warp, in the shape (blocks, warps)."""
    return np.packbits(mask, axis=1, bitorder="little").view(np.uint32)


def positions_by_key(keys: Array) -> list[Array]:
    """For each distinct key, in rising order, the positions at which it stands."""
    if not len(keys):
        return []
    if (keys == keys[0]).all():
        return [np.arange(len(keys))]
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)


def for_each_lane(per_warp: Array) -> Array:
    return np.repeat(per_warp, WARP, axis=1)
