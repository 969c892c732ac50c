"""What went wrong with a kernel, in the form that every report shows."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

Kind = Literal[
    "compile", "refused", "launch", "wrong_value", "unwritten", "input_modified", "out_of_bounds",
    "misaligned", "uninitialized", "race", "barrier", "timeout", "technique", "slow", "unsupported",
    "invalid_pointer", "use_after_free",
]  # fmt: skip


@dataclass(frozen=True)
class Finding:
    kind: Kind
    line: int | None
    message: str
    advice: str = ""
    other_line: int | None = None
    callers: tuple[int, ...] = ()  # if the lines are in functions that the kernel calls: the lines of those calls

    @property
    def identity(self) -> tuple[str, frozenset[int | None]]:
        """Findings of one kind on the same line, or the same pair of lines, are reported once."""
        return self.kind, frozenset((self.line, self.other_line))

    def __str__(self) -> str:
        where = f"line {self.line}: " if self.line else ""
        return f"{where}{self.kind}: {self.message} {self.advice}".rstrip()


class KernelError(Exception):
    """A kernel could not be compiled or launched, or it misbehaved."""

    def __init__(self, findings: Finding | Iterable[Finding]) -> None:
        self.findings = [findings] if isinstance(findings, Finding) else list(findings)
        super().__init__(self.findings)

    def __str__(self) -> str:
        return "\n".join(map(str, self.findings))

    def _render_traceback_(self) -> list[str]:
        # IPython shows this in place of a traceback through code that the learner did not write.
        return ["KernelError", *map(str, self.findings)]
