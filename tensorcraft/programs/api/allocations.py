"""Allocate and free device, pinned, managed and stream-ordered memory, and say what a pointer points to."""

from tensorcraft.common.division import round_up
from tensorcraft.programs.api.devices import check_device, recorded_device
from tensorcraft.programs.api.registry import provides
from tensorcraft.programs.device.context import Context
from tensorcraft.programs.device.errors import CudaError
from tensorcraft.programs.device.memory import Kind
from tensorcraft.programs.device.work import Effects, Work
from tensorcraft.programs.host.values import Pointer, Struct
from tensorcraft.sim.heap import Allocation

_PITCH_ALIGNMENT = 512  # bytes
_ATTACH_GLOBAL, _ATTACH_HOST = 1, 2  # cudaMemAttachGlobal and cudaMemAttachHost
_ALL_PINNED_FLAGS = 7  # portable, mapped and write-combined
_NO_DEVICE = -2  # cudaInvalidDeviceId
_DEFAULT_POOL = "the default pool"
_MEMORY_TYPES = {
    Kind.MANAGED: "cudaMemoryTypeManaged",
    Kind.PINNED: "cudaMemoryTypeHost",
    Kind.REGISTERED: "cudaMemoryTypeHost",
}


def _forbid_during_strict_capture(cuda: Context) -> None:
    cuda.forbid_during_capture([each for each in cuda.streams.created if each.capture and not each.capture.is_relaxed])


def _allocate(cuda: Context, kind: Kind, size: int, flags: int = 0) -> int:
    _forbid_during_strict_capture(cuda)
    return cuda.memory.create(kind, size, cuda.stack, flags).base if size else 0


@provides("cudaMalloc")
def malloc(cuda: Context, pointer: Pointer, size: int) -> None:
    pointer.store(0)
    pointer.store(_allocate(cuda, Kind.DEVICE, size))


@provides("cudaMallocHost", "cudaHostAlloc")
def malloc_host(cuda: Context, pointer: Pointer, size: int, flags: int = 0) -> None:
    if flags & ~_ALL_PINNED_FLAGS:
        raise CudaError
    pointer.store(_allocate(cuda, Kind.PINNED, size, flags))


@provides("cudaMallocManaged")
def malloc_managed(cuda: Context, pointer: Pointer, size: int, flags: int) -> None:
    if flags not in (_ATTACH_GLOBAL, _ATTACH_HOST):
        raise CudaError
    pointer.store(_allocate(cuda, Kind.MANAGED, size))


@provides("cudaMallocPitch")
def malloc_pitch(cuda: Context, pointer: Pointer, pitch: Pointer, width: int, height: int) -> None:
    pitch.store(round_up(width, _PITCH_ALIGNMENT))
    malloc(cuda, pointer, round_up(width, _PITCH_ALIGNMENT) * height)


@provides("cudaMalloc3D")
def malloc_3d(cuda: Context, pitched: Pointer, extent: Struct) -> None:
    pitched.store({"xsize": extent.width, "ysize": extent.height})
    malloc_pitch(cuda, pitched.field("ptr"), pitched.field("pitch"), extent.width, extent.height * extent.depth)


def _free(cuda: Context, address: int, function: str, *kinds: Kind) -> None:
    if address:
        allocation = cuda.memory.to_release(address, function, kinds)
        _forbid_during_strict_capture(cuda)
        cuda.streams.wait_for_all()
        cuda.raise_kernels_error()
        cuda.memory.release(allocation, cuda.stack)


@provides("cudaFree")
def free(cuda: Context, address: int) -> None:
    _free(cuda, address, "cudaFree", Kind.DEVICE, Kind.MANAGED)


@provides("cudaFreeHost")
def free_host(cuda: Context, address: int) -> None:
    _free(cuda, address, "cudaFreeHost", Kind.PINNED)


@provides("cudaHostRegister")
def register(cuda: Context, address: int, size: int, flags: int) -> None:
    if not address or not size:
        raise CudaError
    cuda.memory.register(address, size, cuda.stack, flags)


@provides("cudaHostUnregister")
def unregister(cuda: Context, address: int) -> None:
    if cuda.memory.locate(address) is None:
        raise CudaError("cudaErrorHostMemoryNotRegistered")
    _free(cuda, address, "cudaHostUnregister", Kind.REGISTERED)


def _live(cuda: Context, address: int) -> Allocation | None:
    allocation = cuda.memory.locate(address)
    is_live = allocation and not allocation.is_freed and 0 <= address - allocation.base < allocation.size
    return allocation if is_live else None


def _of_kind(cuda: Context, address: int, *kinds: Kind) -> Allocation:
    allocation = _live(cuda, address)
    if allocation is None or cuda.memory.kind_of(allocation) not in kinds:
        raise CudaError
    return allocation


@provides("cudaHostGetDevicePointer")
def get_device_pointer(cuda: Context, pointer: Pointer, address: int, flags: int) -> None:
    _of_kind(cuda, address, Kind.PINNED, Kind.REGISTERED, Kind.MANAGED)
    pointer.store(address)


@provides("cudaHostGetFlags")
def get_host_flags(cuda: Context, flags: Pointer, address: int) -> None:
    flags.store(cuda.memory.histories[_of_kind(cuda, address, Kind.PINNED, Kind.REGISTERED)].flags)


@provides("cudaPointerGetAttributes")
def get_pointer_attributes(cuda: Context, attributes: Pointer, address: int) -> None:
    if allocation := _live(cuda, address):
        memory_type = _MEMORY_TYPES.get(cuda.memory.kind_of(allocation), "cudaMemoryTypeDevice")
        on_host = address if cuda.memory.is_on_host(allocation) else 0
        attributes.store({"type": memory_type, "devicePointer": address, "hostPointer": on_host})
    else:
        attributes.store({"type": "cudaMemoryTypeUnregistered", "device": _NO_DEVICE, "hostPointer": address})


@provides("cudaMemGetInfo")
def get_memory_info(cuda: Context, available: Pointer, total: Pointer) -> None:
    available.store_if_given(recorded_device()["free_memory"] - cuda.memory.used)
    total.store_if_given(recorded_device()["properties"]["totalGlobalMem"])


@provides("cudaMemPrefetchAsync", "cudaMemAdvise")
def advise(cuda: Context, address: int, size: int, *hints: object) -> None:
    """Where managed memory resides changes no result."""
    _of_kind(cuda, address, Kind.MANAGED)


@provides("cudaStreamAttachMemAsync")
def attach(cuda: Context, stream: int, address: int, size: int, flags: int) -> None:
    _of_kind(cuda, address, Kind.MANAGED)


# Stream-ordered memory


def allocation_work(cuda: Context, allocation: Allocation) -> Work:
    def run() -> Effects:
        cuda.memory.renew(allocation)
        return Effects()

    return Work("cudaGraphNodeTypeMemAlloc", "the allocation", cuda.stack, run)


def freeing_work(cuda: Context, address: int) -> Work:
    stack = cuda.stack

    def run() -> Effects:
        cuda.memory.release(cuda.memory.to_release(address, "cudaFreeAsync", (Kind.DEVICE,)), stack)
        return Effects()

    return Work("cudaGraphNodeTypeMemFree", "the freeing", stack, run)


@provides("cudaMallocAsync")
def malloc_async(cuda: Context, pointer: Pointer, size: int, stream: int) -> None:
    pointer.store(0)
    if size:
        allocation = cuda.memory.create(Kind.DEVICE, size, cuda.stack)
        cuda.memory.histories[allocation].is_for_a_graph = cuda.stream(stream).capture is not None
        cuda.submit(cuda.stream(stream), allocation_work(cuda, allocation))
        pointer.store(allocation.base)


@provides("cudaMallocFromPoolAsync")
def malloc_from_pool(cuda: Context, pointer: Pointer, size: int, pool: int, stream: int) -> None:
    malloc_async(cuda, pointer, size, stream)


@provides("cudaFreeAsync")
def free_async(cuda: Context, address: int, stream: int) -> None:
    if address:
        cuda.submit(cuda.stream(stream), freeing_work(cuda, address))


@provides("cudaDeviceGetDefaultMemPool", "cudaDeviceGetMemPool")
def get_pool(cuda: Context, pool: Pointer, device: int) -> None:
    check_device(cuda, device)
    pool.store(cuda.handles.of(_DEFAULT_POOL))


@provides("cudaMemPoolSetAttribute", "cudaMemPoolTrimTo")
def tune_pool(cuda: Context, pool: int, *settings: object) -> None:
    """A pool's settings decide only how soon memory goes back to the system."""
    cuda.handles.get(pool, str)
