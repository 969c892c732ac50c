"""A tensor-core operand: one matrix for each warp, gathered from the lanes' registers and scattered back to them."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from tensorcraft.common.arrays import ELEMENTS, UNSIGNED, Array, DType
from tensorcraft.common.hardware import WARP
from tensorcraft.sim.fragments import layout
from tensorcraft.sim.linked import Operand, items, registers_in
from tensorcraft.sim.state import Operands, State
from tensorcraft.sim.values import TF32_MASK

_MAX_CACHED_FRAGMENTS = 64


@dataclass(frozen=True)
class Matrix:
    values: Array  # (warps, rows, columns)
    origins: Array | None = None

    def map(self, function: Callable[[Array], Array]) -> "Matrix":
        return Matrix(function(self.values), None if self.origins is None else function(self.origins))

    @cached_property
    def doubles(self) -> Array:
        if self.values.dtype == np.float16:
            return _halves_as_doubles().take(self.values.view(np.uint16))
        return self.values.astype(np.float64, order="C")

    def reshaped(self, *shape: int) -> "Matrix":
        return self.map(lambda array: array.reshape(shape))

    def transposed(self) -> "Matrix":
        return self.map(lambda array: array.swapaxes(1, 2))


@cache
def _halves_as_doubles() -> Array:
    """A table is faster than NumPy's conversion."""
    return np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float64)


@cache
def _sources(places: bytes, elements_per_lane: int, size: int) -> Array:
    """For each element of a matrix, its position among a warp's elements. `places` are flat indices into the matrix."""
    by_lane = np.frombuffer(places, np.int64).reshape(WARP, -1)
    sources = np.zeros(size, np.int64)
    sources[by_lane] = np.arange(WARP)[:, None] * elements_per_lane + np.arange(by_lane.shape[1])
    return sources


def _flat(places: tuple[Array, Array], shape: tuple[int, ...]) -> Array:
    rows, columns = places
    return rows * shape[-1] + columns


def from_lanes(
    words: Array, origins: Array | None, dtype: DType, shape: tuple[int, int], places: tuple[Array, Array]
) -> Matrix:
    """Gather each warp's matrix from `words`, which has the shape (blocks, threads, registers).

    `places` gives the row and the column of each lane's elements. Any further registers hold only duplicates.
    """
    elements = np.ascontiguousarray(words).view(dtype)
    sources = _sources(_flat(places, shape).tobytes(), elements.shape[2], math.prod(shape))

    def gather(per_lane: Array) -> Array:
        return per_lane.reshape(-1, WARP * per_lane.shape[2]).take(sources, axis=1).reshape(-1, *shape)

    spread = None if origins is None else gather(np.repeat(origins, elements.shape[2] // origins.shape[2], axis=2))
    return Matrix(gather(elements), spread)


def to_lanes(state: State, matrix: Matrix, word_size: int, places: tuple[Array, Array]) -> tuple[Array, Array | None]:
    """The inverse of `from_lanes`: the words and their origins, in the shape (blocks, threads, registers)."""
    flat = _flat(places, matrix.values.shape)
    by_warp = matrix.map(lambda array: array.reshape(len(array), -1).take(flat, axis=1))
    by_lane = by_warp.reshaped(*state.lanes.mask.shape, -1)
    words = by_lane.values.view(UNSIGNED[word_size])
    return words, None if by_lane.origins is None else by_lane.origins.reshape(*words.shape, -1).max(axis=3)


class Registers:
    """A brace list of registers, read or written as one array of the shape (blocks, threads, registers)."""

    def __init__(self, operand: Operand, operands: Operands, word_size: int = 4) -> None:
        self.word_size = word_size
        self._readers = [operands.reader(item, f"b{8 * word_size}") for item in items(operand)]
        self._writers = [operands.writer(item) for item in items(operand)]
        self._slots = [list(registers_in(item)) for item in items(operand)]
        self.slots = tuple(registers_in(operand))

    def __len__(self) -> int:
        return len(self._readers)

    def read(self, state: State, used_on: int | None) -> tuple[Array, Array | None]:
        words = np.empty((*state.lanes.mask.shape, len(self)), UNSIGNED[self.word_size])
        origins = None
        for number, (read, slots) in enumerate(zip(self._readers, self._slots, strict=True)):
            words[:, :, number] = read(state)
            if state.origins.registers and (found := state.origins.of(slots, state.lanes, used_on)) is not None:
                origins = np.zeros(words.shape, np.uint16) if origins is None else origins
                origins[:, :, number] = found
        return words, origins

    def write(self, state: State, words: Array, origins: Array | None) -> None:
        by_register = list(words.transpose(2, 0, 1))
        for number, write in enumerate(self._writers):
            word = number % len(by_register)  # some WMMA fragments hold each element twice
            write(state, by_register[word], None if origins is None else origins[:, :, word])


class Fragment:
    """The registers of operand "a", "b" or "c". B is seen as N rows of K."""

    def __init__(self, operand: Operand, operands: Operands, role: str, kind: str, shape: tuple[int, int]) -> None:
        self.kind = kind
        self.dtype = ELEMENTS[kind]
        self.shape = shape
        self.registers = Registers(operand, operands, max(4, self.dtype.itemsize))
        run = 2 if role == "c" else max(1, 4 // self.dtype.itemsize)  # see fragments.py
        self.places = layout(*shape, run, column_major=role != "b")
        has_constants = len(self.registers.slots) < len(self.registers)
        self._key = None if has_constants else (self.registers.slots, role, kind, shape)

    def read(self, state: State, used_on: int | None) -> Matrix:
        """A fragment serves several products, so its matrix is kept while its registers hold the same arrays."""
        if (cached := state.fragments.get(self._key)) and state.origins.registers.keys().isdisjoint(
            self.registers.slots
        ):
            arrays, matrix = cached
            if all(map(operator.is_, arrays, self._arrays(state))):
                return matrix
        matrix = from_lanes(*self.registers.read(state, used_on), self.dtype, self.shape, self.places)
        self._remember(state, matrix)
        return matrix

    def write(self, state: State, matrix: Matrix) -> None:
        self.registers.write(state, *to_lanes(state, matrix, self.registers.word_size, self.places))
        if state.lanes.count == state.live.count:  # otherwise the other warps keep their old values
            self._remember(state, matrix)

    def _arrays(self, state: State) -> list[Array]:
        return [state.values[slot] for slot in self.registers.slots]

    def _remember(self, state: State, matrix: Matrix) -> None:
        if self._key and matrix.origins is None:
            state.fragments.pop(self._key, None)
            state.fragments[self._key] = (self._arrays(state), matrix)
            if len(state.fragments) > _MAX_CACHED_FRAGMENTS:
                del state.fragments[next(iter(state.fragments))]


def multiply_add(a: Matrix, b: Matrix, c: Matrix, kind: str, dtype: DType, saturate: bool = False) -> Matrix:
    """`a @ b.T + c`, rounded once. `kind` is the PTX type of `a` and `b`."""
    left, right = (
        Matrix((x.values.view(np.uint32) & TF32_MASK).view(np.float32)) if kind == "tf32" else x for x in (a, b)
    )
    exact = left.doubles @ right.doubles.swapaxes(1, 2)
    exact += c.values
    if dtype.kind == "i":
        exact = (exact.clip(-(2**31), 2**31 - 1) if saturate else exact).astype(np.int64)
    # An element of the result depends on one element of C, one row of A and one row of B.
    parts = [] if c.origins is None else [c.origins]
    parts += [] if a.origins is None else [a.origins.max(axis=2)[:, :, None]]
    parts += [] if b.origins is None else [b.origins.max(axis=2)[:, None, :]]
    origins = np.max([np.broadcast_to(part, exact.shape) for part in parts], axis=0) if parts else None
    return Matrix(exact.astype(dtype), origins)
