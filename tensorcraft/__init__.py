"""TensorCraft's kernel library, and the runtime that runs CUDA C++ on a GPU or in a simulator."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tensorcraft.findings import KernelError
    from tensorcraft.kernel import Kernel
    from tensorcraft.magics import load_ipython_extension
    from tensorcraft.ops import stages, trace_stage
    from tensorcraft.ops.gemm import gemm
    from tensorcraft.runtime.tensor_maps import TensorMap
    from tensorcraft.sim.launch import simulation_budget

__all__ = [
    "Kernel",
    "KernelError",
    "TensorMap",
    "gemm",
    "load_ipython_extension",
    "simulation_budget",
    "stages",
    "trace_stage",
]

# Imported on first use, so that `import tensorcraft` and `--help` are instant.
_HOMES = {
    "Kernel": "kernel",
    "KernelError": "findings",
    "TensorMap": "runtime.tensor_maps",
    "gemm": "ops.gemm",
    "load_ipython_extension": "magics",
    "simulation_budget": "sim.launch",
    "stages": "ops",
    "trace_stage": "ops",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tensorcraft' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"tensorcraft.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
