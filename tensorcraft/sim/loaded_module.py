"""A module of a whole program, whose `__device__` and `__constant__` variables have lasting addresses."""

import numpy as np

from tensorcraft.sim.heap import Heap
from tensorcraft.sim.ptx import parse, source_name


class LoadedModule:
    def __init__(self, ptx: str, heap: Heap) -> None:
        self.heap = heap
        heap.limits.prints = None
        self._declared = [
            variable for variable in parse(ptx).variables.values() if variable.space in ("global", "const")
        ]
        self.variables = {
            variable.name: heap.allocate(source_name(variable), variable.size or 0, variable.space, initialized=True)
            for variable in self._declared
        }
        self.initialize()

    def initialize(self) -> None:
        addresses = {name: allocation.base for name, allocation in self.variables.items()}
        for variable in self._declared:
            contents = np.frombuffer(variable.contents(addresses), np.uint8)
            data = self.variables[variable.name].data
            data[: contents.size], data[contents.size :] = contents, 0
