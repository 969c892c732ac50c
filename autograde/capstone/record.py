"""What `generate` gives, and how it reads as text."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from autograde.capstone.costs import COUNTED, TIMED, Call, Measure, Row, mean_rows
from tensorcraft import display
from tensorcraft.runtime.devices import Device

if TYPE_CHECKING:
    from tensorcraft.plots.picture import Picture

Phase = Literal["prefill", "decode"]


@dataclass(frozen=True, repr=False)
class Generation:
    text: str  # with the prompt
    tokens: list[int]  # the new ones
    logits: Any  # a row for each of them
    device: Device
    passes: list[list[Call]]  # likewise
    set_aside: dict[str, str]  # exercises, each with the reason

    def rows(self, phase: Phase) -> list[Row]:
        """Of the prompt's pass, or the mean of the later ones."""
        if phase not in ("prefill", "decode"):
            raise ValueError(f'phase must be "prefill" or "decode", not {phase!r}')
        return mean_rows(self.passes[:1] if phase == "prefill" else self.passes[1:])

    @property
    def _measures(self) -> tuple[Measure, ...]:
        if self.passes[0][0].cost is None:
            return ()
        return TIMED if self.device.backend == "gpu" else COUNTED

    @property
    def _provenance(self) -> str:
        if self.device.backend == "gpu":
            return f"Timed by device events on the {self.device}, without the host's time between launches."
        return "Work counted by the simulator. These are not times: those need a GPU."

    def picture(self, phase: Phase = "decode") -> "Picture":
        """Each step's cost in one pass, coloured by whose kernel ran."""
        from autograde.capstone.chart import chart  # matplotlib is slow to import

        return chart(phase, self.rows(phase), self._measures, self._provenance)

    def _table(self, phase: Phase) -> list[str]:
        rows, headings = self.rows(phase), [measure.heading for measure in self._measures]

        def line(step: str, kernel: str, whose: str, calls: object, cells: list[str]) -> str:
            return f"{step:15}{kernel:20}{whose:13}{calls:>5}" + "".join(f"{cell:>22}" for cell in cells)

        def summed(*rows: Row) -> list[str]:
            return [display.number(measure.of(*rows)) for measure in self._measures]

        body = [line(row.step, row.kernel, row.whose, row.calls, summed(row)) for row in rows]
        total = line("total", "", "", sum(row.calls for row in rows), summed(*rows))
        return ["", line(phase.upper(), "kernel", "whose", "calls", headings), *body, total] if rows else []

    def __repr__(self) -> str:
        lines = [repr(self.text), *self._table("prefill"), *self._table("decode"), ""]
        lines += [self._provenance] * bool(self._measures)
        lines += [f"{exercise} was set aside. {reason}" for exercise, reason in self.set_aside.items()]
        return "\n".join(lines).rstrip()
