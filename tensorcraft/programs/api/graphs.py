"""Create graphs, look into them, instantiate them, update them and launch them."""

from tensorcraft.programs.api.registry import provides
from tensorcraft.programs.device.context import Context
from tensorcraft.programs.device.errors import CudaError, Refused
from tensorcraft.programs.device.graphs import Executable, Graph, Node
from tensorcraft.programs.host.values import Pointer


def graph_of(cuda: Context, handle: int) -> Graph:
    return cuda.handles.get(handle, Graph, "cudaErrorInvalidValue")


def executable_of(cuda: Context, handle: int) -> Executable:
    return cuda.handles.get(handle, Executable, "cudaErrorInvalidValue")


def nodes_of(cuda: Context, handles: list[int]) -> list[Node]:
    return [cuda.handles.get(handle, Node, "cudaErrorInvalidValue") for handle in handles]


@provides("cudaDeviceGetGraphMemAttribute")
def get_memory_attribute(cuda: Context, device: int, attribute: str, value: Pointer) -> None:
    """The simulator reserves no more than is in use."""
    if attribute not in ("cudaGraphMemAttrUsedMemCurrent", "cudaGraphMemAttrReservedMemCurrent"):
        raise Refused(f"`{attribute}`")
    of_graphs = [allocation for allocation, history in cuda.memory.histories.items() if history.is_for_a_graph]
    value.cast("uint64_t").store(sum(allocation.size for allocation in of_graphs if not allocation.is_freed))


@provides("cudaGraphCreate")
def create(cuda: Context, handle: Pointer, flags: int) -> None:
    handle.store(cuda.handles.of(Graph()))


@provides("cudaGraphClone")
def clone(cuda: Context, handle: Pointer, original: int) -> None:
    handle.store(cuda.handles.of(graph_of(cuda, original).clone()))


@provides("cudaGraphDestroy")
def destroy(cuda: Context, handle: int) -> None:
    cuda.handles.pop(handle, Graph)


@provides("cudaGraphAddDependencies")
def add_dependencies(cuda: Context, graph: int, sources: Pointer, targets: Pointer, data: int, count: int) -> None:
    for source, target in zip(*(nodes_of(cuda, ends.load_many(count)) for ends in (sources, targets)), strict=True):
        target.dependencies.append(source)


def _list(cuda: Context, nodes: list[Node], handles: Pointer, count: Pointer) -> None:
    """With no array for the handles, only the count is wanted."""
    if handles:
        nodes = nodes[: count.load()]
        handles.store(*map(cuda.handles.of, nodes))
    count.store(len(nodes))


@provides("cudaGraphGetNodes")
def get_nodes(cuda: Context, graph: int, handles: Pointer, count: Pointer) -> None:
    _list(cuda, graph_of(cuda, graph).nodes, handles, count)


@provides("cudaGraphGetRootNodes")
def get_root_nodes(cuda: Context, graph: int, handles: Pointer, count: Pointer) -> None:
    _list(cuda, [node for node in graph_of(cuda, graph).nodes if not node.dependencies], handles, count)


@provides("cudaGraphGetEdges")
def get_edges(cuda: Context, graph: int, sources: Pointer, targets: Pointer, data: int, count: Pointer) -> None:
    edges = [(dependency, node) for node in graph_of(cuda, graph).nodes for dependency in node.dependencies]
    _list(cuda, [source for source, _ in edges], sources, count)
    _list(cuda, [target for _, target in edges], targets, count)


@provides("cudaGraphNodeGetType")
def get_type(cuda: Context, handle: int, type_: Pointer) -> None:
    (node,) = nodes_of(cuda, [handle])
    type_.store(node.work.type)


@provides("cudaGraphInstantiate", "cudaGraphInstantiateWithFlags")
def instantiate(cuda: Context, handle: Pointer, graph: int, flags: int) -> None:
    handle.store(cuda.handles.of(Executable.of(graph_of(cuda, graph))))


@provides("cudaGraphExecUpdate")
def update(cuda: Context, handle: int, graph: int, result: Pointer) -> None:
    executable, updated = executable_of(cuda, handle), Executable.of(graph_of(cuda, graph))
    old_types, new_types = ([work.type for work in each.work.values()] for each in (executable, updated))
    if executable.topology != updated.topology:
        outcome = "cudaGraphExecUpdateErrorTopologyChanged"
    elif old_types != new_types:
        outcome = "cudaGraphExecUpdateErrorNodeTypeChanged"
    else:
        outcome = "cudaGraphExecUpdateSuccess"
        executable.work = dict(zip(executable.work, updated.work.values(), strict=True))
    result.store({"result": outcome})
    if outcome != "cudaGraphExecUpdateSuccess":
        raise CudaError("cudaErrorGraphExecUpdateFailure")


@provides("cudaGraphLaunch")
def launch(cuda: Context, handle: int, stream: int) -> None:
    for work in executable_of(cuda, handle).all_work:
        cuda.submit(cuda.stream(stream), work)


@provides("cudaGraphUpload")
def upload(cuda: Context, handle: int, stream: int) -> None:
    executable_of(cuda, handle)


@provides("cudaGraphExecDestroy")
def destroy_executable(cuda: Context, handle: int) -> None:
    cuda.handles.pop(handle, Executable)
