"""Memory that lasts from launch to launch: what a program allocates, and its `__device__` variables.

A kernel reaches it through any pointer that it finds, in a parameter, in a struct or in memory. Every allocation has a
wide margin on both sides, so an out-of-bounds address still says which one it came from. No address is used twice, so
a pointer to freed memory stays recognizable.
"""

from bisect import bisect, insort
from collections.abc import Callable, Hashable
from dataclasses import astuple, dataclass
from operator import attrgetter

import numpy as np

from tensorcraft.common.arrays import Array
from tensorcraft.common.division import round_up
from tensorcraft.sim.malloc_pool import MallocPool
from tensorcraft.sim.textures import Texture

ALIGNMENT = 1 << 16  # of every allocation: more than CUDA's 256 bytes, and a whole page on any host
_WIDE_MARGIN = 1 << 26
# Linux puts nothing of a program's own at these addresses.
_DEVICE_ADDRESSES = range(1 << 44, 1 << 46)


@dataclass(eq=False)
class Allocation:
    name: str
    base: int
    data: Array  # bytes
    window: range  # its addresses, with the margins
    space: str = "global"  # or const
    written: Array | None = None  # a mask of the bytes that have been given a value; None if all have
    is_freed: bool = False

    @property
    def size(self) -> int:
        return self.data.size


@dataclass
class Limits:
    """CUDA's defaults. A program changes the first two with `cudaDeviceSetLimit`."""

    stack: int = 1024  # bytes for each thread
    malloc: int = 8 << 20  # bytes that kernels may hold from `malloc`
    prints: int | None = 1000  # the `printf` calls of one launch that are shown; a whole program has no limit


class Addresses:
    """Hands out parts of a range of addresses. Once half of it is gone, the margins become narrow."""

    def __init__(self, available: range) -> None:
        self._available = available
        self._next = available.start

    def take(self, size: int) -> tuple[int, range]:
        """The base and the window of a new allocation."""
        has_room = 2 * (self._next - self._available.start) < len(self._available)
        margin = round_up(max(size, _WIDE_MARGIN), ALIGNMENT) if has_room else ALIGNMENT
        window = range(self._next, self._next + round_up(size, ALIGNMENT) + 2 * margin)
        if window.stop > self._available.stop:
            raise MemoryError
        self._next = window.stop
        return window.start + margin, window


class Heap:
    def __init__(self, is_host_address: Callable[[int], bool] = lambda address: False) -> None:
        self.is_host_address = is_host_address
        self.textures: dict[int, Texture] = {}  # by handle
        self.limits = Limits()
        self.malloc_pool = MallocPool(lambda size: self.allocate("malloc_heap", size).base)
        self._addresses = Addresses(_DEVICE_ADDRESSES)
        self._allocations: list[Allocation] = []  # by address

    @property
    def version(self) -> Hashable:
        """It changes with all that a launch may depend on here, other than the contents of the allocations."""
        return self.malloc_pool.changes, tuple(self.textures), astuple(self.limits)

    def allocate(self, name: str, size: int, space: str = "global", initialized: bool = False) -> Allocation:
        """The memory holds zeros even if it is not `initialized`, as a GPU's usually does."""
        base, window = self._addresses.take(size)
        written = None if initialized else np.zeros(size, bool)
        return self.add(Allocation(name, base, np.zeros(size, np.uint8), window, space, written))

    def add(self, allocation: Allocation) -> Allocation:
        insort(self._allocations, allocation, key=attrgetter("window.start"))
        return allocation

    def remove(self, allocation: Allocation) -> None:
        """For host memory that the GPU may no longer use."""
        self._allocations.remove(allocation)

    def free(self, allocation: Allocation) -> None:
        allocation.is_freed = True
        allocation.data = np.broadcast_to(np.uint8(0), allocation.size)
        allocation.written = None

    def find(self, address: int) -> Allocation | None:
        """The allocation whose window has this address, in bounds or not."""
        position = bisect(self._allocations, address, key=attrgetter("window.start"))
        if position and address < self._allocations[position - 1].window.stop:
            return self._allocations[position - 1]
        return None

    def claims(self, addresses: Array, space: str | None = None) -> Array:
        """Which addresses lie in the window of some allocation."""
        windows = [each.window for each in self._allocations if space in (None, each.space)]
        edges = np.array([edge for window in windows for edge in (window.start, window.stop)], np.int64)
        return np.searchsorted(edges, addresses, side="right") % 2 == 1
