"""The simulated address space.

Every array lies alone in the middle of a wide window, so an out-of-bounds address still says which array it
came from. Shared, local and global addresses never overlap, and generic pointers need no conversion.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol, runtime_checkable

import numpy as np

from tensorcraft.common.arrays import UNSIGNED, Array, DType
from tensorcraft.common.division import round_up
from tensorcraft.sim.heap import Allocation, Heap
from tensorcraft.sim.lanes import Geometry, Lanes, put_rows
from tensorcraft.sim.loaded_module import LoadedModule
from tensorcraft.sim.ptx import Variable, source_name
from tensorcraft.sim.values import Unsupported

_SHARED_WINDOW = 1 << 24  # shared addresses must fit in 32 bits
SHARED_ADDRESS_LIMIT = 1 << 32
_MAX_SHARED_ARRAYS = 126  # each takes one window, and its addresses must stay positive as signed 32-bit integers
_WIDE_WINDOW = 1 << 40  # for the arrays of every other state space
_FIRST_WIDE_WINDOW = 1 << 48  # the heap and the host's own memory lie below it
POINTER_BYTES = 8
_WIDEST_ACCESS = 32  # bytes
_RESERVED_SHARED = 1024  # the system keeps the start of shared memory for itself
# The low 19 bits of a shared address are its offset in real shared memory. In an address that `mapa` has made for
# another block of the cluster, the next 4 bits hold that block's rank + 1.
RANK_SHIFT = 19
RANK_BITS = 0b1111 << RANK_SHIFT
# Cooperative groups keep scratch space for their large tiles in the reserved bytes, which count as initialized.
RESERVED_VARIABLE = Variable("reserved shared memory", "shared", _RESERVED_SHARED, 16)


@dataclass(frozen=True)
class Buffer:
    """A C-contiguous array that a kernel gets a pointer to. The kernel works on it in place."""

    name: str
    array: Array
    read_only: bool = False
    initialized: bool = True
    written: Array | None = None  # if it is not `initialized` as a whole: a mask of the elements that are


@dataclass(eq=False)
class Region:
    """One array in the address space: a buffer, a variable or a parameter."""

    name: str
    space: str  # global, const, param, shared or local
    base: int
    size: int
    data: Array  # bytes: one copy for the launch, for each block (shared) or for each lane (local)
    read_only: bool = False
    initialized: bool = True
    written: Array | None = None  # as in a Buffer
    shape: tuple[int, ...] = ()  # known only for a Buffer
    item_size: int = 0
    dtype: DType | None = None  # known only for a Buffer
    # If buffers overlap, the race detector sees each as a part of one region that covers them all.
    whole: "Region | None" = None
    storage_offset: int = 0  # in `whole`
    allocation: Allocation | None = None  # if it lies in the heap
    uses: set[str] = field(default_factory=set)  # "reads", "writes" or both; an atomic does both
    _views: dict[tuple[int, int], Array] = field(default_factory=dict)

    @property
    def storage(self) -> "Region":
        return self.whole or self

    @property
    def stride(self) -> int:
        """Bytes from one copy to the next."""
        return round_up(self.size, _WIDEST_ACCESS)

    def claims(self, addresses: Array) -> Array:
        """Which addresses lie in this region's window, in bounds or not."""
        if self.allocation:
            return (addresses >= self.allocation.window.start) & (addresses < self.allocation.window.stop)
        window = _SHARED_WINDOW if self.space == "shared" else _WIDE_WINDOW
        return addresses // window == self.base // window

    def may_be_padding(self, offsets: Array) -> Array:
        """Which bytes may lie between the members of a struct. Only a buffer's dtype can rule that out."""
        if self.dtype is None:
            return np.ones(offsets.shape, bool)
        is_padding = np.full(self.dtype.itemsize, bool(self.dtype.names))
        for member, start, *_ in (self.dtype.fields or {}).values():
            is_padding[start : start + member.itemsize] = False
        return is_padding[offsets % self.dtype.itemsize]

    def renew(self, copies: int) -> None:
        """Give the region new, uninitialized memory for a batch."""
        self.data = np.full(copies * self.stride, 0xFF, np.uint8)  # NaN in every float format
        self._views.clear()

    def rows(self, item_size: int, count: int) -> Array:
        """The memory as aligned vectors of `count` unsigned items."""
        if (item_size, count) not in self._views:
            whole = self.data.size - self.data.size % (item_size * count)
            self._views[item_size, count] = self.data[:whole].view(UNSIGNED[item_size]).reshape(-1, count)
        return self._views[item_size, count]

    def name_element(self, offset: int, access_size: int) -> str:
        index = offset // (self.item_size or access_size)
        if len(self.shape) > 1 and index >= 0 and all(self.shape):
            first, rest = divmod(index, int(np.prod(self.shape[1:])))
            position = ", ".join(map(str, (first, *np.unravel_index(rest, self.shape[1:]))))
            return f"{self.name}[{index}] (position {position})"
        return f"{self.name}[{index}]"

    def name_extent(self, access_size: int) -> str:
        count = self.size // (self.item_size or access_size)
        shape = f" ({' × '.join(map(str, self.shape))})" if len(self.shape) > 1 else ""
        return f"{count} {'element' if count == 1 else 'elements'}{shape}"


@dataclass
class Access:
    """One instruction's valid accesses to one region."""

    region: Region
    lanes: Lanes
    offsets: Array  # bytes from the region's start, for each lane
    item_size: int
    count: int
    line: int
    span: tuple[int, int]  # the lowest offset, and the end of the highest access
    rows: Array | None = None  # the block whose shared memory each lane addresses; None means the lane's own block

    def __post_init__(self) -> None:
        self.width = self.item_size * self.count
        position = self.offsets
        if self.region.space == "shared" and (len(self.lanes.mask) > 1 or self.rows is not None):
            position = position + self.blocks * self.region.stride
        elif self.region.space == "local":
            position = position + self.lanes.ids * self.region.stride
        # Each lane's row in `region.rows`. The width is a power of two, so the shift divides by it.
        self.index = position >> (self.width.bit_length() - 1)

    @property
    def blocks(self) -> Array:
        return self.lanes.rows if self.rows is None else self.rows

    def on_line(self, line: int) -> "Access":
        """The same addresses, for another instruction."""
        other = copy.copy(self)
        other.line = line
        return other

    @cached_property
    def run(self) -> slice | None:
        """`index` as a slice, if the lanes access one row after another. Only global memory is worth the test."""
        start, stop = int(self.index[0]), int(self.index[-1]) + 1
        if self.region.space != "global" or stop - start != self.lanes.count:
            return None
        return slice(start, stop) if (self.index[1:] > self.index[:-1]).all() else None

    def take(self, table: Array) -> Array:
        """A copy of each lane's row of a table that is laid out like `region.rows`."""
        return table.take(self.index, axis=0) if self.run is None else table[self.run].copy()

    def put(self, table: Array, rows: Array) -> None:
        """The inverse of `take`. `rows` may also be one number for all."""
        put_rows(table, self.run or self.index, rows if rows.ndim else np.full((1, table.shape[1]), rows))

    def cells(self, cell_size: int) -> Array:
        """The indices of the sanitizer's cells that the access touches, lane after lane."""
        per_lane = self.width // cell_size
        return self.index if per_lane == 1 else (self.index[:, None] * per_lane + np.arange(per_lane)).reshape(-1)

    def part(self, chosen: Array) -> "Access":
        offsets = self.offsets[chosen]
        rows = None if self.rows is None else self.rows[chosen]
        span = (int(offsets.min()), int(offsets.max()) + self.width)
        return Access(self.region, self.lanes.part(chosen), offsets, self.item_size, self.count, self.line, span, rows)

    def name_element(self, which: int) -> str:
        return self.region.name_element(int(self.offsets[which]), self.item_size)


class RepeatedAccess(Access):
    """The same access by every block of a batch, each to its own shared memory. The first stands for all."""

    def __init__(self, first: Access, lanes: Lanes, line: int) -> None:
        self.first, self.lanes = first, lanes
        self.region, self.line, self.span = first.region, line, first.span
        self.item_size, self.count, self.width = first.item_size, first.count, first.width

    @cached_property
    def offsets(self) -> Array:  # type: ignore[override]
        return np.tile(self.first.offsets, len(self.lanes.mask))

    @cached_property
    def index(self) -> Array:  # type: ignore[override]
        starts = np.arange(len(self.lanes.mask)) * (self.region.stride // self.width)
        return (starts[:, None] + self.first.index).reshape(-1)

    def take(self, table: Array) -> Array:
        by_block = table.reshape(len(self.lanes.mask), -1, table.shape[1])
        return by_block.take(self.first.index, axis=1).reshape(-1, table.shape[1])


class Watcher(Protocol):
    """Sees each access to writable global memory. `blocks` has the grid index of each block of the batch."""

    def before_read(self, access: Access, blocks: Array) -> None: ...

    def before_write(self, access: Access, blocks: Array, atomic: bool) -> None: ...


@runtime_checkable
class MergingWatcher(Watcher, Protocol):
    """A watcher that lets a launch be split among processes: see parallel.py."""

    def result(self) -> Any:
        """What it has seen, in a form that can be pickled. In a fork, that includes what it saw before the split."""

    def merge(self, result: Any) -> None: ...


class AddressSpace:
    def __init__(
        self,
        variables: list[Variable],
        geometry: Geometry,
        lasting: dict[str, Array],
        module: LoadedModule | None = None,
    ) -> None:
        """`lasting` keeps the `__device__` variables from one launch to the next, unless a loaded `module` has them."""
        self._lasting = lasting
        self.heap = module.heap if module else Heap()
        self.find_allocation: Callable[[int], Allocation | None] = self.heap.find
        self._by_window: dict[int, Region] = {}
        self.addresses = {name: allocation.base for name, allocation in module.variables.items()} if module else {}
        self.parameters: dict[str, Region] = {}
        variables = [variable for variable in variables if variable.name not in self.addresses]
        self._lay_out_shared([variable for variable in variables if variable.space == "shared"], geometry)
        for variable in variables:
            if variable.space not in ("shared", "param"):
                self.add_variable(variable, variable.constants)
        for variable in variables:
            if variable.pointers and (region := self.region_at(self.addresses[variable.name])):
                region.data[: len(variable.constants)] = np.frombuffer(variable.contents(self.addresses), np.uint8)

    @property
    def regions(self) -> list[Region]:
        return list(self._by_window.values())

    def region_at(self, address: int) -> Region | None:
        if SHARED_ADDRESS_LIMIT <= address < _FIRST_WIDE_WINDOW:
            allocation = self.find_allocation(address)
            if allocation is None:
                return None
            return self._by_window.get(allocation.base) or self._add_allocation(allocation)
        window = _SHARED_WINDOW if address < SHARED_ADDRESS_LIMIT else _WIDE_WINDOW
        return self._by_window.get(address - address % window)

    def claims(self, addresses: Array, space: str | None = None) -> Array:
        """Which addresses lie in the window of any array, or of one in this state space."""
        regions = [region for region in self.regions if space in (None, region.space) and not region.allocation]
        return np.any([self.heap.claims(addresses, space), *(region.claims(addresses) for region in regions)], axis=0)

    def allocations_at_hand(self) -> set[Allocation]:
        """Those that the launch has reached, its module's variables, and those that its parameters point to."""
        addresses = list(self.addresses.values())
        for parameter in self.parameters.values():
            addresses += parameter.rows(POINTER_BYTES, 1).reshape(-1).tolist()
        found = [*map(self.heap.find, addresses), *(region.allocation for region in self.regions)]
        return set(filter(None, found))

    def _add_allocation(self, allocation: Allocation) -> Region:
        """An allocation becomes a region when the kernel first reaches it. No access to a freed one is in bounds."""
        size = 0 if allocation.is_freed else allocation.size
        region = Region(allocation.name, allocation.space, allocation.base, size, allocation.data[:size])
        region.allocation = allocation
        region.read_only = allocation.space == "const"
        region.initialized = allocation.written is None
        region.written = allocation.written
        self._by_window[allocation.base] = region
        return region

    def shared_address(self, place: int) -> int:
        """The simulated address of an offset in real shared memory. A `wgmma` descriptor holds only that offset."""
        bases = [region.base for region in self.regions if region.space == "shared"] or [0]
        base = max(bases, key=lambda base: (base % (1 << RANK_SHIFT) <= place, base))
        return base - base % (1 << RANK_SHIFT) + place

    def add_buffer(self, buffer: Buffer) -> int:
        data = buffer.array.reshape(-1).view(np.uint8)
        for region in self.regions:
            if (region.data.ctypes.data, region.size) == (data.ctypes.data, data.size):  # passed twice
                region.read_only &= buffer.read_only
                region.storage.read_only &= buffer.read_only
                return region.base
        region = self._add(buffer.name, "global", data)
        region.read_only = buffer.read_only
        region.initialized = buffer.initialized
        region.written = buffer.written
        region.shape = buffer.array.shape
        region.item_size = buffer.array.itemsize
        region.dtype = buffer.array.dtype
        self._join_overlapping(region)
        return region.base

    def _join_overlapping(self, added: Region) -> None:
        buffers = [region for region in self.regions if region.dtype is not None]
        touched = {region.storage for region in buffers if np.may_share_memory(region.data, added.data)}
        if len(touched) <= 1:
            return
        parts = [region for region in buffers if region.storage in touched]
        start = min(part.data.ctypes.data for part in parts)
        size = max(part.data.ctypes.data + part.size for part in parts) - start
        read_only = all(part.read_only for part in parts)
        whole = Region(added.name, "global", 0, size, np.broadcast_to(np.uint8(0), size), read_only)
        for part in parts:
            part.whole, part.storage_offset = whole, part.data.ctypes.data - start

    def add_variable(self, variable: Variable, contents: bytes) -> None:
        data = np.zeros(variable.size or 0, np.uint8)
        data[: len(contents)] = np.frombuffer(contents, np.uint8)
        if variable.space == "global" and not variable.pointers:  # addresses differ from launch to launch
            data = self._lasting.setdefault(variable.name, data)
        region = self._add(source_name(variable), variable.space, data)
        region.read_only = variable.space in ("const", "param")
        region.initialized = variable.space != "local"
        self.addresses[variable.name] = region.base
        if variable.space == "param":
            self.parameters[variable.name] = region

    def _add(self, name: str, space: str, data: Array) -> Region:
        window = _FIRST_WIDE_WINDOW + len(self._by_window) * _WIDE_WINDOW
        self._by_window[window] = Region(name, space, window + _WIDE_WINDOW // 2, data.size, data)
        return self._by_window[window]

    def _lay_out_shared(self, variables: list[Variable], geometry: Geometry) -> None:
        """An address's low bits are the array's place in real shared memory, which decides its banks."""
        if len(variables) > _MAX_SHARED_ARRAYS:
            raise Unsupported(f"a kernel with more than {_MAX_SHARED_ARRAYS} shared arrays")
        groups = [[variable] for variable in variables if variable.size is not None]
        if dynamic := [variable for variable in variables if variable.size is None]:
            groups.append(dynamic)  # every `extern __shared__` array is the same memory
        end = _RESERVED_SHARED
        for number, aliases in enumerate(groups, start=1):
            alignment = max(variable.alignment for variable in aliases)
            start = round_up(end, alignment)
            size = geometry.shared if aliases[0].size is None else aliases[0].size
            end = start + size
            window = number * _SHARED_WINDOW
            base = window + _SHARED_WINDOW // 2 + start
            name = source_name(aliases[0])
            self._by_window[window] = Region(name, "shared", base, size, np.empty(0))
            self._by_window[window].initialized = aliases[0] == RESERVED_VARIABLE
            self.addresses.update({variable.name: base for variable in aliases})
