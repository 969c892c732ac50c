"""TensorCraft's kernel library, and the runtime that runs CUDA C++ on a GPU or in a simulator."""

import sys
from importlib import import_module
from typing import Any

# Imported on first use, so that `import tensorcraft` and `--help` are instant.
_EXPORTS = {
    "findings": "KernelError",
    "cpp.headers": "get_include",
    "kernel": "Kernel",
    "magics": "load_ipython_extension",
    "ops.attention": "attention",
    "ops.attention.backward": "attention_backward",
    "ops.batchnorm": "batchnorm",
    "ops.catalog": "estimate_stage stages trace_stage",
    "ops.conv2d": "conv2d",
    "ops.decode": "decode",
    "ops.elementwise": "relu leaky_relu elu gelu silu sigmoid tanh softplus "
    "add subtract multiply divide minimum maximum",
    "ops.fusion": "residual_norm swiglu",
    "ops.gemm": "gemm",
    "ops.gemv": "gemv_int4 quantize_int4",
    "ops.quantize": "dequantize quantize",
    "ops.rope": "rope",
    "ops.router": "route",
    "ops.rows": "layernorm rmsnorm softmax",
    "ops.scan": "scan",
    "ops.sparse": "spmm spmv",
    "ops.sparse.conversion": "to_csr to_dense",
    "ops.sum": "sum",
    "ops.transpose": "transpose",
    "perf.estimate": "estimate",
    "runtime.backends.tensor_maps": "TensorMap",
    "sim.launch": "simulation_budget",
    "triton_kernels": "triton",
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names.split()}
__all__ = sorted(_HOMES)

if "IPython" in sys.modules and (_shell := sys.modules["IPython"].get_ipython()):
    import_module("tensorcraft.display.errors").shorten_errors(_shell)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tensorcraft' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"tensorcraft.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
