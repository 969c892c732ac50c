"""Build graphs node by node, instantiate them, update them and launch them."""

from collections.abc import Callable

from tensorcraft.programs.api.allocations import allocation_work, freeing_work
from tensorcraft.programs.api.copies import boxes_of
from tensorcraft.programs.api.execution import geometry_of, kernel_work
from tensorcraft.programs.api.registry import provides
from tensorcraft.programs.api.streams import host_work
from tensorcraft.programs.device.context import Context
from tensorcraft.programs.device.copies import Box
from tensorcraft.programs.device.errors import CudaError, Refused
from tensorcraft.programs.device.graphs import Executable, Graph, Node
from tensorcraft.programs.device.memory import Kind
from tensorcraft.programs.device.work import Effects, Work
from tensorcraft.programs.host.values import Pointer

Describe = Callable[..., Work]  # from the context, and the arguments that describe one type of node


def _graph(cuda: Context, handle: int) -> Graph:
    return cuda.handles.get(handle, Graph, "cudaErrorInvalidValue")


def _executable(cuda: Context, handle: int) -> Executable:
    return cuda.handles.get(handle, Executable, "cudaErrorInvalidValue")


def _nodes(cuda: Context, handles: list[int]) -> list[Node]:
    return [cuda.handles.get(handle, Node, "cudaErrorInvalidValue") for handle in handles]


def node_type(add: str, change: str = "") -> Callable[[Describe], Describe]:
    """Provide the functions that add such a node, and that change it in a graph and in an executable graph."""

    def register(describe: Describe) -> Describe:
        @provides(f"cudaGraphAdd{add}")
        def add_node(cuda: Context, node: Pointer, handle: int, after: Pointer, count: int, *details: object) -> None:
            graph, dependencies = _graph(cuda, handle), _nodes(cuda, after.load_many(count))
            node.store(cuda.handles.of(graph.add(describe(cuda, *details), dependencies)))

        def change_node(cuda: Context, handle: int, *details: object) -> None:
            (node,) = _nodes(cuda, [handle])
            node.work = describe(cuda, *details)

        def change_executable_node(cuda: Context, executable: int, handle: int, *details: object) -> None:
            work, (node,) = _executable(cuda, executable).work, _nodes(cuda, [handle])
            if node not in work:
                raise CudaError
            work[node] = describe(cuda, *details)

        if change:
            provides(f"cudaGraph{change}")(change_node)
            provides(f"cudaGraphExec{change}")(change_executable_node)
        return describe

    return register


@node_type("KernelNode", "KernelNodeSetParams")
def kernel_node(cuda: Context, parameters: Pointer) -> Work:
    given = parameters.load()
    if given.extra:
        raise Refused("a kernel node whose arguments are in `extra`")
    geometry = geometry_of(given.gridDim, given.blockDim, given.sharedMemBytes)
    return kernel_work(cuda, given.func, geometry, given.kernelParams)


@node_type("MemcpyNode", "MemcpyNodeSetParams")
def copy_node(cuda: Context, parameters: Pointer) -> Work:
    given = parameters.load()
    return cuda.copier.copy(*boxes_of(cuda, given), given.kind, cuda.stack)


@node_type("MemcpyNode1D", "MemcpyNodeSetParams1D")
def flat_copy_node(cuda: Context, destination: int, source: int, size: int, direction: str) -> Work:
    return cuda.copier.copy(Box(destination, size), Box(source, size), direction, cuda.stack)


@node_type("MemsetNode", "MemsetNodeSetParams")
def fill_node(cuda: Context, parameters: Pointer) -> Work:
    given = parameters.load()
    if given.elementSize not in (1, 2, 4):
        raise CudaError
    box = Box(given.dst, given.width * given.elementSize, given.height, pitch=given.pitch)
    return cuda.copier.fill(box, given.value.to_bytes(4, "little")[: given.elementSize], cuda.stack)


@node_type("HostNode", "HostNodeSetParams")
def host_node(cuda: Context, parameters: Pointer) -> Work:
    given = parameters.load()
    return host_work(cuda, given.fn, given.userData)


@node_type("EmptyNode")
def empty_node(cuda: Context) -> Work:
    return Work("cudaGraphNodeTypeEmpty", "the empty node", cuda.stack, Effects)


@node_type("MemAllocNode")
def allocation_node(cuda: Context, parameters: Pointer) -> Work:
    """The address is known at once, and stays the same in every launch of the graph."""
    allocation = cuda.memory.create(Kind.DEVICE, parameters.load().bytesize, cuda.stack)
    cuda.memory.histories[allocation].is_for_a_graph = True
    parameters.field("dptr").store(allocation.base)
    return allocation_work(cuda, allocation)


node_type("MemFreeNode")(freeing_work)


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
    handle.store(cuda.handles.of(_graph(cuda, original).clone()))


@provides("cudaGraphDestroy")
def destroy(cuda: Context, handle: int) -> None:
    cuda.handles.pop(handle, Graph)


@provides("cudaGraphAddDependencies")
def add_dependencies(cuda: Context, graph: int, sources: Pointer, targets: Pointer, data: int, count: int) -> None:
    for source, target in zip(*(_nodes(cuda, ends.load_many(count)) for ends in (sources, targets)), strict=True):
        target.dependencies.append(source)


def _list(cuda: Context, nodes: list[Node], handles: Pointer, count: Pointer) -> None:
    """With no array for the handles, only the count is wanted."""
    if handles:
        nodes = nodes[: count.load()]
        handles.store(*map(cuda.handles.of, nodes))
    count.store(len(nodes))


@provides("cudaGraphGetNodes")
def get_nodes(cuda: Context, graph: int, handles: Pointer, count: Pointer) -> None:
    _list(cuda, _graph(cuda, graph).nodes, handles, count)


@provides("cudaGraphGetRootNodes")
def get_root_nodes(cuda: Context, graph: int, handles: Pointer, count: Pointer) -> None:
    _list(cuda, [node for node in _graph(cuda, graph).nodes if not node.dependencies], handles, count)


@provides("cudaGraphGetEdges")
def get_edges(cuda: Context, graph: int, sources: Pointer, targets: Pointer, data: int, count: Pointer) -> None:
    edges = [(dependency, node) for node in _graph(cuda, graph).nodes for dependency in node.dependencies]
    _list(cuda, [source for source, _ in edges], sources, count)
    _list(cuda, [target for _, target in edges], targets, count)


@provides("cudaGraphNodeGetType")
def get_type(cuda: Context, handle: int, type_: Pointer) -> None:
    (node,) = _nodes(cuda, [handle])
    type_.store(node.work.type)


@provides("cudaGraphInstantiate", "cudaGraphInstantiateWithFlags")
def instantiate(cuda: Context, handle: Pointer, graph: int, flags: int) -> None:
    handle.store(cuda.handles.of(Executable.of(_graph(cuda, graph))))


@provides("cudaGraphExecUpdate")
def update(cuda: Context, handle: int, graph: int, result: Pointer) -> None:
    executable, updated = _executable(cuda, handle), Executable.of(_graph(cuda, graph))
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
    for work in _executable(cuda, handle).work.values():
        cuda.submit(cuda.stream(stream), work)


@provides("cudaGraphUpload")
def upload(cuda: Context, handle: int, stream: int) -> None:
    _executable(cuda, handle)


@provides("cudaGraphExecDestroy")
def destroy_executable(cuda: Context, handle: int) -> None:
    cuda.handles.pop(handle, Executable)
