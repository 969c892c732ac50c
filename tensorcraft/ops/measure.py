"""Time implementations of an operator beside its peer, checking what they compute while being timed."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from tensorcraft.division import cdiv
from tensorcraft.ops.operator import Arrays, Operator, Sizes
from tensorcraft.runtime.gpu import GpuBackend
from tensorcraft.runtime.timing import time_interleaved

COPY = "a device copy"
_CHECKED_ELEMENTS = 1 << 18  # in each round; every element must also have been written

Implementation = Callable[[Arrays], object]


class WrongResult(RuntimeError):
    def __init__(self, contender: str) -> None:
        super().__init__(f"{contender} gave a wrong result while it was timed")
        self.contender = contender


def peer_name(operator: Operator) -> str:
    return operator.vendor[0] if operator.vendor else COPY


def measure(
    backend: GpuBackend,
    operator: Operator,
    sizes: Sizes,
    implementations: Mapping[str, Implementation],
    dtype: Any = np.float32,
    seed: int | None = None,
) -> dict[str, float]:
    """Median seconds of each implementation, of the vendor's library, and of a copy of as many bytes."""
    cupy = backend.xp
    rng, row_rng = cupy.random.default_rng(seed), np.random.default_rng(seed)
    shapes = operator.shapes(sizes)
    inputs = {name: cupy.empty(shapes[name], dtype) for name in operator.inputs}
    if operator.vendor:
        implementations = {**implementations, operator.vendor[0]: partial(operator.vendor[1], cupy)}
    outputs = {who: {name: cupy.empty(shapes[name], dtype) for name in operator.outputs} for who in implementations}
    contenders: dict[str, Callable[[], object]] = {
        who: partial(run, inputs | outputs[who]) for who, run in implementations.items()
    }
    source, target = cupy.zeros((2, cdiv(operator.bytes(sizes, np.dtype(dtype).itemsize), 512) * 256), np.uint8)
    contenders[COPY] = lambda: target.data.copy_from_device_async(source.data, source.nbytes)
    pristine: dict[str, Any] = {}

    def refresh() -> None:
        pristine.update(operator.make_inputs(sizes, rng, dtype=dtype))
        for name, array in inputs.items():
            array[...] = pristine[name]
        for arrays in outputs.values():
            for array in arrays.values():
                array.fill(np.nan)

    def verify() -> None:
        first = next(iter(next(iter(outputs.values())).values()))
        rows = cupy.asarray(row_rng.integers(len(first), size=max(1, _CHECKED_ELEMENTS * len(first) // first.size)))
        rows = rows if len(rows) < len(first) else slice(None)
        for name, expected in operator.reference(pristine, rows).items():
            for who, arrays in outputs.items():
                may_round_partial_sums = who == peer_name(operator) and dtype != np.float32
                wrong = not may_round_partial_sums and expected.misses(arrays[name][rows]).any()
                if wrong or cupy.isnan(arrays[name]).any():
                    raise WrongResult(who)

    return time_interleaved(backend, contenders, refresh, verify)
