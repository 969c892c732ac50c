"""What the simulator saw of one launch."""

from collections.abc import Callable
from typing import Any

from tensorcraft import display
from tensorcraft.runtime.backend import Launch
from tensorcraft.runtime.simulated import simulate_launch
from tensorcraft.sim.counters import Counts, Traffic


def _global(counts: Counts) -> Traffic:
    return counts.global_loads + counts.global_stores


def _shared(counts: Counts) -> Traffic:
    return counts.shared_loads + counts.shared_stores


_COLUMNS: dict[str, Callable[[Counts], float]] = {
    "global requests": lambda counts: _global(counts).requests,
    "sectors a request": lambda counts: _global(counts).sectors / max(1, _global(counts).requests),
    "shared requests": lambda counts: _shared(counts).requests,
    "bank conflicts": lambda counts: _shared(counts).conflicts,
    "divergent branches": lambda counts: counts.divergent_branches,
    "barriers": lambda counts: counts.barriers,
    "FLOPs": lambda counts: counts.flops,
}


class Trace:
    """`findings` lists the faults. `lines` has the counters of each source line, and `total` their sum."""

    def __init__(self, source: str, launch: Launch) -> None:
        outcome = simulate_launch(launch, count=True)
        self.source, self.geometry = source, launch.geometry
        named = zip(launch.kernel.parameters, launch.arguments, strict=True)
        self.arrays = {parameter.name: array for parameter, array in named if parameter.is_pointer}
        self.findings, self.printed = outcome.findings, outcome.printed
        self.lines, self.total = outcome.lines, Counts.sum(outcome.lines.values())
        self.accesses = outcome.accesses

    def _table(self) -> tuple[list[str], list[tuple[int, list[str], str]]]:
        columns = {name: count for name, count in _COLUMNS.items() if count(self.total)}
        rows = []
        for number, text in enumerate(self.source.split("\n"), start=1):
            values = [count(self.lines.get(number, Counts())) for count in columns.values()]
            if any(values):
                rows.append((number, [display.number(value) if value else "" for value in values], text.strip()))
        return list(columns), rows

    def _context(self) -> dict[str, Any]:
        columns, rows = self._table()
        findings = display.quoted(self.findings, self.source)
        return {
            "geometry": self.geometry,
            "columns": columns,
            "rows": rows,
            "findings": findings,
            "printed": self.printed,
        }

    def _repr_html_(self) -> str:
        return display.render("trace.html", **self._context())

    def __repr__(self) -> str:
        return display.render("trace.txt", **self._context())
