"""The backend that needs no GPU."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from tensorcraft.common.arrays import Array
from tensorcraft.findings import KernelError
from tensorcraft.runtime.backends.backend import Launch
from tensorcraft.runtime.backends.tensor_maps import TensorMap
from tensorcraft.runtime.compiling.probe import Parameter
from tensorcraft.runtime.devices import SIMULATOR, Device
from tensorcraft.sim.counters import Counts
from tensorcraft.sim.launch import Outcome, simulate
from tensorcraft.sim.memory import Buffer, Watcher
from tensorcraft.sim.recording import Recording
from tensorcraft.sim.tensor_maps import TiledBuffer

_counted: ContextVar[list[Counts] | None] = ContextVar("counted", default=None)


@contextmanager
def counting() -> Iterator[list[Counts]]:
    """Collects the counts of every launch that the backend runs inside this block."""
    counts: list[Counts] = []
    token = _counted.set(counts)
    try:
        yield counts
    finally:
        _counted.reset(token)


@dataclass(frozen=True)
class SimulatedBackend:
    device: Device = SIMULATOR
    xp: Any = np

    def run(self, launch: Launch) -> None:
        counts = _counted.get()
        outcome = simulate_launch(launch, count=counts is not None)
        if counts is not None:
            counts.append(Counts.sum(outcome.lines.values()))
        print(outcome.printed, end="")
        if outcome.findings:
            raise KernelError(outcome.findings)


def simulate_launch(
    launch: Launch,
    *,
    count: bool = False,
    blocks: Sequence[int] | None = None,
    buffers: Mapping[str, Buffer] | None = None,
    watcher: Watcher | None = None,
    recording: Recording | None = None,
) -> Outcome:
    """Run a launch, or only the given `blocks` of it.

    `buffers` can say more about an array than its parameter does: that it is an input, or that it is uninitialized.
    """
    described = buffers or {}

    def bind(parameter: Parameter, argument: Any) -> Buffer | TiledBuffer | bytes:
        if isinstance(argument, TensorMap):
            buffer = described.get(parameter.name) or Buffer(parameter.name, argument.array)
            return TiledBuffer(buffer, argument.tile, argument.swizzle, argument.rounds_to_tf32, argument.windows)
        if argument is None:
            return bytes(parameter.size)  # a null pointer
        if not parameter.is_pointer:
            return argument.tobytes()
        return described.get(parameter.name) or Buffer(parameter.name, argument, read_only=parameter.is_const)

    kernel = launch.kernel
    arguments = list(map(bind, kernel.parameters, launch.arguments))
    return simulate(
        kernel.ptx,
        kernel.symbol,
        launch.geometry,
        arguments,
        count=count,
        blocks=blocks,
        lasting=module_variables(kernel.ptx),
        module=launch.module,
        watcher=watcher,
        recording=recording,
        return_lines=kernel.return_lines,
    )


@lru_cache(maxsize=64)
def module_variables(ptx: str) -> dict[str, Array]:
    """The `__device__` variables of a module, which keep their values between launches. The simulator fills this."""
    return {}


def reset_modules() -> None:
    """Give every `__device__` variable its initial value again."""
    module_variables.cache_clear()
