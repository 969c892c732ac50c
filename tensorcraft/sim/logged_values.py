"""The values in the access log. An entry for merged accesses gets them from several instructions."""

from dataclasses import dataclass

import numpy as np

from tensorcraft.common.arrays import Array
from tensorcraft.sim.memory import Access
from tensorcraft.sim.merging import merged_width


@dataclass(frozen=True)
class LoggedValues:
    """The arrays have a row for each lane, and a column for each byte of its access."""

    item_size: int  # of the instruction's type
    data: Array
    is_uninitialized: Array
    is_known: Array  # false for a part of a merged access that has not run

    def of_lanes(self, which: Array) -> "LoggedValues":
        return LoggedValues(self.item_size, self.data[which], self.is_uninitialized[which], self.is_known[which])


class ValueLog:
    def __init__(self) -> None:
        self._incomplete: dict[tuple[bool, int, bytes, bytes], LoggedValues] = {}

    def note(
        self, access: Access, is_store: bool, items: Array, origins: Array | None, neighbours: frozenset[int]
    ) -> LoggedValues:
        """The first block's values, within those of the merged access that this one belongs to."""
        count = int(access.lanes.rows.searchsorted(1))
        addresses = access.offsets + access.region.base
        start, width = _merged_place(addresses, access.width, neighbours)
        key = (is_store, width, access.lanes.ids[:count].tobytes(), (addresses[:count] - start).tobytes())
        values = self._incomplete.pop(key, None)
        if values is None:
            shape = (count, width)
            flags = np.zeros(shape, bool)
            values = LoggedValues(access.item_size, np.zeros(shape, np.uint8), flags, flags.copy())
        own = slice(start, start + access.width)
        values.data[:, own] = np.ascontiguousarray(items[:count]).view(np.uint8).reshape(count, access.width)
        values.is_known[:, own] = True
        if origins is not None:
            values.is_uninitialized[:, own] = np.repeat(origins[:count] != 0, access.item_size, axis=1)
        if not values.is_known.all():
            self._incomplete[key] = values
        return values


def _merged_place(addresses: Array, width: int, neighbours: frozenset[int]) -> tuple[int, int]:
    """At which byte an access starts within the merged one, and that one's width. It steps back to the first part."""
    if not neighbours:
        return 0, width
    start = 0
    while not (wide := merged_width(addresses - start, width, frozenset(near + start for near in neighbours))):
        start += width
    return start, wide
