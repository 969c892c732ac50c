"""A kernel of your own: compile it, launch it on the GPU or in the simulator, trace it, or estimate its time."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from tensorcraft.display.status import working
from tensorcraft.findings import KernelError
from tensorcraft.listing import Listing, ptx_listing, sass_listing
from tensorcraft.perf.sampled_launches import being_sampled
from tensorcraft.runtime.backends.arguments import arrays_among, checked_arguments, with_arrays
from tensorcraft.runtime.backends.backend import Launch
from tensorcraft.runtime.backends.interop import library_of, to_host
from tensorcraft.runtime.backends.simulated import SimulatedBackend
from tensorcraft.runtime.backends.tensor_maps import array_in
from tensorcraft.runtime.compiling.compiler import Compiled, CompiledKernel, HostCode, compile_users_kernels
from tensorcraft.runtime.compiling.host_code import compile_with_host_code
from tensorcraft.runtime.devices import SIMULATOR, Device, Extents, checked_geometry
from tensorcraft.runtime.dispatch.array_libraries import Library, common_library
from tensorcraft.runtime.dispatch.plan import Slot
from tensorcraft.runtime.isolation import supervised
from tensorcraft.runtime.isolation.worker import shared_worker
from tensorcraft.runtime.occupancy import DEFAULT_GPU, Occupancy, find_gpu
from tensorcraft.runtime.selection import choose
from tensorcraft.trace import Trace

if TYPE_CHECKING:
    from tensorcraft.perf.estimate import Estimate


class Kernel:
    """The `__global__` function `name` of some CUDA C++ source. For a template, write "scale<4>".

    Kernels that are given the same `module` of names are compiled together, and share their `__device__` variables.
    The source may have host code too, if nvcc is installed. That code is never run.
    """

    def __init__(self, source: str, name: str, *, module: Sequence[str] = ()) -> None:
        if not isinstance(source, str) or not isinstance(name, str):
            given = f"{type(source).__name__} and {type(name).__name__}"
            raise TypeError(f"Kernel takes two strings, the CUDA C++ text and a kernel's name, not {given}.")
        self.source = source
        self.name = name
        self._join(module)

    def _join(self, module: Sequence[str]) -> None:
        names = tuple(dict.fromkeys((*module, self.name)))  # without repeats
        self.warnings = compiled_module(self.source, names, choose().device.architecture).warnings
        self._names = names

    def __repr__(self) -> str:
        device = choose().device
        kernel = self._compiled_for(device)
        signature = ", ".join(map(str, kernel.parameters))
        resources = [f"{kernel.registers} registers"]
        if kernel.spilled:
            resources.append(f"{kernel.spilled} bytes spilled")
        resources.append(f"{kernel.static_shared} bytes of shared memory")
        return f"{self.name}({signature})\n  {', '.join(resources)}; runs on the {device}"

    def __call__(self, *arguments: Any) -> None:
        raise TypeError(f"A kernel is not called, but launched: {self.name}.launch(grid, block, ...)")

    def __getitem__(self, configuration: Any) -> None:
        raise TypeError(f"A kernel is launched without square brackets: {self.name}.launch(grid, block, ...)")

    @property
    def ptx(self) -> Listing:
        """The kernel's PTX, beside its source lines. The simulator runs this code."""
        return ptx_listing(self._compiled_for(choose().device), self.source)

    @property
    def sass(self) -> Listing:
        """The kernel's machine code, beside its source lines: for the GPU in use, or else for an H100."""
        return sass_listing(self._compiled_for(choose().device), self.source)

    def launch(self, grid: Extents, block: Extents, *arguments: Any, shared: int = 0) -> None:
        """Run the kernel, which changes the arrays in place. An error in the kernel raises `KernelError`.

        With NumPy arrays, a GPU runs it in a worker process, so that a crash cannot harm this process. With CuPy or
        PyTorch arrays it is enqueued on the caller's stream, without that protection, like any other kernel.
        """
        if launches := being_sampled.get():  # inside `tc.estimate`
            launches.add(self._launch_on_host(grid, block, arguments, shared), self.source)
            return
        device = choose().device
        parameters = self._compiled_for(device).parameters
        arrays = {parameters[position].name: array for position, array in arrays_among(parameters, arguments).items()}
        if any(map(_is_on_gpu, arrays.values())):
            library = common_library(arrays, is_optional=dict.fromkeys(arrays, True))
            self._enqueue(library, grid, block, arguments, shared)
            return
        launch = self._checked_launch(device, grid, block, arguments, shared)
        if device.backend == "sim":
            SimulatedBackend().run(launch)
        else:
            self._run_in_worker(launch)

    def trace(self, grid: Extents, block: Extents, *arguments: Any, shared: int = 0, gpu: str = DEFAULT_GPU) -> Trace:
        """Run the kernel in the simulator, and give its findings, its costliest lines and its counters by line.

        NumPy arrays are changed in place, as by `launch`. Arrays on a GPU are copied, and stay as they are.
        The registers, the spills and the occupancy are those on `gpu`; the counters do not depend on it.
        """
        target = find_gpu(gpu)
        launch = self._launch_on_host(grid, block, arguments, shared)
        try:
            compiled = self._compiled_for(replace(SIMULATOR, capability=target.capability))
        except KernelError as error:
            findings = [replace(found, message=f"For the {target.name}: {found.message}") for found in error.findings]
            raise KernelError(findings) from None
        return Trace(self.source, launch, Occupancy.of(compiled, launch.geometry, target))

    def estimate(self, grid: Extents, block: Extents, *arguments: Any, shared: int = 0) -> "Estimate":
        """Estimate the launch's time on an H100, and say what limits it. No GPU is used, and no array is changed.

        Only a few blocks are simulated, so the launch may have its full size. A fault in them raises `KernelError`.
        """
        from tensorcraft.perf.estimate import estimate  # most kernels are only launched

        return estimate(self.launch, grid, block, *arguments, shared=shared)

    def _launch_on_host(self, grid: Extents, block: Extents, arguments: Sequence[Any], shared: int) -> Launch:
        """For the simulator."""
        return self._checked_launch(SIMULATOR, grid, block, [to_host(argument) for argument in arguments], shared)

    def _run_in_worker(self, launch: Launch) -> None:
        with working(f"Running {self.name}"):
            result = shared_worker().call(supervised.run_host_arrays, launch)
        arrays = launch.arrays
        for position, content in result.written.items():
            arrays[position][...] = content
        print(result.printed, end="")

    def _enqueue(self, library: Library, grid: Extents, block: Extents, arguments: Sequence[Any], shared: int) -> None:
        """Launch as an operator's plan does: a slot stands for each array, and its index is the array's position."""
        arrays = [array if _is_on_gpu(array) else None for array in map(array_in, arguments)]
        descriptions, addresses = library.describe(arrays)
        slots = {}
        for position, description in enumerate(descriptions):
            if description:
                name = f"argument {position + 1}"
                layout = library.layout(name, description)
                slots[position] = Slot(name, position, layout.shape, layout.dtype, layout.is_contiguous())
        launch = self._checked_launch(library.backend.device, grid, block, with_arrays(arguments, slots), shared)
        execute = library.executor([launch])
        previous_device = library.enter_device()
        try:
            execute(arrays, addresses)
        finally:
            library.leave_device(previous_device)

    def _compiled_for(self, device: Device) -> CompiledKernel:
        return compiled_module(self.source, self._names, device.architecture).kernels[self.name]

    def _checked_launch(
        self, device: Device, grid: Extents, block: Extents, arguments: Sequence[Any], shared: int
    ) -> Launch:
        kernel = self._compiled_for(device)
        geometry = checked_geometry(kernel, device, grid, block, shared)
        return Launch(kernel, geometry, checked_arguments(kernel, arguments))


def _is_on_gpu(value: Any) -> bool:
    return library_of(value) in ("CuPy", "PyTorch")


@lru_cache(maxsize=256)
def compiled_module(source: str, names: tuple[str, ...], architecture: str) -> Compiled:
    with working(f"Compiling {', '.join(names)}"):
        try:
            return shared_worker().compile(compile_users_kernels, source, names, architecture)
        except HostCode as error:
            refusal = error
        return compile_with_host_code(source, names, architecture, refusal)
