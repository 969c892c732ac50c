"""The types of a graph's nodes."""

from collections.abc import Callable

from tensorcraft.programs.api.allocations import allocation_work, freeing_work
from tensorcraft.programs.api.copies import boxes_of
from tensorcraft.programs.api.execution import geometry_of, kernel_work
from tensorcraft.programs.api.graphs import executable_of, graph_of, nodes_of
from tensorcraft.programs.api.registry import provides
from tensorcraft.programs.api.streams import host_work
from tensorcraft.programs.device.context import Context
from tensorcraft.programs.device.copies import Box
from tensorcraft.programs.device.errors import CudaError, Refused
from tensorcraft.programs.device.graphs import Executable, Graph
from tensorcraft.programs.device.memory import Kind
from tensorcraft.programs.device.work import Effects, Work
from tensorcraft.programs.host.values import Pointer

Describe = Callable[..., Work]  # from the context, and the arguments that describe one type of node
_ASSIGN_DEFAULT = 1  # cudaGraphCondAssignDefault
_CONDITION_BYTES = 4


def node_type(add: str, change: str = "") -> Callable[[Describe], Describe]:
    """Provide the functions that add such a node, and that change it in a graph and in an executable graph."""

    def register(describe: Describe) -> Describe:
        @provides(f"cudaGraphAdd{add}")
        def add_node(cuda: Context, node: Pointer, handle: int, after: Pointer, count: int, *details: object) -> None:
            graph, dependencies = graph_of(cuda, handle), nodes_of(cuda, after.load_many(count))
            node.store(cuda.handles.of(graph.add(describe(cuda, *details), dependencies)))

        def change_node(cuda: Context, handle: int, *details: object) -> None:
            (node,) = nodes_of(cuda, [handle])
            node.work = describe(cuda, *details)

        def change_executable_node(cuda: Context, executable: int, handle: int, *details: object) -> None:
            work, (node,) = executable_of(cuda, executable).work, nodes_of(cuda, [handle])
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


@provides("cudaGraphConditionalHandleCreate")
def create_condition(cuda: Context, handle: Pointer, graph: int, default: int, flags: int) -> None:
    """The handle is the address of the condition, so `cudaGraphSetConditional` in a kernel is a store."""
    condition = cuda.memory.allocate("a graph's condition", _CONDITION_BYTES, initialized=True)
    if flags & _ASSIGN_DEFAULT:
        pattern = default.to_bytes(_CONDITION_BYTES, "little")
        graph_of(cuda, graph).resets.append(cuda.copier.fill(Box(condition.base, condition.size), pattern, cuda.stack))
    handle.store(condition.base)


def conditional_node(cuda: Context, parameters: Pointer) -> Work:
    given = parameters.load()
    condition, bodies = cuda.memory.locate(given.handle), [Graph() for _ in range(given.size)]
    most_bodies = {"cudaGraphCondTypeIf": 2, "cudaGraphCondTypeWhile": 1}.get(given.type, given.size)
    if condition is None or not 1 <= given.size <= most_bodies:
        raise CudaError
    parameters.field("phGraph_out").store(cuda.keep_handles(bodies))

    def run() -> Effects:
        value = int.from_bytes(condition.data.tobytes(), "little")
        chosen = value if given.type == "cudaGraphCondTypeSwitch" else int(value == 0)  # the second body is the `else`
        if chosen >= len(bodies):
            return Effects()
        again = [work] if given.type == "cudaGraphCondTypeWhile" else []
        return Effects(children=(*Executable.of(bodies[chosen]).all_work, *again))

    work = Work("cudaGraphNodeTypeConditional", "the conditional node", cuda.stack, run)
    return work


@provides("cudaGraphAddNode")
def add_any_node(
    cuda: Context, node: Pointer, handle: int, after: Pointer, edge_data: int, count: int, parameters: Pointer
) -> None:
    graph, dependencies = graph_of(cuda, handle), nodes_of(cuda, after.load_many(count))
    match parameters.load().type:
        case "cudaGraphNodeTypeKernel":
            work = kernel_node(cuda, parameters.field("kernel"))
        case "cudaGraphNodeTypeMemcpy":
            work = copy_node(cuda, parameters.field("memcpy").field("copyParams"))
        case "cudaGraphNodeTypeMemset":
            work = fill_node(cuda, parameters.field("memset"))
        case "cudaGraphNodeTypeHost":
            work = host_node(cuda, parameters.field("host"))
        case "cudaGraphNodeTypeEmpty":
            work = empty_node(cuda)
        case "cudaGraphNodeTypeMemAlloc":
            work = allocation_node(cuda, parameters.field("alloc"))
        case "cudaGraphNodeTypeMemFree":
            work = freeing_work(cuda, parameters.load().free.dptr)
        case "cudaGraphNodeTypeConditional":
            work = conditional_node(cuda, parameters.field("conditional"))
        case other:
            raise Refused(f"a node of the type `{other}`")
    node.store(cuda.handles.of(graph.add(work, dependencies)))
