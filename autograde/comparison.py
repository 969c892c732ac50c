"""Compare a kernel's output with the reference, and say what the differences suggest."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from autograde.exercise import Lookalikes
from tensorcraft.findings import Finding
from tensorcraft.ops.operator import Arrays, Expected
from tensorcraft.sim.values import Array

_POISON = np.uint32(0x7FC0DEAD)  # a NaN that no arithmetic makes by itself
_WITNESSES = 4  # wrong elements that must all fit an explanation


def poisoned(shape: tuple[int, ...]) -> Array:
    return np.full(shape, _POISON).view(np.float32)


def written(output: Array) -> Array:
    return output.view(np.uint32) != _POISON


@dataclass(frozen=True)
class Comparison:
    name: str
    actual: Array
    expected: Expected
    inputs: Arrays
    lookalikes: Lookalikes | None
    last_writer: Callable[[str, int], tuple[str, int] | None] = lambda name, index: None

    def findings(self) -> Iterator[Finding]:
        stored = written(self.actual)
        if not stored.any():
            advice = "No thread stores a result. If the kernel has a store, check the condition around it."
            yield Finding("unwritten", None, f"Nothing is written to {self.name}.", advice)
        elif not stored.all():
            advice = "Check that the grid rounds up, and that the index and the guard reach every element."
            yield Finding("unwritten", None, f"{self._extent(~stored)} never written.", advice)
        if (wrong := self.expected.misses(self.actual) & stored).any():
            yield self._wrong_value(wrong)

    def _extent(self, chosen: Array) -> str:
        count = int(chosen.sum())
        spans = []
        axes = {1: ("indices",), 2: ("rows", "columns")}.get(chosen.ndim, ())
        for axis, word in enumerate(axes):
            hit = np.flatnonzero(chosen.any(axis=tuple(set(range(chosen.ndim)) - {axis})))
            if (hit[0], hit[-1]) != (0, chosen.shape[axis] - 1):
                spans.append(f"{word} {hit[0]} to {hit[-1]}")
        where = f", all in {' and '.join(spans)}," if spans else ""
        return f"{count:,} of the {chosen.size:,} elements of {self.name}{where} {'is' if count == 1 else 'are'}"

    def _wrong_value(self, wrong: Array) -> Finding:
        places = np.flatnonzero(wrong)
        picked = np.unique(places[np.linspace(0, len(places) - 1, _WITNESSES).astype(int)])
        witnesses = [tuple(map(int, np.unravel_index(place, wrong.shape))) for place in picked]
        first = witnesses[0]
        message = (
            f"{self._extent(wrong)} wrong. {self.name}{list(first)} is {self.actual[first]:.7g}, but should be "
            f"{self.expected.values[first]:.7g} ± {self.expected.tolerance[first]:.1g}."
        )
        if writer := self.last_writer(self.name, int(places[0])):
            message += f" It is stored on line {writer[1]}, by {writer[0]}."
        return Finding("wrong_value", None, message, self._explanation(wrong, witnesses))

    def _explanation(self, wrong: Array, witnesses: list[tuple[int, ...]]) -> str:
        values, tolerance = self.expected.values, self.expected.tolerance
        if not np.isfinite(self.actual[wrong]).all():
            return "NaN or infinity comes from garbage that was read, or from an overflow."

        def matches(index: tuple[int, ...], candidates: Array) -> Array:
            return abs(candidates - self.actual[index]) <= tolerance[index]

        if self.lookalikes:
            fitting = [
                [
                    text
                    for text, value in self.lookalikes(self.inputs, index).items()
                    if matches(index, np.asarray(value))
                ]
                for index in witnesses
            ]
            if common := [text for text in fitting[0] if all(text in others for others in fitting)]:
                return f"The wrong values equal {common[0]}."
        if np.median(abs(self.actual - values)[wrong]) < 0.01 * np.median(abs(values[wrong])):
            return "The values are close, but FP32 arithmetic is closer. Is something rounded to half precision?"
        if len(witnesses) > 1 and all(matches(index, values).any() for index in witnesses):
            home = np.unravel_index(abs(values - self.actual[witnesses[0]]).argmin(), values.shape)
            return f"That value belongs at {self.name}{list(map(int, home))}: right results are in the wrong places."
        if not self.actual[wrong].any():
            return "The wrong values are all zero."
        return "Check each index against its array's shape: row-major data is at `row * row_length + column`."
