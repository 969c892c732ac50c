"""Read which registers each statement of Triton's PTX uses, and replace statements in its text."""

import re
from collections.abc import Iterator, Mapping

from tensorcraft.sim.ptx import Scope, Statement

_NAME = re.compile(r"[%A-Za-z_$][\w$]*(?:\.[xyz]\b)?")
_NUMBER = re.compile(r"(?<![\w%$])\d\w*")
_RESULT = re.compile(r"\s*(?:\{[^}]*\}|[^,\[(]*)")  # the first operand, unless it is an address
_WITHOUT_RESULT = ("bra", "brx", "bar.sync", "bar.warp", "bar.arrive", "barrier", "call", "nanosleep")


def statements_in(scope: Scope) -> Iterator[Statement]:
    for item in scope.items:
        if isinstance(item, Scope):
            yield from statements_in(item)
        elif isinstance(item, Statement):
            yield item


def names_in(text: str) -> list[str]:
    return _NAME.findall(_NUMBER.sub("", text))


def results(statement: Statement) -> list[str]:
    return names_in(statement.operands[: _end_of_result(statement)])


def inputs(statement: Statement) -> list[str]:
    """With its guard."""
    return names_in(f"{statement.guard} {statement.operands[_end_of_result(statement) :]}")


def address(statement: Statement) -> list[str]:
    """The names between its square brackets."""
    return names_in(statement.operands.partition("[")[2].partition("]")[0])


def _end_of_result(statement: Statement) -> int:
    result = _RESULT.match(statement.operands)
    return result.end() if result and not statement.opcode.startswith(_WITHOUT_RESULT) else 0


def with_lines(ptx: str, replacements: Mapping[int, str]) -> str:
    """Each line keeps its number, by which the machine code refers to it."""
    return "\n".join(replacements.get(number, text) for number, text in enumerate(ptx.split("\n"), start=1))
