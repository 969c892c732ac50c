"""A Triton kernel with Triton's square brackets. Each call becomes the launch of an ordinary `Kernel`."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Generic

from tensorcraft.kernel import Kernel
from tensorcraft.perf.sampled_launches import being_sampled
from tensorcraft.runtime.backends.interop import library_of
from tensorcraft.runtime.devices import SIMULATOR, Device
from tensorcraft.runtime.selection import choose
from tensorcraft.trace import Trace
from tensorcraft.triton_kernels.calls import Call, Grid, Result
from tensorcraft.triton_kernels.compiling import Compiler
from tensorcraft.triton_kernels.decorators import jit_function, with_added_keywords

if TYPE_CHECKING:
    from tensorcraft.perf.estimate import Estimate


class TritonKernel:
    """Launch it as in Triton: `kernel[grid](*arguments, **options)`. An error in the kernel raises `KernelError`.

    Arrays change in place. NumPy and CuPy arrays are treated as by `Kernel.launch`. PyTorch tensors on a GPU go to
    Triton itself, and those on the CPU count as NumPy arrays.
    """

    def __init__(self, kernel: Any) -> None:
        self.wrapped = kernel
        self._function = jit_function(kernel)
        self.name: str = self._function.__name__
        self._compilers: dict[int, Compiler] = {}  # by compute capability

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(self._function.arg_names)})\n  a Triton kernel; runs on the {choose().device}"

    def __call__(self, *arguments: Any, **options: Any) -> None:
        raise TypeError(f"A Triton kernel is launched with its grid: {self.name}[grid](...)")

    def __getitem__(self, grid: Grid) -> Callable[..., None]:
        return partial(self._launch, grid)

    @property
    def trace(self) -> "_TakesGrid[Trace]":
        """`kernel.trace[grid](...)` runs it in the simulator, like `Kernel.trace`."""
        return _TakesGrid(f"{self.name}.trace", self._trace)

    @property
    def estimate(self) -> "_TakesGrid[Estimate]":
        """`kernel.estimate[grid](...)` estimates its time on an H100, like `Kernel.estimate`."""
        return _TakesGrid(f"{self.name}.estimate", self._estimate)

    def compile(self, /, *arguments: Any, **options: Any) -> Kernel:
        """The code that Triton makes for these arguments. It shows its registers, and has `ptx` and `sass`."""
        return self._call(choose().device, arguments, options).kernel

    def _launch(self, grid: Grid, /, *arguments: Any, **options: Any) -> None:
        is_sampled = being_sampled.get() is not None  # inside `tc.estimate`
        if not is_sampled and any(map(_is_tensor_on_gpu, (*arguments, *options.values()))):
            self.wrapped[grid](*arguments, **options)
            return
        call = self._call(SIMULATOR if is_sampled else choose().device, arguments, options)
        extents = call.extents(grid)
        if 0 not in extents:  # Triton accepts an empty grid
            call.run(call.kernel.launch, extents)

    def _trace(self, grid: Grid, /, *arguments: Any, **options: Any) -> Trace:
        call = self._call(SIMULATOR, arguments, options)
        trace = call.run(call.kernel.trace, call.extents(grid))
        trace.findings = [call.in_tritons_terms(finding) for finding in trace.findings]
        return trace

    def _estimate(self, grid: Grid, /, *arguments: Any, **options: Any) -> "Estimate":
        call = self._call(SIMULATOR, arguments, options)
        return call.run(call.kernel.estimate, call.extents(grid))

    def _call(self, device: Device, arguments: tuple[Any, ...], options: dict[str, Any]) -> Call:
        options = with_added_keywords(self.wrapped, arguments, options)
        keywords = {name: options.pop(name) for name in self._function.arg_names if name in options}
        try:
            bound = self._function.signature.bind(*arguments, **keywords)
        except TypeError as error:
            raise TypeError(f"{self.name}({', '.join(self._function.arg_names)}): {error}") from None
        bound.apply_defaults()
        if device.capability not in self._compilers:
            self._compilers[device.capability] = Compiler(self._function, device.capability)
        return Call(self._compilers[device.capability], bound.arguments, options)


def _is_tensor_on_gpu(value: Any) -> bool:
    if isinstance(value, tuple):
        return any(map(_is_tensor_on_gpu, value))
    tensor = value.base if type(value).__name__ == "TensorDescriptor" else value
    return library_of(tensor) == "PyTorch" and tensor.is_cuda


class _TakesGrid(Generic[Result]):
    def __init__(self, name: str, method: Callable[..., Result]) -> None:
        self._name, self._method = name, method

    def __getitem__(self, grid: Grid) -> Callable[..., Result]:
        return partial(self._method, grid)

    def __call__(self, *arguments: Any, **options: Any) -> None:
        raise TypeError(f"The grid goes in square brackets: {self._name}[grid](...)")
