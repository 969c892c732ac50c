"""Copy and fill memory, and find the faults in doing so."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tensorcraft.common.arrays import Array
from tensorcraft.findings import Finding
from tensorcraft.perf import h100
from tensorcraft.programs.device.errors import CudaError
from tensorcraft.programs.device.intervals import Intervals
from tensorcraft.programs.device.memory import Memory
from tensorcraft.programs.device.work import Effects, Footprint, Work
from tensorcraft.programs.host.process import BadAddress
from tensorcraft.programs.report import Report, Stack
from tensorcraft.sim.heap import Allocation

_DEVICE_SIDES = {
    "cudaMemcpyHostToHost": (),
    "cudaMemcpyHostToDevice": ("destination",),
    "cudaMemcpyDeviceToHost": ("source",),
    "cudaMemcpyDeviceToDevice": ("destination", "source"),
    "cudaMemcpyDefault": (),
}
_SIZE_ADVICE = "Sizes are in bytes: compare this one with the allocation's, and see that both have their `sizeof`."


@dataclass(frozen=True)
class Box:
    """The bytes at one end of a copy: `depth` slices of `height` rows of `width` bytes."""

    address: int
    width: int
    height: int = 1
    depth: int = 1
    pitch: int = 0  # bytes from one row to the next
    slice_pitch: int = 0

    @property
    def size(self) -> int:
        return self.width * self.height * self.depth

    @property
    def extent(self) -> int:
        """From its first byte to the end of its last."""
        return (self.depth - 1) * self.slice_pitch + (self.height - 1) * self.pitch + self.width

    @property
    def intervals(self) -> Intervals:
        rows = np.add.outer(np.arange(self.depth) * self.slice_pitch, np.arange(self.height) * self.pitch)
        return Intervals(self.address + rows.reshape(-1), self.address + rows.reshape(-1) + self.width)

    def within(self, data: Array, base: int) -> Array:
        """Its part of some memory that begins at the address `base`."""
        shape, strides = (self.depth, self.height, self.width), (self.slice_pitch, self.pitch, 1)
        return as_strided(data[self.address - base :], shape, strides)


class Copier:
    def __init__(self, memory: Memory, report: Report) -> None:
        self._memory, self._report = memory, report

    def copy(self, destination: Box, source: Box, direction: str, stack: Stack) -> Work:
        if direction not in _DEVICE_SIDES:
            raise CudaError("cudaErrorInvalidMemcpyDirection")
        if any(box.height > 1 and box.width > box.pitch for box in (destination, source)):
            raise CudaError("cudaErrorInvalidPitchValue")
        for side, box in (("destination", destination), ("source", source)):
            if box.size and self._checked(box, f"The copy's {side}") is None and side in _DEVICE_SIDES[direction]:
                message = f"With `{direction}`, the copy's {side} must be device memory, but it is the host's."
                advice = "The destination comes first, then the source. The last argument says where each one lies."
                raise CudaError(finding=Finding("invalid_pointer", None, message, advice))
        return Work("cudaGraphNodeTypeMemcpy", "the copy", stack, lambda: self._copy(destination, source, stack))

    def fill(self, box: Box, pattern: bytes, stack: Stack) -> Work:
        if box.size and self._checked(box, "The memory to set") is None:
            message = "`cudaMemset` is given the host's memory."
            raise CudaError(finding=Finding("invalid_pointer", None, message, "For host memory, use `memset`."))
        return Work("cudaGraphNodeTypeMemset", "the memset", stack, lambda: self._fill(box, pattern))

    def is_pageable(self, box: Box) -> bool:
        return self._memory.locate(box.address) is None

    def is_on_device(self, box: Box) -> bool:
        return self._on_device(box) is not None

    def _on_device(self, box: Box) -> Allocation | None:
        allocation = self._memory.locate(box.address)
        return None if allocation is None or self._memory.is_on_host(allocation) else allocation

    def _checked(self, box: Box, subject: str) -> Allocation | None:
        """The allocation that has all of the box, or None for the host's own memory."""
        if (box.pitch or box.height > 1) and box.width > box.pitch:
            raise CudaError
        allocation = self._memory.locate(box.address)
        if allocation is None:
            if not self._memory.host.has_address(box.address):
                message = f"{subject} is at address {box.address:#x}, where there is no memory."
                advice = "The pointer is null or was never set. Check what `cudaMalloc` returned."
                raise CudaError(finding=Finding("invalid_pointer", None, message, advice))
            return None
        start = box.address - allocation.base
        if allocation.is_freed:
            message = f"{subject} has been freed. {self._memory.story(allocation)}"
            raise CudaError(finding=Finding("use_after_free", None, message, "Free memory only after its last use."))
        if start < 0 or start + box.extent > allocation.size:
            message = (
                f"{subject} is bytes {start:,} to {start + box.extent - 1:,} of `{allocation.name}`, which has only "
                f"{allocation.size:,}. {self._memory.story(allocation)}"
            )
            raise CudaError(finding=Finding("out_of_bounds", None, message.rstrip(), _SIZE_ADVICE))
        return allocation

    def _copy(self, destination: Box, source: Box, stack: Stack) -> Effects:
        if not source.size:
            return Effects()
        self._checked(destination, "The copy's destination")  # again, because a graph runs it later
        self._checked(source, "The copy's source")
        origin, target = self._on_device(source), self._on_device(destination)
        written = None if origin is None or origin.written is None else source.within(origin.written, origin.base)
        if origin and target is None and written is not None and not written.any():
            message = f"This copies from `{origin.name}`, but nothing has written any of these {source.size:,} bytes."
            advice = "Check that the kernel was launched without an error, and that it writes to this array."
            finding = Finding("uninitialized", self._report.line_of(stack), message, advice)
            self._report.add(finding, [self._memory.story(origin)])
        try:
            if origin:
                data = source.within(origin.data, origin.base)
            else:
                data = source.within(self._memory.host.read(source.address, source.extent), source.address)
            self._write(destination, data, written)
        except BadAddress:
            message = f"The host's array is smaller than the copy's {source.size:,} bytes, or cannot be written."
            raise CudaError(finding=Finding("out_of_bounds", None, message, _SIZE_ADVICE)) from None

        if origin and target:
            seconds, engine = _seconds_in_dram(2 * source.size), "SMs"
        else:
            is_pageable = self.is_pageable(source) or self.is_pageable(destination)
            bandwidth = h100.PAGEABLE_BYTES_PER_SECOND if is_pageable else h100.PINNED_BYTES_PER_SECOND
            seconds, engine = h100.COPY_SECONDS + source.size / bandwidth, "to the device" if target else "to the host"
        footprint, on_host = (
            Footprint(self._intervals(source, only_on_host), self._intervals(destination, only_on_host))
            for only_on_host in (False, True)
        )
        return Effects(seconds, engine, footprint, on_host)

    def _fill(self, box: Box, pattern: bytes) -> Effects:
        if not box.size:
            return Effects()
        self._checked(box, "The memory to set")
        self._write(box, np.frombuffer(pattern * (box.width // len(pattern)), np.uint8), written=None)
        on_host = Footprint(writes=self._intervals(box, only_on_host=True))
        return Effects(_seconds_in_dram(box.size), "SMs", Footprint(writes=box.intervals), on_host)

    def _intervals(self, box: Box, only_on_host: bool) -> Intervals:
        """A copy is done with pageable memory by the time that its call returns."""
        is_left_out = self.is_pageable(box) or (only_on_host and self.is_on_device(box))
        return Intervals() if is_left_out else box.intervals

    def _write(self, box: Box, data: Array, written: Array | None) -> None:
        """`written` says which bytes of the data have a value. None means all."""
        host = self._memory.host
        allocation = self._on_device(box)
        if allocation is None:
            has_gaps = box.extent != box.size
            present = host.read(box.address, box.extent) if has_gaps else np.empty(box.size, np.uint8)
            box.within(present, box.address)[...] = data
            host.write(box.address, present)
            return
        self._memory.digests.pop(allocation, None)
        box.within(allocation.data, allocation.base)[...] = data
        if written is None and box.size == allocation.size:
            allocation.written = None
        elif written is not None or allocation.written is not None:
            if allocation.written is None:
                allocation.written = np.ones(allocation.size, bool)
            box.within(allocation.written, allocation.base)[...] = True if written is None else written


def _seconds_in_dram(size: int) -> float:
    return h100.NEXT_LAUNCH_SECONDS + size / (h100.DRAM_BANDWIDTH * h100.CLOCK_HZ)
