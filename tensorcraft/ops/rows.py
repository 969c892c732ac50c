"""Softmax, LayerNorm and RMSNorm over the last axis: the public functions and their references."""

from functools import partial
from typing import Any

import numpy as np

from tensorcraft.ops import rows_tuned
from tensorcraft.ops.arrays import MAX_EXTENT
from tensorcraft.ops.frontend import apply, checked_number
from tensorcraft.ops.operator import FP32_ROUNDOFF, Arrays, Expected, Operator

_LAYERNORM_EPS, _RMSNORM_EPS = 1e-5, 1e-6


def _rounding_of_a_sum(x: Any) -> float:
    """A long row is summed by many threads, so its error grows much more slowly than its length."""
    return (16 + x.shape[1] ** 0.5 / 4) * FP32_ROUNDOFF


def _softmax(arrays: Arrays, rows: Any) -> dict[str, Expected]:
    """An exponential's relative error grows with its argument."""
    x = arrays["x"][rows].astype(np.float64)
    below_top = x - x.max(axis=1, keepdims=True)
    y = np.exp(below_top) / np.exp(below_top).sum(axis=1, keepdims=True)
    relative = _rounding_of_a_sum(x) + 4 * FP32_ROUNDOFF * np.minimum(-below_top, 200)
    return {"y": Expected.stored_as(arrays["x"].dtype, y, relative * y + 2.0**-126)}


def _layernorm(arrays: Arrays, rows: Any) -> dict[str, Expected]:
    """The mean is known to a few roundings of the row's values, and that error is scaled up with the row."""
    x, gamma, beta = (array.astype(np.float64) for array in (arrays["x"][rows], arrays["gamma"], arrays["beta"]))
    scale = (x.var(axis=1, keepdims=True) + arrays.get("eps", _LAYERNORM_EPS)) ** -0.5
    normal = (x - x.mean(axis=1, keepdims=True)) * scale
    size = (1 + abs(normal)) * (1 + abs(x).mean(axis=1, keepdims=True) * scale / 2) * abs(gamma) + abs(beta)
    return {"y": Expected.stored_as(arrays["x"].dtype, normal * gamma + beta, _rounding_of_a_sum(x) * size)}


def _rmsnorm(arrays: Arrays, rows: Any) -> dict[str, Expected]:
    x, weight = arrays["x"][rows].astype(np.float64), arrays["weight"].astype(np.float64)
    y = x * ((x * x).mean(axis=1, keepdims=True) + arrays.get("eps", _RMSNORM_EPS)) ** -0.5 * weight
    return {"y": Expected.stored_as(arrays["x"].dtype, y, _rounding_of_a_sum(x) * abs(y))}


def _operator(name: str, weights: tuple[str, ...], reference: Any, flops: int, **more: Any) -> Operator:
    matrix = ("rows", "cols")
    inputs = {"x": matrix} | dict.fromkeys(weights, ("cols",))
    return Operator(
        name, matrix, inputs, {"y": matrix}, reference, lambda sizes: flops * sizes["rows"] * sizes["cols"], **more
    )


SOFTMAX = _operator("softmax", (), _softmax, 4, limits={"register": {"cols": 4096}})
LAYERNORM = _operator("layernorm", ("gamma", "beta"), _layernorm, 8, scalars={"eps": _LAYERNORM_EPS})
RMSNORM = _operator(
    "rmsnorm", ("weight",), _rmsnorm, 4, scalars={"eps": _RMSNORM_EPS}, multiples={"vectorized": {"cols": 4}}
)


def softmax(x: Any, *, stage: str | None = None, out: Any = None) -> Any:
    """Over the last axis. An element of -inf gives 0; a row of nothing else gives NaN."""
    return _normalise(SOFTMAX, "Softmax", {"x": x}, 0.0, stage, out)


def layernorm(
    x: Any, gamma: Any, beta: Any, eps: float = _LAYERNORM_EPS, *, stage: str | None = None, out: Any = None
) -> Any:
    """`(x - mean) / sqrt(variance + eps) * gamma + beta`, over the last axis."""
    return _normalise(LAYERNORM, "LayerNorm", {"x": x, "gamma": gamma, "beta": beta}, eps, stage, out)


def rmsnorm(x: Any, weight: Any, eps: float = _RMSNORM_EPS, *, stage: str | None = None, out: Any = None) -> Any:
    """`x / sqrt(mean(x * x) + eps) * weight`, over the last axis."""
    return _normalise(RMSNORM, "RmsNorm", {"x": x, "weight": weight}, eps, stage, out)


def _normalise(operator: Operator, state: str, given: dict[str, Any], eps: float, stage: str | None, out: Any) -> Any:
    if not checked_number("eps", eps) >= 0:
        raise ValueError(f"eps must not be negative, but is {eps}")

    def layout(x: Any, *weights: Any) -> tuple[list[Any], dict[str, int], tuple[int, ...]]:
        if x.ndim == 0 or x.shape[-1] > MAX_EXTENT:
            raise ValueError(f"x needs a last axis of under 2^31 elements, but its shape is {x.shape}")
        for name, weight in zip(list(given)[1:], weights, strict=True):
            if weight.shape != x.shape[-1:]:
                raise ValueError(f"{name} must have the shape {x.shape[-1:]}, not {weight.shape}")
        return [x, *weights], {"rows": x.size // max(1, x.shape[-1]), "cols": x.shape[-1]}, x.shape

    return apply(operator, given, layout, partial(rows_tuned.run, state, eps), stage, out, eps=eps)
