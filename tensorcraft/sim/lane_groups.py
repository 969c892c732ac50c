"""Lanes in groups, such as the users of each barrier, so that one NumPy call can serve all the groups."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import TypeVar

import numpy as np

from tensorcraft.common.arrays import Array

Result = TypeVar("Result")


class LaneGroups:
    """The lanes that have equal keys form a group. The groups are in the order of their keys."""

    def __init__(self, ids: Array, keys: Array) -> None:
        self.positions = np.arange(len(ids))  # of the lanes in the given arrays
        if (keys[1:] < keys[:-1]).any():
            self.positions = np.argsort(keys, kind="stable")
            ids, keys = ids[self.positions], keys[self.positions]
        self.ids = ids  # group after group
        is_first = np.ones(len(ids), bool)
        is_first[1:] = keys[1:] != keys[:-1]
        self.starts = np.flatnonzero(is_first)
        self._bounds = [*self.starts.tolist(), len(ids)]
        self.sizes = np.subtract(self._bounds[1:], self.starts)

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, group: int) -> Array:
        return self.ids[self._bounds[group] : self._bounds[group + 1]]

    @property
    def first_ids(self) -> Array:
        return self.ids[self.starts]

    def firsts(self, values: Array) -> list[int]:
        """The value of each group's first lane. `values` is in the order of the given arrays."""
        firsts: list[int] = values[self.positions[self.starts]].tolist()
        return firsts

    def for_each_lane(self, values: Sequence[int] | Array) -> Array:
        """From a value for each group to one for each of `ids`."""
        return np.repeat(values, self.sizes)

    def map(self, function: Callable[[Array], Result], values: Array) -> list[Result]:
        """Apply a function to each group's part of `values`, which follows `ids`. Equal parts share one call."""
        if len(self) == 1:
            return [function(values)]
        parts = [values[start:end] for start, end in pairwise(self._bounds)]
        keys = [part.tobytes() for part in parts]
        results = {key: function(part) for key, part in dict(zip(keys, parts, strict=True)).items()}
        return [results[key] for key in keys]


def numbered(keys: Array) -> tuple[list[int], Array]:
    """The distinct keys, and the position of each key among them. It is fast if equal keys stand in long runs."""
    is_first = np.ones(len(keys), bool)
    is_first[1:] = keys[1:] != keys[:-1]
    starts = np.flatnonzero(is_first)
    if len(starts) == 1:
        return [int(keys[0])], np.zeros(len(keys), np.int64)
    distinct, numbers = np.unique(keys[starts], return_inverse=True)
    return distinct.tolist(), np.repeat(numbers, np.diff(starts, append=len(keys)))
