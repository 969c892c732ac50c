"""Streams, events and host functions."""

from tensorcraft.findings import Finding
from tensorcraft.perf import h100
from tensorcraft.programs.api.devices import recorded_device
from tensorcraft.programs.api.registry import provides
from tensorcraft.programs.device.context import Context
from tensorcraft.programs.device.errors import CudaError
from tensorcraft.programs.device.streams import NON_BLOCKING, Event, Moment, Stream
from tensorcraft.programs.device.work import Effects, Work
from tensorcraft.programs.host.process import Command
from tensorcraft.programs.host.values import Pointer

_DISABLE_TIMING = 2  # cudaEventDisableTiming
_ALL_EVENT_FLAGS = 7
_EVENT_SECONDS = h100.FIRST_LAUNCH_SECONDS - h100.NEXT_LAUNCH_SECONDS  # what an event adds to the time of a launch


@provides("cudaStreamCreate", "cudaStreamCreateWithFlags", "cudaStreamCreateWithPriority")
def create_stream(cuda: Context, handle: Pointer, flags: int = 0, priority: int = 0) -> None:
    if flags not in (0, NON_BLOCKING):
        raise CudaError
    least, greatest = recorded_device()["priorities"]  # a greater priority is a lower number
    handle.store(cuda.handles.of(cuda.new_stream(flags, min(least, max(greatest, priority)))))


@provides("cudaStreamDestroy")
def destroy_stream(cuda: Context, handle: int) -> None:
    cuda.streams.created.remove(cuda.handles.pop(handle, Stream))


@provides("cudaDeviceGetStreamPriorityRange")
def get_priority_range(cuda: Context, least: Pointer, greatest: Pointer) -> None:
    for pointer, priority in zip((least, greatest), recorded_device()["priorities"], strict=True):
        pointer.store_if_given(priority)


@provides("cudaStreamGetPriority")
def get_priority(cuda: Context, stream: int, priority: Pointer) -> None:
    priority.store(cuda.stream(stream).priority)


@provides("cudaStreamGetFlags")
def get_flags(cuda: Context, stream: int, flags: Pointer) -> None:
    flags.store(cuda.stream(stream).flags)


@provides("cudaStreamGetDevice")
def get_device(cuda: Context, stream: int, device: Pointer) -> None:
    device.store(0)


@provides("cudaStreamSetAttribute")
def set_attribute(cuda: Context, stream: int, attribute: str, value: int) -> None:
    """A stream's attributes are hints, such as which data L2 should keep."""
    cuda.stream(stream)


@provides("cudaStreamSynchronize", "cudaStreamQuery")
def synchronize_stream(cuda: Context, stream: int) -> None:
    cuda.synchronize(cuda.stream(stream))


def host_work(cuda: Context, function: int, *arguments: int) -> Work:
    def run() -> Effects:
        cuda.host.command(Command.CALL, function, *arguments)
        return Effects()

    return Work("cudaGraphNodeTypeHost", "the host function", cuda.stack, run)


@provides("cudaLaunchHostFunc")
def launch_host_function(cuda: Context, stream: int, function: int, data: int) -> None:
    cuda.submit(cuda.stream(stream), host_work(cuda, function, data))


@provides("cudaStreamAddCallback")
def add_callback(cuda: Context, stream: int, function: int, data: int, flags: int) -> None:
    cuda.forbid_during_capture([cuda.stream(stream)])
    status = 0  # cudaSuccess
    cuda.submit(cuda.stream(stream), host_work(cuda, function, stream, status, data))


# Events


@provides("cudaEventCreate", "cudaEventCreateWithFlags")
def create_event(cuda: Context, handle: Pointer, flags: int = 0) -> None:
    if flags & ~_ALL_EVENT_FLAGS:
        raise CudaError
    handle.store(cuda.handles.of(Event(is_timed=not flags & _DISABLE_TIMING)))


@provides("cudaEventDestroy")
def destroy_event(cuda: Context, handle: int) -> None:
    cuda.handles.pop(handle, Event)


@provides("cudaEventRecord", "cudaEventRecordWithFlags")
def record_event(cuda: Context, handle: int, stream_handle: int, flags: int = 0) -> None:
    event, stream = cuda.handles.get(handle, Event), cuda.stream(stream_handle)
    event.capture, event.last_nodes = stream.capture, stream.last_nodes
    if stream.capture is None:
        start = cuda.streams.next_start(stream)
        event.moment = stream.end = Moment(start.done, start.seconds + _EVENT_SECONDS)
        cuda.times.are_needed |= event.is_timed


@provides("cudaStreamWaitEvent")
def wait_for_event(cuda: Context, stream_handle: int, handle: int, flags: int) -> None:
    event, stream = cuda.handles.get(handle, Event), cuda.stream(stream_handle)
    if event.capture:  # the stream joins the capture
        if stream.capture not in (None, event.capture):
            raise CudaError("cudaErrorStreamCaptureMerge")
        stream.capture = event.capture
        stream.last_nodes = tuple(dict.fromkeys(stream.last_nodes + event.last_nodes))
    elif event.moment:
        stream.end |= event.moment


@provides("cudaEventSynchronize", "cudaEventQuery")
def synchronize_event(cuda: Context, handle: int) -> None:
    event = cuda.handles.get(handle, Event)
    if event.capture:
        raise CudaError("cudaErrorCapturedEvent")
    if event.moment:
        cuda.streams.wait_until(event.moment)
    cuda.raise_kernels_error()


@provides("cudaEventElapsedTime")
def get_elapsed_time(cuda: Context, milliseconds: Pointer, start_handle: int, end_handle: int) -> None:
    start, end = cuda.handles.get(start_handle, Event), cuda.handles.get(end_handle, Event)
    if not (start.is_timed and end.is_timed and start.moment and end.moment):
        raise CudaError("cudaErrorInvalidResourceHandle")
    if cuda.streams.is_pending(end.moment):
        message = "The second event may not have happened yet. On a GPU, this call then returns `cudaErrorNotReady`."
        advice = "Wait for that event first, with `cudaEventSynchronize`."
        cuda.report.add(Finding("race", cuda.report.line_of(cuda.stack), message, advice))
    cuda.streams.wait_until(end.moment)
    milliseconds.store(1000 * (end.moment.seconds - start.moment.seconds))
    cuda.report.note("Times between CUDA events are estimates for an H100. The host's clocks time the simulation.")
    for name in sorted(cuda.times.without_estimate):
        cuda.report.note(f"The estimated times leave out `{name}`, for which there is no estimate.")
