"""Capture the work of streams as a graph."""

from tensorcraft.programs.api.graphs import graph_of, nodes_of
from tensorcraft.programs.api.registry import provides
from tensorcraft.programs.device.context import Context
from tensorcraft.programs.device.errors import CudaError
from tensorcraft.programs.device.graphs import Capture, Graph
from tensorcraft.programs.host.values import Pointer

_SET_DEPENDENCIES = 1  # cudaStreamSetCaptureDependencies; otherwise they are added


@provides("cudaStreamBeginCapture")
def begin_capture(cuda: Context, handle: int, mode: str, graph: Graph | None = None) -> None:
    stream = cuda.stream(handle)
    if stream is cuda.streams.default:
        raise CudaError("cudaErrorStreamCaptureUnsupported")
    if stream.capture:
        raise CudaError("cudaErrorIllegalState")
    graph = graph or Graph()
    stream.capture = Capture(graph, stream, len(graph.nodes), is_relaxed=mode == "cudaStreamCaptureModeRelaxed")


@provides("cudaStreamBeginCaptureToGraph")
def begin_capture_to_graph(
    cuda: Context, handle: int, graph: int, after: Pointer, edge_data: int, count: int, mode: str
) -> None:
    begin_capture(cuda, handle, mode, graph_of(cuda, graph))
    cuda.stream(handle).last_nodes = tuple(nodes_of(cuda, after.load_many(count)))


@provides("cudaStreamEndCapture")
def end_capture(cuda: Context, handle: int, graph: Pointer) -> None:
    stream = cuda.stream(handle)
    capture = stream.capture
    graph.store_if_given(0)
    if capture is None:
        raise CudaError("cudaErrorIllegalState")
    if capture.origin is not stream:
        raise CudaError("cudaErrorStreamCaptureUnmatched")
    followed = {dependency for node in capture.graph.nodes for dependency in node.dependencies}
    is_joined = set(capture.graph.nodes[capture.earlier_nodes :]) <= followed | set(stream.last_nodes)
    for member in cuda.streams.created:
        if member.capture is capture:
            member.capture, member.last_nodes = None, ()
    if capture.is_invalidated:
        raise CudaError("cudaErrorStreamCaptureInvalidated")
    if not is_joined:
        raise CudaError("cudaErrorStreamCaptureUnjoined")
    graph.store_if_given(cuda.handles.of(capture.graph))


@provides("cudaStreamIsCapturing")
def is_capturing(cuda: Context, stream: int, status: Pointer) -> None:
    capture = cuda.stream(stream).capture
    if capture is None:
        status.store("cudaStreamCaptureStatusNone")
    else:
        status.store(
            "cudaStreamCaptureStatusInvalidated" if capture.is_invalidated else "cudaStreamCaptureStatusActive"
        )


@provides("cudaStreamGetCaptureInfo")
def get_capture_info(
    cuda: Context,
    handle: int,
    status: Pointer,
    number: Pointer,
    graph: Pointer,
    dependencies: Pointer,
    edge_data: Pointer,
    count: Pointer,
) -> None:
    is_capturing(cuda, handle, status)
    stream = cuda.stream(handle)
    if stream.capture:
        number.store_if_given(cuda.handles.of(stream.capture))
        graph.store_if_given(cuda.handles.of(stream.capture.graph))
        dependencies.store_if_given(cuda.keep_handles(stream.last_nodes))
        edge_data.store_if_given(0)
        count.store_if_given(len(stream.last_nodes))


@provides("cudaStreamUpdateCaptureDependencies")
def update_dependencies(cuda: Context, handle: int, nodes: Pointer, edge_data: int, count: int, flags: int) -> None:
    stream = cuda.stream(handle)
    if stream.capture is None:
        raise CudaError("cudaErrorIllegalState")
    kept = () if flags == _SET_DEPENDENCIES else stream.last_nodes
    stream.last_nodes = (*kept, *nodes_of(cuda, nodes.load_many(count)))
