"""The first chapter's operators: adding two vectors, and adding a vector to each row of a matrix."""

from typing import Any

import numpy as np

from tensorcraft.ops.operator import FP32_ROUNDOFF, Expected, Operator


def _sum(x: Any, y: Any) -> Expected:
    total = x.astype(np.float64) + y
    return Expected(total, 4 * FP32_ROUNDOFF * abs(total))


ADD = Operator(
    "add",
    sizes=("n",),
    inputs={"x": ("n",), "y": ("n",)},
    outputs={"z": ("n",)},
    reference=lambda arrays, rows: {"z": _sum(arrays["x"][rows], arrays["y"][rows])},
    flops=lambda sizes: sizes["n"],
)

BIAS = Operator(
    "bias",
    sizes=("rows", "cols"),
    inputs={"x": ("rows", "cols"), "b": ("cols",)},
    outputs={"y": ("rows", "cols")},
    reference=lambda arrays, rows: {"y": _sum(arrays["x"][rows], arrays["b"])},
    flops=lambda sizes: sizes["rows"] * sizes["cols"],
)
