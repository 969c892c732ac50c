"""All that the runtime's functions work on."""

from array import array
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, TypeVar

from tensorcraft.findings import Finding
from tensorcraft.programs.device.copies import Copier
from tensorcraft.programs.device.errors import CudaError
from tensorcraft.programs.device.functions import Function, RegisteredModule
from tensorcraft.programs.device.launch_times import LaunchTimes
from tensorcraft.programs.device.launches import Launcher
from tensorcraft.programs.device.memory import Memory
from tensorcraft.programs.device.streams import NON_BLOCKING, Stream, Streams
from tensorcraft.programs.device.work import Work
from tensorcraft.programs.host.process import HostProcess
from tensorcraft.programs.modules import Module
from tensorcraft.programs.report import Report, Stack
from tensorcraft.sim.lanes import Geometry

T = TypeVar("T")
_LEGACY_STREAMS = (0, 1)  # the null stream and cudaStreamLegacy
_STREAM_PER_THREAD = 2
_FIRST_HANDLE = 0x1000


@dataclass
class HostThread:
    last_error: str = "cudaSuccess"
    # Launches that have failed since the program last asked for an error, by line.
    unchecked_launches: dict[int | None, Finding] = field(default_factory=dict)
    # The geometry, the stream and the call stack of each `<<<...>>>`, until its launch takes them.
    configurations: list[tuple[Geometry, int, Stack]] = field(default_factory=list)
    stream: Stream | None = None  # cudaStreamPerThread


class Handles:
    """The numbers by which the program knows its streams, events, graphs and arrays."""

    def __init__(self) -> None:
        self._objects: dict[int, object] = {}
        self._numbers: dict[object, int] = {}
        self._unused = count(_FIRST_HANDLE)

    def of(self, thing: object) -> int:
        if thing not in self._numbers:
            self._numbers[thing] = next(self._unused)
            self._objects[self._numbers[thing]] = thing
        return self._numbers[thing]

    def get(self, handle: int, kind: type[T], error: str = "cudaErrorInvalidResourceHandle") -> T:
        thing = self._objects.get(handle)
        if not isinstance(thing, kind):
            raise CudaError(error)
        return thing

    def pop(self, handle: int, kind: type[T]) -> T:
        thing = self.get(handle, kind)
        del self._objects[handle], self._numbers[thing]
        return thing


class Context:
    # Of the call in progress.
    stack: Stack
    thread: HostThread

    def __init__(self, host: HostProcess, modules: list[Module], report: Report, traces: bool) -> None:
        self.host, self.report = host, report
        self.memory = Memory(host, report)
        self.streams = Streams(self.memory, report)
        self.times = LaunchTimes(report, traces)
        self.copier = Copier(self.memory, report)
        self.launcher = Launcher(self.memory, self.streams, self.copier, self.times, report)
        self.handles = Handles()
        self.threads: defaultdict[int, HostThread] = defaultdict(HostThread)
        self.unregistered_modules = iter(modules)
        self.functions: dict[int, Function] = {}  # by the address of its stub in the host code
        self.symbols: dict[int, tuple[RegisteredModule, str]] = {}  # likewise
        self.settings: dict[object, Any] = {}  # what the program may set and read back, with no other effect

    def function(self, address: int) -> Function:
        if address not in self.functions:
            raise CudaError("cudaErrorInvalidResourceHandle" if address else "cudaErrorInvalidDeviceFunction")
        return self.functions[address]

    def stream(self, handle: int) -> Stream:
        if handle in _LEGACY_STREAMS:
            return self.streams.default
        if handle == _STREAM_PER_THREAD:
            self.thread.stream = self.thread.stream or self.new_stream()
            return self.thread.stream
        return self.handles.get(handle, Stream)

    def new_stream(self, flags: int = 0, priority: int = 0) -> Stream:
        self.streams.created.append(Stream(flags, priority))
        return self.streams.created[-1]

    def keep_handles(self, things: Sequence[object]) -> int:
        """The address of an array of their handles, in the program's memory."""
        return self.host.keep(array("Q", map(self.handles.of, things)).tobytes())

    def submit(self, stream: Stream, work: Work) -> None:
        """Run the work, or add it to the graph if the stream is being captured."""
        if stream.capture:
            if stream.capture.is_invalidated:
                raise CudaError("cudaErrorStreamCaptureInvalidated")
            stream.last_nodes = (stream.capture.graph.add(work, list(stream.last_nodes)),)
            return
        if stream is self.streams.default:
            blocking = [other for other in self.streams.created if not other.flags & NON_BLOCKING]
            self.forbid_during_capture(blocking, "cudaErrorStreamCaptureImplicit")
        self.streams.run(stream, work)

    def forbid_during_capture(self, streams: list[Stream], error: str = "cudaErrorStreamCaptureUnsupported") -> None:
        captures = [stream.capture for stream in streams if stream.capture]
        for capture in captures:
            capture.is_invalidated = True
        if captures:
            raise CudaError(error)

    def synchronize(self, stream: Stream | None = None) -> None:
        """The host waits for a stream, or for the whole device."""
        self.forbid_during_capture([stream] if stream else self.streams.created)
        if stream:
            self.streams.wait_until(self.streams.next_start(stream))
        else:
            self.streams.wait_for_all()
        self.raise_kernels_error()

    def raise_kernels_error(self) -> None:
        if self.streams.error:
            raise CudaError(self.streams.error)
