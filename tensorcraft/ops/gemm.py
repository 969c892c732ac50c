"""Matrix multiplication: the public function, its checks and its reference."""

import math
from typing import Any

import numpy as np

from tensorcraft.ops import gemm_tuned
from tensorcraft.ops.arrays import MAX_EXTENT, address, can_write_directly, is_dense
from tensorcraft.ops.frontend import checked_number
from tensorcraft.ops.gemm_tuned import Epilogue, padded
from tensorcraft.ops.operator import FP32_ROUNDOFF, Arrays, Expected, Operator
from tensorcraft.ops.staged import run_stage
from tensorcraft.runtime.backend import Backend
from tensorcraft.runtime.interop import Call

ACTIVATIONS = ("relu", "gelu", "silu")


def _reference(arrays: Arrays, rows: Any) -> dict[str, Expected]:
    """Rounding errors of either sign grow like the root of their number, whatever the order of the sum."""
    a, b = arrays["A"][rows].astype(np.float64), arrays["B"].astype(np.float64)
    product = a @ b
    tolerance = (4 + 3 * math.sqrt(len(b))) * FP32_ROUNDOFF * (abs(a) @ abs(b))
    return {"C": Expected.stored_as(arrays["A"].dtype, product, tolerance)}


GEMM = Operator(
    "gemm",
    sizes=("M", "N", "K"),
    inputs={"A": ("M", "K"), "B": ("K", "N")},
    outputs={"C": ("M", "N")},
    reference=_reference,
    flops=lambda sizes: 2 * sizes["M"] * sizes["N"] * sizes["K"],
    vendor=("cuBLAS", lambda cupy, arrays: cupy.matmul(arrays["A"], arrays["B"], out=arrays["C"])),
    multiples={stage: {"N": 4, "K": 4} for stage in ("vectorized", "double_buffer")},
    limits={
        stage: {"M": 65535 * 32} for stage in ("naive", "tiled", "register", "vectorized", "double_buffer")
    },  # gridDim.y
)


def gemm(
    a: Any,
    b: Any,
    *,
    alpha: float = 1.0,
    beta: float = 0.0,
    c: Any = None,
    bias: Any = None,
    activation: str | None = None,
    stage: str | None = None,
    out: Any = None,
) -> Any:
    """`activation(alpha * a @ b + beta * c + bias)`, for float32 or float16 matrices, summed in float32.

    `bias` has one value for each column. `activation` is "relu", "gelu" or "silu". `stage` names a teaching
    kernel, which computes a plain float32 `a @ b`; None takes the fastest kernel for this device.
    """
    with Call({"a": a, "b": b}, {"c": c, "bias": bias, "out": out}) as call:
        a, b, c, bias = map(call.to_backend, (a, b, c, bias))
        destination: Any = None if out is None else call.destination(out)
        shape = _checked_shape(a, b, c=c, bias=bias, out=destination)
        epilogue = _checked_epilogue(alpha, beta, c, bias, activation)
        if stage is not None:
            _check_stage(stage, a, b, epilogue)
        if out is None:
            out = call.allocate(shape, a.dtype)
            destination = call.destination(out)
        if destination.size:
            _multiply(call.backend, a, b, destination, epilogue, stage)
            call.deliver(destination, out)
        return out


def _checked_shape(a: Any, b: Any, **others: Any) -> tuple[int, int]:
    for name, matrix in (("a", a), ("b", b)):
        if matrix.ndim != 2:
            raise ValueError(f"{name} must be a matrix, but its shape is {matrix.shape}")
        if max(matrix.shape) > MAX_EXTENT:
            raise ValueError(f"{name} has more than {MAX_EXTENT} rows or columns")
    if a.dtype not in (np.float32, np.float16):
        raise TypeError(f"a must be float32 or float16, not {a.dtype}: convert it yourself if that is precise enough")
    if a.shape[1] != b.shape[0]:
        raise ValueError(f"a has {a.shape[1]} columns, but b has {b.shape[0]} rows")
    shape = (a.shape[0], b.shape[1])
    needed = {"b": b.shape, "c": shape, "bias": shape[1:], "out": shape}
    for name, array in {"b": b, **others}.items():
        if array is not None and array.dtype != a.dtype:
            raise TypeError(f"{name} is {array.dtype}, but a is {a.dtype}")
        if array is not None and array.shape != needed[name]:
            raise ValueError(f"{name} must have the shape {needed[name]}, not {array.shape}")
    return shape


def _checked_epilogue(alpha: float, beta: float, c: Any, bias: Any, activation: str | None) -> Epilogue:
    alpha, beta = checked_number("alpha", alpha), checked_number("beta", beta)
    if beta != 0 and c is None:
        raise ValueError("beta scales c, but c is not given")
    if activation is not None and activation not in ACTIVATIONS:
        raise ValueError(f"activation must be one of {', '.join(ACTIVATIONS)}, not {activation!r}")
    return Epilogue(alpha, beta, c if beta != 0 else None, bias, activation)  # as in BLAS, beta=0 never reads c


def _check_stage(stage: str, a: Any, b: Any, epilogue: Epilogue) -> None:
    GEMM.check_stage(stage, _padded_sizes(stage, a, b), a.dtype)
    if epilogue.finish != "plain":
        raise ValueError(f"stage {stage!r} computes a plain float32 a @ b; use stage=None for anything else")


def _padded_sizes(stage: str, a: Any, b: Any) -> dict[str, int]:
    return GEMM.rounded_up(stage, {"M": len(a), "N": b.shape[1], "K": len(b)})


def _multiply(backend: Backend, a: Any, b: Any, out: Any, epilogue: Epilogue, stage: str | None) -> None:
    xp = backend.xp
    if a.shape[1] == 0:  # an empty sum is zero
        a, b = xp.zeros((len(a), 1), a.dtype), xp.zeros((1, b.shape[1]), a.dtype)
    # The kernels read contiguous copies of any other input. Only `c` itself is read by the thread that overwrites it.
    inputs = [a, b, epilogue.bias, None if epilogue.c is None or address(epilogue.c) == address(out) else epilogue.c]
    in_place = can_write_directly(out, [array for array in inputs if array is not None and array.flags.c_contiguous])
    result = out if in_place else xp.empty(out.shape, out.dtype)
    if stage is None:
        gemm_tuned.run(backend, a, b, result, epilogue)
    else:
        _run_padded_stage(backend, stage, a, b, result)
    if not in_place:
        out[...] = result


def _run_padded_stage(backend: Backend, stage: str, a: Any, b: Any, out: Any) -> None:
    sizes = _padded_sizes(stage, a, b)
    shapes = GEMM.shapes(sizes)
    fits = out.shape == shapes["C"] and is_dense(out)
    arrays = {
        "A": padded(backend, a, shapes["A"]),
        "B": padded(backend, b, shapes["B"]),
        "C": out if fits else backend.xp.empty(shapes["C"], out.dtype),
    }
    run_stage(backend, GEMM, stage, sizes, arrays)
    if not fits:
        out[...] = arrays["C"][:, : out.shape[1]]
