"""What each call of a generation cost, and whose kernel ran."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

YOURS, MODEL_ANSWER, LIBRARY = "yours", "model answer", "library"


class Cost(NamedTuple):
    """A GPU gives the first, and the simulator the others."""

    seconds: float = 0
    instructions: float = 0  # of warps
    bytes: float = 0  # in the sectors of global memory that were loaded and stored


@dataclass(frozen=True)
class Call:
    step: str
    kernel: str  # an exercise, or the library's operator
    whose: str
    cost: Cost | None


@dataclass(frozen=True)
class Row:
    """A step's calls in one pass, over all layers."""

    step: str
    kernel: str
    whose: str
    calls: int
    cost: Cost


class Measure(NamedTuple):
    """How a field of a cost is shown."""

    heading: str
    field: str
    unit: float

    def of(self, *rows: Row) -> float:
        return sum(getattr(row.cost, self.field) for row in rows) / self.unit


TIMED = (Measure("microseconds", "seconds", 1e-6),)
COUNTED = (Measure("warp instructions", "instructions", 1), Measure("kB of global traffic", "bytes", 1e3))


def mean_rows(passes: list[list[Call]]) -> list[Row]:
    costs = defaultdict(list)
    for call in (call for calls in passes for call in calls):
        costs[call.step, call.kernel, call.whose].append(call.cost or Cost())
    return [
        Row(*key, len(each) // len(passes), Cost(*(sum(part) / len(passes) for part in zip(*each, strict=True))))
        for key, each in costs.items()
    ]
