"""What the public functions of the memory-bound operators have in common."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tensorcraft.ops.arrays import CPP_TYPES, can_write_directly, dense, is_dense
from tensorcraft.ops.operator import Operator
from tensorcraft.ops.staged import run_stage
from tensorcraft.runtime.backend import Backend
from tensorcraft.runtime.interop import Call

# Checks the shapes. Gives the inputs as the kernel should see them, the operator's sizes, and the result's shape.
Layout = Callable[..., tuple[list[Any], dict[str, int], tuple[int, ...]]]
# Given the backend, the sizes, the inputs and the output, all dense.
Tuned = Callable[[Backend, dict[str, int], list[Any], Any], None]


def apply(
    operator: Operator,
    given: dict[str, Any],
    layout: Layout,
    tuned: Tuned,
    stage: str | None,
    out: Any,
    **scalars: float,
) -> Any:
    """`given` has the public names of the inputs, in the operator's order."""
    with Call(given, {"out": out}) as call:
        inputs = [call.to_backend(array) for array in given.values()]
        first, dtype = next(iter(given)), inputs[0].dtype
        if dtype not in CPP_TYPES:
            raise TypeError(f"{first} must be float32, float16 or bfloat16, not {dtype}: convert it yourself")
        destination = None if out is None else call.destination(out)
        for name, array in zip((*given, "out"), (*inputs, destination), strict=True):
            if array is not None and array.dtype != dtype:
                raise TypeError(f"{name} is {array.dtype}, but {first} is {dtype}")
        inputs, sizes, shape = layout(*inputs)
        if stage is not None:
            operator.check_stage(stage, sizes, dtype)
        is_fresh = destination is None
        if destination is None:
            out = call.allocate(shape, dtype)
            destination = call.destination(out)
        elif destination.shape != shape:
            raise ValueError(f"out must have the shape {shape}, not {destination.shape}")
        if destination.size:
            inputs = [dense(array) for array in inputs]
            is_direct = is_fresh or (is_dense(destination) and can_write_directly(destination, inputs))
            result = destination if is_direct else call.backend.xp.empty(shape, dtype)
            if stage is None:
                tuned(call.backend, sizes, inputs, result)
            else:
                arrays = dict(zip((*operator.inputs, *operator.outputs), (*inputs, result), strict=True))
                run_stage(call.backend, operator, stage, sizes, arrays | scalars)
            if not is_direct:
                destination[...] = result
            call.deliver(destination, out)
        return out


def checked_number(name: str, value: Any) -> float:
    if not isinstance(value, float | int | np.floating | np.integer):
        raise TypeError(f"{name} must be a number, not {type(value).__name__}")
    return float(value)
