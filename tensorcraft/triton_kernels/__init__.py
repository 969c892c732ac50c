"""Run, trace and estimate a Triton kernel, with or without a GPU. Only this package's modules import Triton."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tensorcraft.triton_kernels.launching import TritonKernel

_OLDEST_VERSION = (3, 5)
_HOW_TO_INSTALL = 'In the TensorCraft folder, run: pip install ".[triton]"'


def triton(kernel: Any) -> "TritonKernel":
    """Let a `@triton.jit` kernel take NumPy and CuPy arrays, and run in the simulator if there is no GPU.

    The result is launched as in Triton, with `kernel[grid](...)`. `kernel.trace[grid](...)` and
    `kernel.estimate[grid](...)` are like those of a `Kernel`, and `kernel.compile(...)` has `ptx` and `sass`.
    This function can be a decorator too, above Triton's own. It needs the extra `triton`.
    """
    _require_triton()
    from tensorcraft.triton_kernels.launching import TritonKernel

    return TritonKernel(kernel)


def _require_triton() -> None:
    try:
        version = import_module("triton").__version__
    except (ModuleNotFoundError, AttributeError):  # the second: a folder of that name was taken for it
        raise ImportError(f"Triton is not installed. It exists only for Linux. {_HOW_TO_INSTALL}") from None
    if tuple(map(int, version.split(".")[:2])) < _OLDEST_VERSION:
        raise ImportError(f"Triton {version} is too old. {_HOW_TO_INSTALL}")
