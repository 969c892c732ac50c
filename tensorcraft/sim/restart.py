"""Start a launch again, when its blocks turn out to wait for blocks of a later batch."""

from tensorcraft.common.arrays import Array
from tensorcraft.sim.counters import Counters
from tensorcraft.sim.memory import Access, Region
from tensorcraft.sim.races import RaceDetector
from tensorcraft.sim.state import State
from tensorcraft.sim.undefined import Origins


class Restart:
    """A `Watcher` that copies each array before its first write. Unlike an `UndoLog`, it does not grow with time."""

    def __init__(self, state: State) -> None:
        self.is_needed = False  # the scheduler sets this, and abandons its batch
        self._originals: dict[Region, Array] = {}
        self._malloc_pool = state.memory.heap.malloc_pool.copy()

    def before_read(self, access: Access, blocks: Array) -> None:
        """A read leaves nothing to take back."""

    def before_write(self, access: Access, blocks: Array, atomic: bool) -> None:
        if access.region not in self._originals:
            self._originals[access.region] = access.region.data.copy()

    def rewind(self, state: State) -> None:
        """The findings stay, because a GPU could have run the blocks in that order too. So does the spent budget."""
        for region, original in reversed(self._originals.items()):  # arrays may overlap
            region.data[:] = original
        state.memory.heap.malloc_pool = self._malloc_pool.copy()
        state.races = RaceDetector(state.cell_size, state.races.needs_clocks, state.cluster_size)
        state.races.has_global_atomics = True  # it has polled, so no work of a fork may be merged
        state.origins = Origins(state.cell_size)
        state.counters = Counters() if state.counters else None
        state.printed.clear()
        state.children.clear()
        state.failed_waits.clear()
