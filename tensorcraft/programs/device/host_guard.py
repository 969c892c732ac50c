"""Find host code that uses pinned or managed memory while the GPU may still be working on it.

Such pages are protected until the host has waited for that work. So the host's access faults, and comes here.
"""

import mmap
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tensorcraft.common.division import round_up
from tensorcraft.findings import Finding
from tensorcraft.programs.device.intervals import Intervals
from tensorcraft.programs.device.memory import Kind, Memory
from tensorcraft.programs.device.work import Footprint, Work
from tensorcraft.programs.host.process import Command
from tensorcraft.programs.report import Report, Stack
from tensorcraft.sim.heap import Allocation

_NO_ACCESS, _ANY_ACCESS = 0, mmap.PROT_READ | mmap.PROT_WRITE
_ADVICE = (
    "A launch and an asynchronous copy return at once. Wait for them first, with `cudaDeviceSynchronize`, "
    "`cudaStreamSynchronize` or `cudaEventSynchronize`."
)


@dataclass(frozen=True)
class Guard:
    work: Work
    allocation: Allocation
    pages: range  # of addresses
    used: Intervals
    is_written: bool  # by the work. If it only reads, the host may read too.


class HostGuard:
    def __init__(self, memory: Memory, report: Report) -> None:
        self._memory, self._report = memory, report
        self._guards: dict[int, Guard] = {}  # by id

    def protect(self, work: Work, footprint: Footprint) -> list[Guard]:
        guards = [*self._guards_for(work, footprint.reads, False), *self._guards_for(work, footprint.writes, True)]
        for guard in guards:
            self._guards[id(guard)] = guard
            self._set_access(guard.pages, _NO_ACCESS if guard.is_written else mmap.PROT_READ)
        return guards

    def lift(self, guards: list[Guard]) -> None:
        """Another guard on the same pages loses its effect too. So a fault can be missed, but none is invented."""
        for pages in {guard.pages for guard in guards if not guard.allocation.is_freed}:
            self._set_access(pages, _ANY_ACCESS)
        for guard in guards:
            self._guards.pop(id(guard), None)

    def explains(self, address: int, stack: Stack) -> bool:
        """Whether a guard caused the fault at this address. If so, the page is opened, and the program can go on."""
        guards = [guard for guard in self._guards.values() if address in guard.pages and not guard.allocation.is_freed]
        must_be_a_write = not any(guard.is_written for guard in guards)
        for guard in guards:
            if (guard.is_written or must_be_a_write) and address in guard.used:
                self._report.add(self._race(guard, stack), [self._memory.story(guard.allocation)])
                self._set_access(guard.pages, _ANY_ACCESS)
                return True
        if guards:
            page = address - address % mmap.PAGESIZE
            self._set_access(range(page, page + mmap.PAGESIZE), _ANY_ACCESS)
        return bool(guards)

    def _race(self, guard: Guard, stack: Stack) -> Finding:
        host_does, work_does = ("uses", "writing") if guard.is_written else ("changes", "reading")
        work = guard.work.name + self._report.on_line(guard.work.stack)
        message = f"Host code {host_does} `{guard.allocation.name}` while {work} may still be {work_does} it."
        return Finding("race", self._report.line_of(stack), message, _ADVICE, self._report.line_of(guard.work.stack))

    def _guards_for(self, work: Work, used: Intervals, is_written: bool) -> Iterator[Guard]:
        """Registered memory gets none, because it shares its pages with the program's other data."""
        first = 0
        while first < used.starts.size:
            start = int(used.starts[first])
            allocation = self._memory.locate(start)
            assert allocation is not None
            first = int(np.searchsorted(used.starts, allocation.window.stop))
            pages = _pages(allocation, start, int(used.ends[first - 1]))
            if pages and self._memory.kind_of(allocation) is not Kind.REGISTERED:
                yield Guard(work, allocation, pages, used, is_written)

    def _set_access(self, pages: range, access: int) -> None:
        self._memory.host.command(Command.PROTECT, pages.start, len(pages), access)


def _pages(allocation: Allocation, start: int, end: int) -> range:
    """The pages to protect for these addresses.

    A page at the border to another part of the allocation is left out. The host may be reading a file into that part,
    and a system call fails on a protected page, without a fault.
    """
    page = mmap.PAGESIZE
    last_page_end = round_up(allocation.base + allocation.size, page)
    first = allocation.base if start < allocation.base + page else round_up(start, page)
    return range(first, last_page_end if end > last_page_end - page else end - end % page)
