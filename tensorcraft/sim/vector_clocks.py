"""Vector clocks that stay cheap in a grid of hundreds of thousands of threads. clocks.py says what they mean.

A clock has two parts. The local part has the ticks that came through barriers, and so from the holder's own cluster. It
does not say which cluster that is, so blocks that run the same code have equal clocks, and share the work on them.
The remote part has the ticks that came through flags in memory. It is a radix tree over the numbers of the clusters, so
two clocks that differ in one cluster share nearly all their nodes, and a join visits only the others.

All of these are immutable values, for which `bytes` and `frozenset` serve because they keep their hashes.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tensorcraft.common.arrays import Array

# An int32 for each thread of a cluster, and then for each of its agents. It is empty if all are 0.
Ticks = bytes
# Pairs of a digit of the cluster's number and a subtree. The leaves are Ticks.
Tree = frozenset[tuple[int, Any]]

NO_CLUSTERS: Tree = frozenset()
_DIGIT_MASK = 0b11111
_DIGIT_SHIFTS = (15, 10, 5, 0)  # from the root down; they cover every serial number that a stamp can hold
_CACHED = 1 << 12


class Clock(NamedTuple):
    local: Ticks = b""
    remote: Tree = NO_CLUSTERS


def as_array(ticks: Ticks) -> Array:
    return np.frombuffer(ticks, np.int32)


def join_clocks(first: Clock, second: Clock) -> Clock:
    return Clock(join_parts(first.local, second.local), join_parts(first.remote, second.remote))


def join_parts(first: Any, second: Any) -> Any:
    """The larger tick of each thread, from two Ticks or from two trees."""
    if first is second or not second:
        return first
    return _join_different_parts(first, second) if first else second


@lru_cache(_CACHED)
def _join_different_parts(first: Any, second: Any) -> Any:
    joined: Ticks | Tree
    if isinstance(first, bytes):
        joined = np.maximum(as_array(first), as_array(second)).tobytes()
    else:
        children = dict(first)
        for digit, child in second - first:
            children[digit] = join_parts(children.get(digit), child)
        joined = frozenset(children.items())
    # Equal parts are compared fastest if they are one object.
    if joined == first:
        return first
    return second if joined == second else joined


@lru_cache(_CACHED)
def as_tree(clock: Clock, cluster: int) -> Tree:
    """Both parts of a clock that a thread of this cluster holds, in the form that any cluster can use."""
    if not clock.local:
        return clock.remote
    node: Any = clock.local
    for shift in reversed(_DIGIT_SHIFTS):
        node = frozenset([((cluster >> shift) & _DIGIT_MASK, node)])
    tree: Tree = join_parts(clock.remote, node)
    return tree


def ticks_in(tree: Tree, cluster: int) -> Ticks:
    node: Any = tree
    for shift in _DIGIT_SHIFTS:
        node = _children(node).get((cluster >> shift) & _DIGIT_MASK)
        if node is None:
            return b""
    ticks: Ticks = node
    return ticks


@lru_cache(_CACHED)
def _children(node: Tree) -> dict[int, Any]:
    return dict(node)


class TickTable:
    """Distinct Ticks as the rows of one array, so that one gather can look up a different one for each lane."""

    def __init__(self, columns: int) -> None:
        self._array = np.zeros((1, columns), np.int32)
        self._rows: dict[Ticks, int] = {b"": 0}

    def row_of(self, ticks: Ticks) -> int:
        if ticks not in self._rows:
            row = self._rows[ticks] = len(self._rows)
            if row == len(self._array):
                self._array = np.concatenate([self._array, np.empty_like(self._array)])
            self._array[row] = as_array(ticks)
        return self._rows[ticks]

    def at(self, rows: Array, columns: Array) -> Array:
        return self._array.take(rows * self._array.shape[1] + columns)
