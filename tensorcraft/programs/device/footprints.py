"""Note which bytes of the heap a launch reads and writes, to compare it with the work of other streams."""

from dataclasses import dataclass

import numpy as np

from tensorcraft.common.arrays import Array
from tensorcraft.programs.device.intervals import Intervals
from tensorcraft.programs.device.work import Footprint
from tensorcraft.sim.memory import Access, Region


@dataclass
class _Touched:
    mask: Array  # with an element for each aligned access of one width
    first: int
    end: int


class FootprintWatcher:
    def __init__(self) -> None:
        self._touched: dict[tuple[str, Region, int], _Touched] = {}  # by verb, region and width
        self._of_forks: list[Footprint] = []

    def before_read(self, access: Access, blocks: Array) -> None:
        self._note("reads", access)

    def before_write(self, access: Access, blocks: Array, atomic: bool) -> None:
        self._note("atomics" if atomic else "writes", access)

    def _note(self, verb: str, access: Access) -> None:
        region, width = access.region, access.width
        first, end = (offset // width for offset in access.span)
        key = (verb, region, width)
        if key not in self._touched:
            self._touched[key] = _Touched(np.zeros(region.size // width, bool), first, end)
        touched = self._touched[key]
        touched.mask[access.run or access.index] = True
        touched.first, touched.end = min(touched.first, first), max(touched.end, end)

    def result(self) -> Footprint:
        return self.footprint

    def merge(self, result: Footprint) -> None:
        self._of_forks.append(result)

    @property
    def footprint(self) -> Footprint:
        parts = {verb: [getattr(each, verb) for each in self._of_forks] for verb in ("reads", "writes", "atomics")}
        for (verb, region, width), touched in self._touched.items():
            if region.allocation:
                mask = touched.mask[touched.first : touched.end]
                parts[verb].append(Intervals.of_mask(mask, region.base + touched.first * width, width))
        return Footprint(**{verb: Intervals.union(intervals) for verb, intervals in parts.items()})
