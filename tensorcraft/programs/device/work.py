"""What a stream or a graph runs: a launch, a copy, a host function."""

from collections.abc import Callable
from dataclasses import dataclass, field

from tensorcraft.programs.device.intervals import Intervals
from tensorcraft.programs.report import Stack


@dataclass(frozen=True)
class Footprint:
    reads: Intervals = field(default_factory=Intervals)
    writes: Intervals = field(default_factory=Intervals)
    atomics: Intervals = field(default_factory=Intervals)

    def conflict(self, other: "Footprint") -> int | None:
        """An address that both use, and that at least one of them changes. Two atomics do not conflict."""
        pairs = [
            pair
            for one, another in ((self, other), (other, self))
            for pair in ((one.writes, another.reads), (one.writes, another.atomics), (one.atomics, another.reads))
        ]
        common = (mine.first_common(theirs) for mine, theirs in [(self.writes, other.writes), *pairs])
        return next(filter(None, common), None)


@dataclass(frozen=True)
class Effects:
    seconds: float = 0
    engine: str | None = None  # the part of the GPU that it takes for itself meanwhile
    footprint: Footprint = field(default_factory=Footprint)
    on_host: Footprint = field(
        default_factory=Footprint
    )  # the pinned or managed memory that host code must leave alone
    printed: str = ""
    error: str = ""  # that the host gets once it has waited for this work, and from then on
    children: tuple["Work", ...] = ()  # that a kernel or a conditional node has started; they come next in its stream.


@dataclass(frozen=True)
class Work:
    type: str  # of its node in a graph, such as "cudaGraphNodeTypeKernel"
    name: str  # for a finding, such as "the copy"
    stack: Stack
    run: Callable[[], Effects]
