"""What the simulator saw of one launch."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from tensorcraft import display
from tensorcraft.comparison import Comparison, Side
from tensorcraft.counter_names import LINE_COLUMNS
from tensorcraft.perf.trace_diagnosis import DeferredDiagnosis, TraceDiagnosis
from tensorcraft.runtime.backends.backend import Launch
from tensorcraft.runtime.backends.simulated import simulate_launch
from tensorcraft.runtime.occupancy import DEFAULT_GPU, GPUS, Occupancy
from tensorcraft.sim.counters import Counts

if TYPE_CHECKING:
    from tensorcraft.perf.diagnosis import Diagnosis


class Trace:
    """`findings` lists what the sanitizer found. `lines` has the counters of each source line, and `total` their sum.

    `finished` is false if the run was stopped. `accesses` are the first block's, and `log` has its faulty ones too.
    `registers`, `spilled` and `occupancy` are those on the chosen GPU.
    """

    def __init__(self, source: str, launch: Launch, occupancy: Occupancy | None = None, stage: str = "") -> None:
        deferred = DeferredDiagnosis(launch, source)
        outcome = simulate_launch(launch, count=True)
        self._deferred = deferred if outcome.finished and not outcome.findings else None
        self._cost, self._stage = outcome.cost, stage
        self.name, self.source, self.geometry = launch.kernel.name, source, launch.geometry
        self.kernel = launch.kernel
        named = zip(launch.kernel.parameters, launch.arguments, strict=True)
        self.arrays = {parameter.name: array for parameter, array in named if parameter.is_pointer}
        self.findings, self.printed = outcome.findings, outcome.printed
        self.lines, self.total = outcome.lines, Counts.sum(outcome.lines.values())
        self.finished, self.log = outcome.finished, outcome.accesses
        self.accesses = [access for access in self.log if not access.fault]
        self.occupancy = occupancy or Occupancy.of(launch.kernel, launch.geometry, GPUS[DEFAULT_GPU])
        self.registers, self.spilled = self.occupancy.registers, self.occupancy.spilled

    @property
    def diagnoses(self) -> list["Diagnosis"]:
        """The lines that would cost most if such blocks filled an H100, up to three. A run with errors has none."""
        return self._diagnosis.diagnoses

    def beside(self, other: "Trace", names: Sequence[str] | None = None) -> Comparison:
        """Both traces' counters, resources and diagnoses, with the change from this one to the other."""
        if not isinstance(other, Trace):
            raise TypeError(f"beside takes another trace, not {type(other).__name__}.")
        if names is None:
            names = [trace._stage or trace.name for trace in (self, other)]
            if names[0] == names[1]:
                names = ["first", "second"]
        if not isinstance(names, list | tuple) or len(names) != 2:
            raise TypeError('names must be two names, such as ("before", "after").')
        return Comparison(self._side(names[0]), other._side(names[1]))

    def _side(self, name: str) -> Side:
        errors = display.quoted(self.findings, self.source)
        return Side(str(name), self.geometry, self.total, self.occupancy, errors, self.finished, self._diagnosis)

    @cached_property
    def _diagnosis(self) -> TraceDiagnosis:
        return self._deferred.work_out(self._cost) if self._deferred else TraceDiagnosis()

    def text_of(self, line: int) -> str:
        """Empty where the source is withheld."""
        return dict(enumerate(self.source.split("\n"), start=1)).get(line, "").strip()

    def _context(self) -> dict[str, Any]:
        columns = [column for column in LINE_COLUMNS if column.cell(self.total)]

        def cells(counts: Counts) -> list[str]:
            return [column.cell(counts) for column in columns]

        rows = [(line, cells(self.lines[line]), self.text_of(line)) for line in sorted(self.lines) if line]
        rows = [row for row in rows if any(row[1])]
        return {
            "geometry": self.geometry,
            "occupancy": self.occupancy,
            "columns": columns,
            "rows": [*rows, ("all", cells(self.total), "")] if len(rows) > 1 else rows,
            "has_source": bool(self.source),
            "findings": display.quoted(self.findings, self.source),
            "diagnosis": self._diagnosis,
            "finished": self.finished,
            "printed": self.printed,
        }

    def _repr_html_(self) -> str:
        return display.render("trace.html", **self._context())

    def __repr__(self) -> str:
        return display.render("trace.txt", **self._context())
