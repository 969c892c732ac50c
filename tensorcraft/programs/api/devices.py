"""The one device, its properties and its limits, and errors. The properties are those recorded on an H100."""

import json
from functools import cache
from typing import Any

from tensorcraft.paths import RECORDED
from tensorcraft.programs.api.registry import provides
from tensorcraft.programs.device.context import Context
from tensorcraft.programs.device.errors import CudaError
from tensorcraft.programs.host.header import runtime_header
from tensorcraft.programs.host.values import Pointer

RECORDED_DEVICE = RECORDED / "device.json"
_DEVICE_MAP_HOST = 8  # cudaDeviceMapHost, which is always set


@cache
def recorded_device() -> dict[str, Any]:
    recorded = json.loads(RECORDED_DEVICE.read_text(encoding="utf-8"))
    recorded["properties"]["name"] += " (simulated)"
    return recorded


@provides("cudaSetDevice", "cudaInitDevice", "cudaDeviceGraphMemTrim")
def check_device(cuda: Context, device: int, *flags: int) -> None:
    if device != 0:
        raise CudaError("cudaErrorInvalidDevice")


@provides("cudaGetDeviceCount")
def get_device_count(cuda: Context, count: Pointer) -> None:
    count.store(1)


@provides("cudaGetDevice", "cudaChooseDevice")
def get_device(cuda: Context, device: Pointer, wishes: int = 0) -> None:
    device.store(0)


@provides("cudaGetDeviceProperties")
def get_properties(cuda: Context, properties: Pointer, device: int) -> None:
    check_device(cuda, device)
    properties.store(recorded_device()["properties"])


@provides("cudaDeviceGetAttribute")
def get_attribute(cuda: Context, value: Pointer, attribute: str, device: int) -> None:
    check_device(cuda, device)
    if attribute not in recorded_device()["attributes"]:
        raise CudaError
    value.store(recorded_device()["attributes"][attribute])


@provides("cudaDeviceCanAccessPeer")
def can_access_peer(cuda: Context, answer: Pointer, device: int, peer: int) -> None:
    check_device(cuda, device)
    check_device(cuda, peer)
    answer.store(0)


@provides("cudaDeviceEnablePeerAccess")
def enable_peer_access(cuda: Context, peer: int, flags: int) -> None:
    check_device(cuda, peer)
    raise CudaError("cudaErrorPeerAccessUnsupported")  # a device is not its own peer


@provides("cudaDriverGetVersion", "cudaRuntimeGetVersion")
def get_version(cuda: Context, version: Pointer) -> None:
    header = runtime_header()
    header.library.cudaRuntimeGetVersion(of_the_runtime := header.ffi.new("int *"))
    version.store(of_the_runtime[0])


@provides("cudaDeviceSynchronize")
def synchronize(cuda: Context) -> None:
    cuda.synchronize()


@provides("cudaDeviceReset")
def reset(cuda: Context) -> None:
    cuda.streams.reset()
    for allocation in list(cuda.memory.histories):
        if not allocation.is_freed and allocation.base not in cuda.symbols:  # a `__managed__` variable stays
            cuda.memory.release(allocation, cuda.stack)
    for module in {module for module, _ in cuda.symbols.values()}:
        module.loaded.initialize()
    cuda.memory.digests.clear()


@provides("cudaDeviceSetLimit")
def set_limit(cuda: Context, limit: str, value: int) -> None:
    if limit not in recorded_device()["limits"]:
        raise CudaError("cudaErrorUnsupportedLimit" if isinstance(limit, str) else "cudaErrorInvalidValue")
    cuda.settings[limit] = value
    if limit == "cudaLimitStackSize":
        cuda.memory.limits.stack = value
    elif limit == "cudaLimitMallocHeapSize":
        cuda.memory.limits.malloc = value


@provides("cudaDeviceGetLimit")
def get_limit(cuda: Context, value: Pointer, limit: str) -> None:
    if limit not in recorded_device()["limits"]:
        raise CudaError("cudaErrorUnsupportedLimit" if isinstance(limit, str) else "cudaErrorInvalidValue")
    value.store(cuda.settings.get(limit, recorded_device()["limits"][limit]))


@provides("cudaSetDeviceFlags")
def set_flags(cuda: Context, flags: int) -> None:
    cuda.settings["flags"] = flags


@provides("cudaGetDeviceFlags")
def get_flags(cuda: Context, flags: Pointer) -> None:
    flags.store(cuda.settings.get("flags", 0) | _DEVICE_MAP_HOST)


@provides("cudaDeviceSetCacheConfig")
def set_cache_configuration(cuda: Context, configuration: str) -> None:
    cuda.settings["cache"] = configuration


@provides("cudaDeviceGetCacheConfig")
def get_cache_configuration(cuda: Context, configuration: Pointer) -> None:
    configuration.store(cuda.settings.get("cache", "cudaFuncCachePreferNone"))


@provides("cudaProfilerStart", "cudaProfilerStop", "cudaCtxResetPersistingL2Cache", "cudaDeviceSetSharedMemConfig")
def take_a_hint(cuda: Context, *arguments: object) -> None:
    """These change no result."""


@provides("cudaPeekAtLastError")
def peek_at_last_error(cuda: Context) -> str:
    cuda.thread.unchecked_launches.clear()
    return cuda.streams.error or cuda.thread.last_error


@provides("cudaGetLastError")
def get_last_error(cuda: Context) -> str:
    error = peek_at_last_error(cuda)
    cuda.thread.last_error = "cudaSuccess"
    return error


@provides("cudaGetErrorName")
def get_error_name(cuda: Context, error: str | int) -> int:
    return _text_from("cudaGetErrorName", cuda, error)


@provides("cudaGetErrorString")
def get_error_string(cuda: Context, error: str | int) -> int:
    return _text_from("cudaGetErrorString", cuda, error)


def _text_from(function: str, cuda: Context, error: str | int) -> int:
    header = runtime_header()
    if (function, error) not in cuda.settings:
        number = getattr(header.library, error) if isinstance(error, str) else error
        text = header.ffi.string(getattr(header.library, function)(number))
        cuda.settings[function, error] = cuda.host.keep(text + b"\0")
    return int(cuda.settings[function, error])
