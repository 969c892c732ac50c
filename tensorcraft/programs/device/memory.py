"""A program's allocations, and what kind each one is.

Pinned and managed memory lies in the program's own process, where host code uses it freely. The simulator works on a
mirror of it: a launch reads it in when it first reaches it, and its changes are written back when it ends.
"""

import hashlib
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from tensorcraft.common.arrays import Array
from tensorcraft.findings import Finding
from tensorcraft.programs.device.errors import CudaError
from tensorcraft.programs.device.intervals import Intervals
from tensorcraft.programs.host.process import Command, HostProcess
from tensorcraft.programs.report import Report, Stack
from tensorcraft.runtime.devices import SIMULATOR
from tensorcraft.sim.heap import Addresses, Allocation, Heap

_HOST_VISIBLE_ADDRESSES = range(1 << 46, (1 << 46) + (1 << 44))  # Linux puts nothing of a program's own there
_WORD = 4  # bytes


class Kind(Enum):
    DEVICE = auto()
    MANAGED = auto()
    PINNED = auto()
    REGISTERED = auto()  # the program's own memory, pinned by `cudaHostRegister`
    ARRAY = auto()  # for a texture
    OTHER = auto()  # a variable, or memory from `malloc` in a kernel


@dataclass
class History:
    kind: Kind
    allocated: Stack = ()
    freed: Stack = ()
    flags: int = 0
    is_for_a_graph: bool = False


class Memory(Heap):
    def __init__(self, host: HostProcess, report: Report) -> None:
        super().__init__(host.has_address)
        self.host = host
        self.histories: dict[Allocation, History] = {}
        self.used = 0  # bytes of device memory
        self.changes = 0  # how often anything has been allocated or freed
        self.digests: dict[Allocation, bytes] = {}  # whatever changes an allocation must remove its entry
        self._report = report
        self._host_addresses = Addresses(_HOST_VISIBLE_ADDRESSES)
        self._mirrored: dict[Allocation, Array] = {}  # what each held when the present launch reached it

    def kind_of(self, allocation: Allocation) -> Kind:
        return self.histories[allocation].kind if allocation in self.histories else Kind.OTHER

    def is_on_host(self, allocation: Allocation) -> bool:
        return self.kind_of(allocation) in (Kind.MANAGED, Kind.PINNED, Kind.REGISTERED)

    def locate(self, address: int) -> Allocation | None:
        return super().find(address)

    def create(self, kind: Kind, size: int, stack: Stack, flags: int = 0) -> Allocation:
        name = self._report.name_allocation(stack)
        if self.used + size > SIMULATOR.memory:
            raise CudaError("cudaErrorMemoryAllocation")
        try:
            is_host_visible = kind in (Kind.MANAGED, Kind.PINNED)
            allocation = self._map(name, size) if is_host_visible else self.allocate(name, size)
        except MemoryError:
            self._report.note(f"This machine cannot spare {size:,} bytes, although an H100 could.")
            raise CudaError("cudaErrorMemoryAllocation") from None
        self.histories[allocation] = History(kind, stack, flags=flags)
        self.used += 0 if is_host_visible else size
        return allocation

    def _map(self, name: str, size: int) -> Allocation:
        base, window = self._host_addresses.take(size)
        if self.host.command(Command.MAP, base, size) != base:
            raise MemoryError
        return self.add(Allocation(name, base, np.zeros(size, np.uint8), window))

    def register(self, address: int, size: int, stack: Stack, flags: int) -> None:
        if self.locate(address) or self.locate(address + size - 1):
            raise CudaError("cudaErrorHostMemoryAlreadyRegistered")
        name = self._report.name_allocation(stack)
        allocation = self.add(Allocation(name, address, self.host.read(address, size), range(address, address + size)))
        self.histories[allocation] = History(Kind.REGISTERED, stack, flags=flags)

    def add(self, allocation: Allocation) -> Allocation:
        self.changes += 1
        return super().add(allocation)

    def free(self, allocation: Allocation) -> None:
        self.changes += 1
        self.digests.pop(allocation, None)
        super().free(allocation)

    def to_release(self, address: int, function: str, kinds: tuple[Kind, ...]) -> Allocation:
        """The allocation that a call of `function` frees. It must begin at this address, and be of these kinds."""
        allocation = self.locate(address)
        if allocation is None:
            message = f"`{function}` is given a pointer that CUDA did not allocate."
            advice = "Memory from `malloc` goes to `free`, and memory from `new` to `delete`."
            raise CudaError(finding=Finding("invalid_pointer", None, message, advice))
        if allocation.is_freed:
            message = f"`{function}` is given `{allocation.name}`, which is already freed. {self.story(allocation)}"
            raise CudaError(finding=Finding("use_after_free", None, message))
        if address != allocation.base or self.kind_of(allocation) not in kinds:
            what = "a pointer into the middle of" if address != allocation.base else "the wrong kind of memory,"
            message = f"`{function}` is given {what} `{allocation.name}`. {self.story(allocation)}"
            advice = "Give back the pointer as it was allocated: pinned memory to `cudaFreeHost`, others to `cudaFree`."
            raise CudaError(finding=Finding("invalid_pointer", None, message, advice))
        return allocation

    def release(self, allocation: Allocation, stack: Stack) -> None:
        history = self.histories[allocation]
        history.freed = stack
        if history.kind is Kind.REGISTERED:
            self.remove(allocation)
        elif self.is_on_host(allocation):
            self.host.command(Command.UNMAP, allocation.base, allocation.size)
        else:
            self.used -= allocation.size
        self.free(allocation)

    def renew(self, allocation: Allocation) -> None:
        """Make freed device memory usable again, as each launch of a graph does with the graph's own."""
        if allocation.is_freed:
            allocation.is_freed = False
            allocation.data, allocation.written = np.zeros(allocation.size, np.uint8), np.zeros(allocation.size, bool)
            self.used += allocation.size

    def digest(self, allocation: Allocation) -> bytes:
        """Of its bytes, and of which of them have a value. Freed memory has an empty one."""
        if allocation.is_freed:
            return b""
        if allocation not in self.digests:
            self.mirror(allocation)
            digest = hashlib.sha256(allocation.data.data)
            if allocation.written is not None:
                digest.update(allocation.written.data)
            self.digests[allocation] = digest.digest()
        return self.digests[allocation]

    def story(self, allocation: Allocation) -> str:
        """A sentence on where it came from."""
        history = self.histories.get(allocation)
        if history is None:
            return ""
        allocated = f"the {allocation.size:,} bytes that were allocated{self._report.on_line(history.allocated)}"
        freed = f", and freed{self._report.on_line(history.freed)}" if allocation.is_freed else ""
        return f"`{allocation.name}` points to {allocated}{freed}."

    # The mirror

    def find(self, address: int) -> Allocation | None:
        """This is how a launch reaches an allocation."""
        allocation = self.locate(address)
        if allocation:
            self.mirror(allocation)
        return allocation

    def mirror(self, allocation: Allocation) -> None:
        if self.is_on_host(allocation) and not allocation.is_freed and allocation not in self._mirrored:
            self._mirrored[allocation] = self.host.read_into(allocation.base, allocation.data).copy()
            allocation.written = None  # the host may have written any of it

    def write_back(self) -> Intervals:
        """End a launch: give the host what it changed, and return those words. Another thread may change the others."""
        changes = []
        for allocation, before in self._mirrored.items():
            self.digests.pop(allocation, None)  # from now on, the host may change it
            is_changed = before != allocation.data
            if is_changed.any():
                present = self.host.read_into(allocation.base, before)
                np.copyto(present, allocation.data, where=is_changed)
                self.host.write(allocation.base, present)
                words = np.append(is_changed, np.zeros(-is_changed.size % _WORD, bool)).view(np.uint32) != 0
                changes.append(Intervals.of_mask(words, allocation.base, _WORD))
        self._mirrored.clear()
        return Intervals.union(changes)
