"""Run or trace one of an operator's teaching stages."""

import numpy as np

from tensorcraft.ops.operator import Arrays, Operator, Sizes
from tensorcraft.runtime.backend import Backend
from tensorcraft.runtime.devices import SIMULATOR, Device
from tensorcraft.runtime.library import library_pipeline
from tensorcraft.runtime.pipeline import Pipeline
from tensorcraft.trace import Trace


def stage_pipeline(operator: Operator, stage: str, device: Device) -> Pipeline:
    return library_pipeline(operator.stage_path(stage), operator.sizes, device.architecture)


def run_stage(backend: Backend, operator: Operator, stage: str, sizes: Sizes, arrays: Arrays) -> None:
    stage_pipeline(operator, stage, backend.device).run(backend, sizes, {**operator.scalars, **arrays})


def trace_on_random_inputs(operator: Operator, stage: str, sizes: Sizes) -> Trace:
    if set(sizes) != set(operator.sizes) or min(sizes.values()) < 1:
        raise ValueError(f"{operator.name} needs the positive sizes {', '.join(operator.sizes)}")
    operator.check_stage(stage, sizes, np.float32)
    arrays = {name: np.empty(operator.shapes(sizes)[name], np.float32) for name in operator.outputs}
    arrays |= operator.make_inputs(sizes, np.random.default_rng(0))
    (launch,) = stage_pipeline(operator, stage, SIMULATOR).launches(SIMULATOR, sizes, {**operator.scalars, **arrays})
    return Trace("", launch)  # the source is the answer to an exercise, so it is not quoted
