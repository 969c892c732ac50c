"""Estimate a program's launches, for its events and for `--trace`."""

from collections import defaultdict
from collections.abc import Hashable
from typing import TYPE_CHECKING

from tensorcraft import display
from tensorcraft.findings import KernelError
from tensorcraft.perf import h100
from tensorcraft.perf.sampled_launches import sampling
from tensorcraft.programs.report import Report, Stack
from tensorcraft.runtime.backends.backend import Launch
from tensorcraft.sim.launch import simulation_budget

if TYPE_CHECKING:
    from tensorcraft.perf.estimate import Estimate

_MOST_ESTIMATES = 3  # of one kernel with one geometry. With further arguments, it takes as long as with the last ones.
_BUDGET = 2


def call_text(launch: Launch) -> str:
    """As in the source: `add<<<4, 256>>>`."""

    def extents(x: int, y: int, z: int) -> str:
        return f"({x}, {y}, {z})" if z > 1 else f"({x}, {y})" if y > 1 else str(x)

    geometry = launch.geometry
    shared = f", {geometry.shared}" if geometry.shared else ""
    return f"{launch.kernel.name}<<<{extents(*geometry.grid)}, {extents(*geometry.block)}{shared}>>>"


class LaunchTimes:
    def __init__(self, report: Report, traces: bool) -> None:
        self.are_needed = traces  # or from the first event on that can be timed
        self.without_estimate: set[str] = set()  # the kernels' names
        self._report, self._traces = report, traces
        self._seconds: defaultdict[Hashable, dict[Hashable, float]] = defaultdict(dict)

    def seconds(self, launch: Launch, arguments: Hashable, stack: Stack) -> float:
        """Call it before the launch runs, and changes its inputs."""
        if not self.are_needed:
            return 0
        known = self._seconds[launch.kernel.symbol, launch.module, launch.geometry]
        if arguments not in known and len(known) < _MOST_ESTIMATES:
            estimate = self._estimate(launch)
            if self._traces and not known:
                self._report.show(self._trace(launch, estimate, stack))
            known[arguments] = h100.NEXT_LAUNCH_SECONDS + (estimate.launches[0][1] if estimate else 0)
        return known.get(arguments) or next(reversed(known.values()))

    def _estimate(self, launch: Launch) -> "Estimate | None":
        from tensorcraft.perf.estimate import Estimate  # most programs time nothing

        if not launch.kernel.cubin:
            self.without_estimate.add(launch.kernel.name)
            return None
        try:
            with simulation_budget(_BUDGET), sampling() as launches:
                launches.add(launch)
        except KernelError:
            self.without_estimate.add(launch.kernel.name)
            return None
        return Estimate(launches.samples, self._report.source_map.text)

    def _trace(self, launch: Launch, estimate: "Estimate | None", stack: Stack) -> str:
        line, source_map = self._report.line_of(stack), self._report.source_map
        diagnoses = estimate.diagnoses if estimate else []
        return display.render(
            "program_trace.txt",
            place=source_map.place(line) if line else None,
            call=call_text(launch),
            estimate=estimate,
            is_separate=not launch.kernel.cubin,
            caveats=[source_map.in_words(caveat, line) for caveat in (estimate.caveats if estimate else [])],
            diagnoses=[self._report.text_of(diagnosis.finding, label=diagnosis.kind) for diagnosis in diagnoses],
        )
