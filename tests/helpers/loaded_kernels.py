"""Kernels that share a heap, as those of a whole program do."""

import numpy as np

from tensorcraft.runtime.compiling.compiler import compile_kernels
from tensorcraft.sim.heap import Allocation, Heap
from tensorcraft.sim.lanes import Geometry
from tensorcraft.sim.launch import simulate
from tensorcraft.sim.loaded_module import LoadedModule


class LoadedKernels:
    def __init__(self, source, *names):
        self.kernels = compile_kernels(source, names, "sm_90a").kernels
        self.heap = Heap()
        self.module = LoadedModule(self.kernels[names[0]].ptx, self.heap)

    def copy(self, array, name="array"):
        allocation = self.heap.allocate(name, array.nbytes, initialized=True)
        allocation.data[:] = np.frombuffer(array.tobytes(), np.uint8)
        return allocation

    def launch(self, name, blocks, threads, *arguments, **options):
        """An argument is an allocation or a NumPy scalar."""
        kernel = self.kernels[name]
        values = [np.uint64(each.base) if isinstance(each, Allocation) else each for each in arguments]
        geometry = Geometry((blocks, 1, 1), (threads, 1, 1))
        raw = [value.tobytes() for value in values]
        return simulate(kernel.ptx, kernel.symbol, geometry, raw, module=self.module, **options)
