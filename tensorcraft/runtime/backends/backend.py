"""The interface that the GPU and the simulator share."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Protocol

from tensorcraft.runtime.backends.arguments import arrays_among, with_arrays
from tensorcraft.runtime.compiling.compiler import CompiledKernel
from tensorcraft.runtime.devices import Device
from tensorcraft.sim.lanes import Geometry
from tensorcraft.sim.loaded_module import LoadedModule


@dataclass(frozen=True)
class Launch:
    """A kernel with a geometry and arguments that have been checked against it."""

    kernel: CompiledKernel
    geometry: Geometry
    arguments: list[Any]
    module: LoadedModule | None = None  # if the kernel belongs to a whole program

    @property
    def arrays(self) -> dict[int, Any]:
        """The arrays among the arguments, by position. A tensor map counts as the array that it describes."""
        return arrays_among(self.kernel.parameters, self.arguments)

    def with_arrays(self, arrays: Mapping[int, Any]) -> "Launch":
        """The same launch, with other arrays at these positions."""
        return replace(self, arguments=with_arrays(self.arguments, arrays))


class Backend(Protocol):
    @property
    def device(self) -> Device: ...

    @property
    def xp(self) -> Any:
        """The module whose arrays a launch takes: NumPy or CuPy."""

    def __hash__(self) -> int: ...

    def run(self, launch: Launch) -> None: ...
