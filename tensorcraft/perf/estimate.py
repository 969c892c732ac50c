"""The estimated time of one launch or of several in a row, and what limits it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from tensorcraft import display
from tensorcraft.display.status import working
from tensorcraft.perf import h100
from tensorcraft.perf.diagnosis import Diagnosis, diagnose
from tensorcraft.perf.launch_time import busy_seconds, launch_seconds
from tensorcraft.perf.pipes import Unit
from tensorcraft.perf.sampled_launches import missing_indices, sampling
from tensorcraft.perf.sampling import Sample
from tensorcraft.perf.workload import Workload, describe
from tensorcraft.runtime.backends.interop import to_host
from tensorcraft.runtime.occupancy import Occupancy

LATENCY, LAUNCH = "latency", "launch overhead"  # the limiters that are no unit
_BUSY = 0.6  # if no unit is this busy, the warps are mostly waiting
_LINES_SHOWN = 3
_LEAST_SHARE_SHOWN = 0.05


@dataclass(frozen=True)
class _Timed:
    name: str
    source: str
    grid_blocks: int
    workload: Workload
    seconds: float  # without the launch's overhead

    @classmethod
    def of(cls, sample: Sample, source: str, least_waves: int) -> "_Timed":
        workload = describe(sample)
        least_blocks = least_waves * h100.SMS * workload.occupancy.blocks
        workload = replace(workload, blocks=max(workload.blocks, least_blocks))
        timed = cls(
            sample.launch.kernel.name, source, sample.launch.geometry.blocks, workload, launch_seconds(workload)
        )
        return _longest([timed, cls.of(sample.outlier, source, least_waves=0)]) if sample.outlier else timed


class Estimate:
    """`seconds` is the time on an H100, and `shares` says for which part of it each unit is busy.

    `limiter` is the busiest unit, or "latency", or "launch overhead". `diagnoses` has the lines that cost most, and
    `caveats` says why the sampled blocks may not stand for the others.
    """

    def __init__(self, samples: Sequence[Sample], source: str | Sequence[str] = "", *, least_waves: int = 0) -> None:
        """`source` is that of all samples, or of each. A grid of fewer than `least_waves` gets more of its blocks."""
        sources = [source] * len(samples) if isinstance(source, str) else source
        self._launches = [_Timed.of(*pair, least_waves) for pair in zip(samples, sources, strict=True)]
        self._overhead = h100.FIRST_LAUNCH_SECONDS + h100.NEXT_LAUNCH_SECONDS * (len(samples) - 1)
        self.seconds = float(self._overhead + sum(launch.seconds for launch in self._launches))
        caveats = [caveat for sample in samples for caveat in sample.caveats]
        self.caveats = list(dict.fromkeys([*caveats, *missing_indices(samples)]))

    @property
    def launches(self) -> list[tuple[str, float]]:
        """Each launch's kernel and its seconds, in order. They leave out the overhead of launching."""
        return [(launch.name, launch.seconds) for launch in self._launches]

    @property
    def occupancy(self) -> Occupancy:
        """Of the longest launch."""
        return _longest(self._launches).workload.occupancy

    @cached_property
    def shares(self) -> dict[str, float]:
        """The busiest unit comes first."""
        busy = [busy_seconds(launch.workload) for launch in self._launches]
        shares = {str(unit): sum(seconds[unit] for seconds in busy) / self.seconds for unit in Unit}
        return {unit: float(shares[unit]) for unit in sorted(shares, key=shares.__getitem__, reverse=True)}

    @property
    def notable_shares(self) -> dict[str, float]:
        return {unit: share for unit, share in self.shares.items() if share >= _LEAST_SHARE_SHOWN}

    @property
    def limiter(self) -> str:
        if 2 * self._overhead > self.seconds:
            return LAUNCH
        unit, share = next(iter(self.shares.items()))
        return unit if share >= _BUSY else LATENCY

    @property
    def diagnoses(self) -> list[Diagnosis]:
        return [diagnosis for _, diagnosis in self._diagnosed]

    @property
    def quoted_diagnoses(self) -> list[tuple[str, list[display.Quoted]]]:
        """For the templates: each one's heading, and its finding with the source line unless that is withheld."""

        def heading(launch: _Timed, diagnosis: Diagnosis) -> str:
            line = "" if launch.source else f" on line {diagnosis.line}"
            kernel = f" in {launch.name}" if len(self._by_kernel) > 1 else ""
            return diagnosis.kind + line + kernel

        return [
            (heading(launch, diagnosis), display.quoted([diagnosis.finding], launch.source))
            for launch, diagnosis in self._diagnosed
        ]

    @cached_property
    def _by_kernel(self) -> list[list[_Timed]]:
        groups = defaultdict(list)
        for launch in self._launches:
            groups[launch.name, launch.source].append(launch)
        return list(groups.values())

    @cached_property
    def _diagnosed(self) -> list[tuple[_Timed, Diagnosis]]:
        """A fix helps every launch of its kernel. The longest of them stands for the others."""
        found = []
        for launches in self._by_kernel:
            longest = _longest(launches)
            its_part = longest.seconds / sum(launch.seconds for launch in launches)
            found += [(longest, each) for each in diagnose(longest.workload, longest.seconds, its_part * self.seconds)]
        return sorted(found, key=lambda pair: -pair[1].priority)[:_LINES_SHOWN]

    def _render(self, template: str) -> str:
        longest = _longest(self._launches)
        return display.render(
            template,
            estimate=self,
            kernels=[(same[0].name, len(same), sum(launch.seconds for launch in same)) for same in self._by_kernel],
            overhead=self._overhead,
            shares=self.notable_shares,
            longest=f"{longest.name}: " if len(self._by_kernel) > 1 else "",
            idle_sms=max(0, h100.SMS - longest.grid_blocks),
            sms=h100.SMS,
        )

    def _repr_html_(self) -> str:
        return self._render("estimate.html")

    def __repr__(self) -> str:
        return self._render("estimate.txt")


def _longest(launches: Sequence[_Timed]) -> _Timed:
    return max(launches, key=lambda launch: launch.seconds)


def estimate(function: Callable[..., object], /, *arguments: Any, **options: Any) -> Estimate:
    """Estimate the time on an H100 of all that `function(*arguments, **options)` launches, one after the other.

    The function may be an operator, as in `estimate(tc.gemm, a, b)`, or your own, which launches kernels and calls
    operators on NumPy arrays. They are only sampled, so they compute no results, and they change no array.
    """
    if not callable(function):
        raise TypeError(f"estimate takes a function and its arguments, not {type(function).__name__}.")
    on_host = {name: to_host(option) for name, option in options.items()}
    with working("Estimating"):
        with sampling() as launches:
            function(*map(to_host, arguments), **on_host)
        if not launches.samples:
            raise ValueError("There is nothing to estimate: the function launched no kernel on NumPy arrays.")
        return Estimate(launches.samples, launches.sources)
