"""The backend that launches through CuPy."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from tensorcraft.runtime.backend import Launch
from tensorcraft.runtime.compiler import CompiledKernel
from tensorcraft.runtime.devices import Device
from tensorcraft.runtime.tensor_maps import TensorMap


class GpuBackend:
    def __init__(self, ordinal: int) -> None:
        import cupy

        self.xp: Any = cupy
        self.ordinal = ordinal
        self.properties = cupy.cuda.runtime.getDeviceProperties(ordinal)
        self.device = Device(
            "gpu",
            self.properties["name"].decode(),
            10 * self.properties["major"] + self.properties["minor"],
            self.properties["multiProcessorCount"],
            self.properties["sharedMemPerBlockOptin"],
        )
        self._modules: dict[bytes, Any] = {}
        self._functions: dict[tuple[str, bytes], Any] = {}

    def run(self, launch: Launch) -> None:
        """Enqueue on CuPy's current stream."""
        geometry = launch.geometry
        arguments = tuple(map(_for_cupy, launch.arguments))
        self._function(launch.kernel)(geometry.grid, geometry.block, arguments, shared_mem=geometry.shared)

    def _function(self, kernel: CompiledKernel) -> Any:
        if (key := (kernel.symbol, kernel.cubin)) not in self._functions:
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "kernel.cubin")
                path.write_bytes(kernel.cubin)
                if kernel.cubin not in self._modules:  # kernels of one source share their `__device__` variables
                    self._modules[kernel.cubin] = self.xp.RawModule(path=str(path))
                function = self._modules[kernel.cubin].get_function(kernel.symbol)
                function.max_dynamic_shared_size_bytes = self.device.shared_per_block - function.shared_size_bytes
            self._functions[key] = function
        return self._functions[key]


def _for_cupy(argument: Any) -> Any:
    if argument is None:
        return np.uint64(0)
    return argument.encode() if isinstance(argument, TensorMap) else argument
