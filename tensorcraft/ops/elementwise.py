"""Functions of each element, or of each pair of elements. One kernel template serves them all."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from tensorcraft.division import cdiv
from tensorcraft.ops.arrays import CPP_TYPES
from tensorcraft.ops.frontend import apply, checked_number
from tensorcraft.ops.operator import FP32_ROUNDOFF, Arrays, Expected, Operator
from tensorcraft.runtime.backend import Backend, Launch
from tensorcraft.runtime.compiler import CompiledKernel
from tensorcraft.runtime.library import library_kernel
from tensorcraft.sim.lanes import Geometry

THREADS, VECTORS = 128, 2
_SLOPE, _ALPHA = 0.01, 1.0


def _erf(x: Any) -> Any:
    if isinstance(x, np.ndarray):
        return np.vectorize(math.erf, otypes=[float])(x)
    from cupyx.scipy.special import erf

    return erf(x)


def _sigmoid(x: Any) -> Any:
    return np.exp(-np.logaddexp(0, -x))


_OF_ONE: dict[str, Callable[[Any], Any]] = {
    "relu": lambda x: np.maximum(x, 0),
    "leaky_relu": lambda x: np.maximum(x, _SLOPE * x),
    "elu": lambda x: np.maximum(x, 0) + _ALPHA * np.expm1(np.minimum(x, 0)),
    "gelu": lambda x: x / 2 * (1 + _erf(x / math.sqrt(2))),
    "gelu_tanh": lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    "silu": lambda x: x * _sigmoid(x),
    "sigmoid": _sigmoid,
    "tanh": np.tanh,
    "softplus": lambda x: np.logaddexp(0, x),
}
_OF_TWO = ("add", "subtract", "multiply", "divide", "minimum", "maximum")


def _of_one(function: Callable[[Any], Any], arrays: Arrays, rows: Any) -> dict[str, Expected]:
    """Where a gate has nearly closed, the error follows the size of the input, not that of the result."""
    x = arrays["x"][rows].astype(np.float64)
    y = function(x)
    return {"y": Expected.stored_as(arrays["x"].dtype, y, 8 * FP32_ROUNDOFF * (abs(y) + np.minimum(abs(x), 6) / 2))}


def _of_two(function: Callable[[Any, Any], Any], x: Any, y: Any) -> Expected:
    z = function(x.astype(np.float64), y.astype(np.float64))
    return Expected.stored_as(x.dtype, z, 4 * FP32_ROUNDOFF * abs(z))


def _unary(name: str) -> Operator:
    return Operator(
        name, ("n",), {"x": ("n",)}, {"y": ("n",)}, partial(_of_one, _OF_ONE[name]), lambda sizes: sizes["n"]
    )


def _binary(name: str) -> Operator:
    return Operator(
        name,
        sizes=("n",),
        inputs={"x": ("n",), "y": ("n",)},
        outputs={"z": ("n",)},
        reference=lambda arrays, rows: {"z": _of_two(getattr(np, name), arrays["x"][rows], arrays["y"][rows])},
        flops=lambda sizes: sizes["n"],
    )


ELEMENTWISE = {name: _unary(name) for name in _OF_ONE} | {name: _binary(name) for name in _OF_TWO}
ADD = ELEMENTWISE["add"]
BIAS = Operator(
    "bias",
    sizes=("rows", "cols"),
    inputs={"x": ("rows", "cols"), "b": ("cols",)},
    outputs={"y": ("rows", "cols")},
    reference=lambda arrays, rows: {"y": _of_two(np.add, arrays["x"][rows], arrays["b"])},
    flops=lambda sizes: sizes["rows"] * sizes["cols"],
)


@cache
def compile_map(name: str, dtype: np.dtype[Any], architecture: str) -> CompiledKernel:
    instance = f"map<{CPP_TYPES[dtype]}, tc::{name}, {int(name in _OF_TWO)}, {THREADS}, {VECTORS}>"
    return library_kernel("elementwise/map.cu", instance, architecture).kernels[instance]


def _layout(x: Any, y: Any = None) -> tuple[list[Any], dict[str, int], tuple[int, ...]]:
    arrays = [x] if y is None else [x, y]
    if y is not None and x.shape != y.shape:
        try:
            shape = np.broadcast_shapes(x.shape, y.shape)
        except ValueError:
            raise ValueError(f"y has the shape {y.shape}, which does not broadcast with x's {x.shape}") from None
        arrays = [np.broadcast_to(array, shape) for array in arrays]
    return arrays, {"n": arrays[0].size}, arrays[0].shape


def _map(name: str, given: dict[str, Any], out: Any, stage: str | None = None, constant: float = 0.0) -> Any:
    def tuned(backend: Backend, sizes: dict[str, int], inputs: list[Any], result: Any) -> None:
        kernel = compile_map(name, result.dtype, backend.device.architecture)
        geometry = Geometry((cdiv(result.nbytes, 16 * THREADS * VECTORS), 1, 1), (THREADS, 1, 1))
        backend.run(
            Launch(kernel, geometry, [inputs[0], inputs[-1], result, np.uint64(sizes["n"]), np.float32(constant)])
        )

    return apply(ELEMENTWISE[name], given, _layout, tuned, stage, out)


def relu(x: Any, *, out: Any = None) -> Any:
    return _map("relu", {"x": x}, out)


def leaky_relu(x: Any, negative_slope: float = _SLOPE, *, out: Any = None) -> Any:
    return _map("leaky_relu", {"x": x}, out, constant=checked_number("negative_slope", negative_slope))


def elu(x: Any, alpha: float = _ALPHA, *, out: Any = None) -> Any:
    return _map("elu", {"x": x}, out, constant=checked_number("alpha", alpha))


def gelu(x: Any, *, approximate: str = "none", stage: str | None = None, out: Any = None) -> Any:
    """The exact form, or with `approximate="tanh"` the one that GPT-2 uses."""
    if approximate not in ("none", "tanh"):
        raise ValueError(f'approximate must be "none" or "tanh", not {approximate!r}')
    return _map("gelu" if approximate == "none" else "gelu_tanh", {"x": x}, out, stage)


def silu(x: Any, *, out: Any = None) -> Any:
    return _map("silu", {"x": x}, out)


def sigmoid(x: Any, *, out: Any = None) -> Any:
    return _map("sigmoid", {"x": x}, out)


def tanh(x: Any, *, out: Any = None) -> Any:
    return _map("tanh", {"x": x}, out)


def softplus(x: Any, *, out: Any = None) -> Any:
    return _map("softplus", {"x": x}, out)


def add(x: Any, y: Any, *, stage: str | None = None, out: Any = None) -> Any:
    return _map("add", {"x": x, "y": y}, out, stage)


def subtract(x: Any, y: Any, *, out: Any = None) -> Any:
    return _map("subtract", {"x": x, "y": y}, out)


def multiply(x: Any, y: Any, *, out: Any = None) -> Any:
    return _map("multiply", {"x": x, "y": y}, out)


def divide(x: Any, y: Any, *, out: Any = None) -> Any:
    return _map("divide", {"x": x, "y": y}, out)


def minimum(x: Any, y: Any, *, out: Any = None) -> Any:
    return _map("minimum", {"x": x, "y": y}, out)


def maximum(x: Any, y: Any, *, out: Any = None) -> Any:
    return _map("maximum", {"x": x, "y": y}, out)
