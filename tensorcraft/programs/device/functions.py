"""A program's kernels and variables, as its host code knows them, and the launches that CUDA accepts."""

import math
from dataclasses import dataclass
from functools import cached_property

from tensorcraft.common.arrays import Array
from tensorcraft.common.division import round_up
from tensorcraft.common.hardware import WARP
from tensorcraft.findings import Finding, KernelError
from tensorcraft.perf import h100
from tensorcraft.programs.device.errors import CudaError
from tensorcraft.programs.device.memory import Memory
from tensorcraft.programs.modules import Module
from tensorcraft.runtime.compiling.compiler import CompiledKernel
from tensorcraft.runtime.devices import MAX_THREADS, SIMULATOR, checked_geometry, warps_by_registers
from tensorcraft.runtime.occupancy import Occupancy
from tensorcraft.sim.lanes import Geometry
from tensorcraft.sim.loaded_module import LoadedModule
from tensorcraft.sim.ptx import function_address, parse

_DEFAULT_SHARED = 48 * 1024  # bytes of a block, unless the kernel's attribute allows more
_PORTABLE_CLUSTER, _LARGEST_CLUSTER = 8, 16  # blocks


@dataclass(eq=False)
class RegisteredModule:
    compiled: Module
    memory: Memory

    @cached_property
    def loaded(self) -> LoadedModule:
        return LoadedModule(self.compiled.output.ptx, self.memory)

    @cached_property
    def functions(self) -> dict[int, "Function"]:
        """Its kernels, by their addresses in device code."""
        defined = parse(self.compiled.output.ptx).functions
        return {function_address(symbol): Function(self, symbol) for symbol in defined if defined[symbol].is_kernel}


@dataclass(eq=False)
class Function:
    module: RegisteredModule
    symbol: str
    dynamic_shared_allowed: int | None = None  # as the program has set it
    allows_large_clusters: bool = False
    carveout: int = -1

    @cached_property
    def kernel(self) -> CompiledKernel:
        return self.module.compiled.kernel(self.symbol)

    @property
    def max_dynamic_shared(self) -> int:
        if self.dynamic_shared_allowed is None:
            return _DEFAULT_SHARED - self.kernel.static_shared
        return self.dynamic_shared_allowed

    @property
    def max_threads(self) -> int:
        return min(self.kernel.max_threads or MAX_THREADS, WARP * warps_by_registers(self.kernel.registers))

    @cached_property
    def required_cluster(self) -> tuple[int, ...]:
        """From `__cluster_dims__`; empty if it has none."""
        cluster = parse(self.kernel.ptx).functions[self.symbol].cluster
        return cluster and (*cluster, 1, 1)[:3]

    def arguments_in(self, buffer: Array) -> list[bytes]:
        """A kernel that launches this one lays them out like the members of a struct."""
        arguments, end = [], 0
        for parameter in parse(self.kernel.ptx).functions[self.symbol].parameters:
            start = round_up(end, parameter.alignment)
            end = start + (parameter.size or 0)
            arguments.append(buffer[start:end].tobytes())
        return arguments

    def blocks_per_multiprocessor(self, threads: int, shared: int) -> int:
        if threads > self.max_threads or shared > self.max_dynamic_shared:
            return 0
        return Occupancy(h100.GPU, threads, self.kernel.registers, self.kernel.static_shared + shared).blocks

    def check(self, geometry: Geometry) -> None:
        """Raises CUDA's error for a launch that it would refuse, with the reason as its finding."""

        def refusal(error: str, message: str, advice: str = "") -> CudaError:
            return CudaError(error, Finding("launch", None, message, advice))

        if geometry.shared > self.max_dynamic_shared:
            raise refusal(
                "cudaErrorInvalidValue",
                f"It asks for {geometry.shared:,} bytes of dynamic shared memory, and {self.max_dynamic_shared:,} "
                "are allowed.",
                "Allow more with `cudaFuncSetAttribute` and `cudaFuncAttributeMaxDynamicSharedMemorySize`.",
            )
        try:
            checked_geometry(self.kernel, SIMULATOR, geometry.grid, geometry.block, geometry.shared)
        except KernelError as error:
            lacks_registers = self.max_threads < geometry.threads <= (self.kernel.max_threads or MAX_THREADS)
            name = "cudaErrorLaunchOutOfResources" if lacks_registers else "cudaErrorInvalidValue"
            raise CudaError(name, error.findings[0]) from None

        cluster = self.required_cluster or geometry.cluster
        most = _LARGEST_CLUSTER if self.allows_large_clusters else _PORTABLE_CLUSTER
        is_whole = all(size and extent % size == 0 for extent, size in zip(geometry.grid, cluster, strict=True))
        if not is_whole or math.prod(cluster) > most or geometry.cluster not in (cluster, (1, 1, 1)):
            message = f"The grid must be made of whole clusters of {cluster} blocks, and a cluster of at most {most}."
            raise refusal("cudaErrorInvalidClusterSize", message)
        if geometry.is_cooperative:
            resident = h100.SMS * self.blocks_per_multiprocessor(geometry.threads, geometry.shared)
            if geometry.blocks > resident:
                message = f"It is cooperative and has {geometry.blocks:,} blocks, but only {resident:,} fit at once."
                raise refusal("cudaErrorCooperativeLaunchTooLarge", message)
