"""Launch kernels, and ask about their attributes and their occupancy."""

from bisect import bisect_left
from dataclasses import replace

from tensorcraft.programs.api.registry import provides
from tensorcraft.programs.device.context import Context
from tensorcraft.programs.device.errors import CudaError, Refused
from tensorcraft.programs.device.work import Work
from tensorcraft.programs.host.values import Pointer, Struct
from tensorcraft.runtime.devices import SIMULATOR
from tensorcraft.sim.lanes import Dim3, Geometry


def _extents(dim3: Struct) -> Dim3:
    return dim3.x, dim3.y, dim3.z


def geometry_of(grid: Struct, block: Struct, shared: int) -> Geometry:
    return Geometry(_extents(grid), _extents(block), shared)


def kernel_work(cuda: Context, address: int, geometry: Geometry, arguments: Pointer) -> Work:
    """`arguments` points to a pointer to each of them."""
    function = cuda.function(address)
    function.check(geometry)
    parameters = function.kernel.parameters
    places = zip(arguments.load_many(len(parameters)), parameters, strict=True)
    values = [cuda.host.read(place, parameter.size).tobytes() for place, parameter in places]
    return cuda.launcher.launch(function, geometry, values, cuda.stack)


def _launch(cuda: Context, address: int, geometry: Geometry, arguments: Pointer, stream: int) -> None:
    cuda.submit(cuda.stream(stream), kernel_work(cuda, address, geometry, arguments))


# nvcc turns `kernel<<<...>>>(...)` into these four calls.


@provides("__cudaPushCallConfiguration")
def push_configuration(cuda: Context, grid: Struct, block: Struct, shared: int, stream: int) -> int:
    cuda.thread.configurations.append((geometry_of(grid, block, shared), stream, cuda.stack))
    return 0


@provides("__cudaGetKernel")
def get_kernel(cuda: Context, handle: Pointer, address: int) -> None:
    handle.store(address)


@provides("__cudaPopCallConfiguration")
def pop_configuration(cuda: Context, *results: Pointer) -> None:
    """The configuration stays here for the launch, which comes next."""


@provides("__cudaLaunchKernel")
def launch_with_chevrons(
    cuda: Context, address: int, grid: Struct, block: Struct, arguments: Pointer, *rest: int
) -> None:
    """Such a launch returns nothing. So if it fails, that is a finding unless the program asks for the error."""
    geometry, stream, cuda.stack = cuda.thread.configurations.pop()
    try:
        _launch(cuda, address, geometry, arguments, stream)
    except CudaError as error:
        if error.finding:
            message = f"This launch fails with `{error.name}`, and the program does not check. {error.finding.message}"
            advice = f"{error.finding.advice} Call `cudaGetLastError` after each launch.".lstrip()
            finding = replace(error.finding, message=message, advice=advice, line=cuda.report.line_of(cuda.stack))
            cuda.thread.unchecked_launches[finding.line] = finding
        raise


@provides("cudaLaunchKernel")
def launch(
    cuda: Context, address: int, grid: Struct, block: Struct, arguments: Pointer, shared: int, stream: int
) -> None:
    _launch(cuda, address, geometry_of(grid, block, shared), arguments, stream)


@provides("cudaLaunchCooperativeKernel")
def launch_cooperative(
    cuda: Context, address: int, grid: Struct, block: Struct, arguments: Pointer, shared: int, stream: int
) -> None:
    _launch(cuda, address, replace(geometry_of(grid, block, shared), is_cooperative=True), arguments, stream)


@provides("cudaLaunchKernelExC")
def launch_with_attributes(cuda: Context, configuration: Pointer, address: int, arguments: Pointer) -> None:
    """The other attributes only allow a GPU to be faster."""
    given = configuration.load()
    geometry = geometry_of(given.gridDim, given.blockDim, given.dynamicSmemBytes)
    for attribute in given.attrs.load_many(given.numAttrs):
        if attribute.id == "cudaLaunchAttributeClusterDimension":
            geometry = replace(geometry, cluster=_extents(attribute.val.clusterDim))
        elif attribute.id == "cudaLaunchAttributeCooperative":
            geometry = replace(geometry, is_cooperative=bool(attribute.val.cooperative))
    _launch(cuda, address, geometry, arguments, given.stream)


@provides("cudaFuncGetAttributes")
def get_attributes(cuda: Context, attributes: Pointer, address: int) -> None:
    function = cuda.function(address)
    kernel, variables = function.kernel, function.module.loaded.variables.values()
    width, height, depth = function.required_cluster or (0, 0, 0)
    attributes.store(
        {
            "sharedSizeBytes": kernel.static_shared,
            "constSizeBytes": sum(variable.size for variable in variables if variable.space == "const"),
            "localSizeBytes": kernel.local + kernel.spilled,
            "maxThreadsPerBlock": function.max_threads,
            "numRegs": kernel.registers,
            "ptxVersion": SIMULATOR.capability,
            "binaryVersion": SIMULATOR.capability,
            "maxDynamicSharedSizeBytes": function.max_dynamic_shared,
            "preferredShmemCarveout": function.carveout,
            "clusterDimMustBeSet": bool(function.required_cluster),
            "requiredClusterWidth": width,
            "requiredClusterHeight": height,
            "requiredClusterDepth": depth,
            "nonPortableClusterSizeAllowed": function.allows_large_clusters,
        }
    )


@provides("cudaFuncSetAttribute")
def set_attribute(cuda: Context, address: int, attribute: str, value: int) -> None:
    function = cuda.function(address)
    match attribute:
        case "cudaFuncAttributeMaxDynamicSharedMemorySize":
            if not 0 <= value <= SIMULATOR.shared_per_block - function.kernel.static_shared:
                raise CudaError
            function.dynamic_shared_allowed = value
        case "cudaFuncAttributePreferredSharedMemoryCarveout":
            if not -1 <= value <= 100:  # percent, or -1 for the default
                raise CudaError
            function.carveout = value
        case "cudaFuncAttributeNonPortableClusterSizeAllowed":
            function.allows_large_clusters = bool(value)
        case "cudaFuncAttributeClusterSchedulingPolicyPreference":
            pass
        case str():
            raise Refused(f"`{attribute}`")
        case _:
            raise CudaError


@provides("cudaFuncSetCacheConfig", "cudaFuncSetSharedMemConfig")
def take_a_hint(cuda: Context, address: int, configuration: str) -> None:
    cuda.function(address)


@provides(
    "cudaOccupancyMaxActiveBlocksPerMultiprocessor",
    "cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags",
)
def get_occupancy(cuda: Context, blocks: Pointer, address: int, threads: int, shared: int, flags: int = 0) -> None:
    function = cuda.function(address)
    if threads <= 0:
        raise CudaError
    blocks.store(function.blocks_per_multiprocessor(threads, shared))


@provides("cudaOccupancyAvailableDynamicSMemPerBlock")
def get_available_shared(cuda: Context, shared: Pointer, address: int, blocks: int, threads: int) -> None:
    function = cuda.function(address)
    if threads <= 0 or not 0 < blocks <= function.blocks_per_multiprocessor(threads, 0):
        raise CudaError
    sizes = range(function.max_dynamic_shared + 1)
    too_much = bisect_left(sizes, True, key=lambda size: function.blocks_per_multiprocessor(threads, size) < blocks)
    shared.store(too_much - 1)
