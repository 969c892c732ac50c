"""A kernel's PTX or machine code (SASS), beside the source lines that it was compiled from."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, groupby
from typing import Any

from tensorcraft import display
from tensorcraft.runtime.compiling.compiler import CompiledKernel
from tensorcraft.runtime.compiling.nvdisasm import disassemble
from tensorcraft.sim import ptx

_NAME = re.compile(r"[\w$.]+")
_IMPLICIT_CARRY = re.compile(r"(?:\||, )%carry\b")  # an operand that the simulator's parser adds
_TARGET = re.compile(r"^\.target (\w+)", re.M)


@dataclass(frozen=True)
class Instruction:
    """`line` is the source line, or None for code that belongs to none. `labels` name this place in the code."""

    guard: str
    opcode: str
    operands: str
    line: int | None
    labels: tuple[str, ...] = ()

    def __str__(self) -> str:
        return " ".join(filter(None, (self.guard, self.opcode, self.operands))) + ";"


class Listing:
    """The instructions of one kernel, and of the functions that it calls, in the compiler's order.

    `listing[7]` is the part that comes from line 7. `in` and `count` search the instructions, and not the source.
    """

    def __init__(self, title: str, instructions: Iterable[Instruction], source: str) -> None:
        self._title, self._instructions, self._source = title, tuple(instructions), source

    @property
    def text(self) -> str:
        """The instructions alone, one on each line."""
        return "\n".join(map(str, self))

    @property
    def lines(self) -> list[int]:
        """The source lines that have instructions."""
        return sorted({instruction.line for instruction in self if instruction.line})

    def count(self, text: str) -> int:
        """How many instructions contain this text. One in a loop counts once."""
        return sum(text in str(instruction) for instruction in self)

    def __contains__(self, text: str) -> bool:
        return self.count(text) > 0

    def __iter__(self) -> Iterator[Instruction]:
        return iter(self._instructions)

    def __len__(self) -> int:
        return len(self._instructions)

    def __getitem__(self, line: int) -> "Listing":
        if not isinstance(line, int):
            raise TypeError("A listing is indexed by the number of a source line. For a string, use its `text`.")
        instructions = [instruction for instruction in self if instruction.line == line]
        return Listing(f"{self._title}, line {line}", instructions, self._source)

    def _context(self) -> dict[str, Any]:
        texts = dict(enumerate(re.split(r"\r\n|\r|\n", self._source), start=1))
        runs = groupby(self, key=lambda instruction: instruction.line)
        rows = [(line, texts.get(line or 0, "").strip(), list(run)) for line, run in runs]
        return {"title": self._title, "count": len(self), "rows": rows}

    def _repr_html_(self) -> str:
        return display.render("listing.html", **self._context())

    def __repr__(self) -> str:
        return display.render("listing.txt", **self._context())


def ptx_listing(kernel: CompiledKernel, source: str) -> Listing:
    """`source` is the text whose lines the PTX refers to. No file is read, so an empty `source` withholds it."""
    code: list[Instruction | str] = []
    for name, items in _functions_used(kernel).items():
        code.append(name)
        code += [item if isinstance(item, str) else _ptx_instruction(item) for item in items]
    return Listing(_title("PTX", kernel), _with_labels(code), source)


def sass_listing(kernel: CompiledKernel, source: str) -> Listing:
    """As `ptx_listing`. The cubin must have been assembled from the kernel's PTX with line information."""
    items = chain.from_iterable(_functions_used(kernel).values())
    source_lines = {item.ptx_line: int(item.line) or None for item in items if isinstance(item, ptx.Statement)}
    ptx_lines = sorted(source_lines)
    code: list[Instruction | str] = []
    is_from_source = True
    for item in disassemble(kernel.cubin, kernel.symbol):
        if isinstance(item, str):
            code.append(item)
            if item.startswith("$"):  # a subroutine; the assembler has its own, such as for the rare cases of division
                is_from_source = not item.startswith("$__internal")
        else:
            # The code that sets up a function refers to its heading. It goes with the first statement after that.
            following = ptx_lines[min(bisect_left(ptx_lines, item.ptx_line), len(ptx_lines) - 1)]
            line = source_lines[following] if is_from_source else None
            code.append(Instruction(item.guard, item.opcode, item.operands, line))
    return Listing(_title("SASS", kernel), _without_padding(_with_labels(code)), source)


def _title(language: str, kernel: CompiledKernel) -> str:
    target = _TARGET.search(kernel.ptx)
    return f"{language} of {kernel.name}" + (f" for {target[1]}" if target else "")


def _functions_used(kernel: CompiledKernel) -> dict[str, list[ptx.Statement | str]]:
    """The statements and labels of the kernel, and then of each function that it names, directly or not."""
    functions = ptx.parse(kernel.ptx).functions
    used: dict[str, list[ptx.Statement | str]] = {}
    waiting = [kernel.symbol]
    while waiting:
        name = waiting.pop(0)
        if name not in used:
            used[name] = list(_flattened(functions[name].body))
            operands = " ".join(item.operands for item in used[name] if isinstance(item, ptx.Statement))
            waiting += [word for word in _NAME.findall(operands) if word in functions]
    return used


def _flattened(scope: ptx.Scope) -> Iterator[ptx.Statement | str]:
    for item in scope.items:
        if isinstance(item, ptx.Scope):
            yield from _flattened(item)
        elif isinstance(item, ptx.Statement) and item.opcode.startswith("brx"):  # show its targets, not their table
            index, _, table = item.operands.rpartition(",")
            targets = scope.jump_tables.get(table.strip(), [table.strip()])
            yield replace(item, operands=f"{index}, {{{', '.join(targets)}}}")
        else:
            yield item


def _ptx_instruction(statement: ptx.Statement) -> Instruction:
    operands = _IMPLICIT_CARRY.sub("", " ".join(statement.operands.split()))
    guard = f"@{statement.guard}" if statement.guard else ""
    return Instruction(guard, statement.opcode, operands, int(statement.line) or None)


def _with_labels(code: list[Instruction | str]) -> list[Instruction]:
    """Gives each label to the instruction after it, if some instruction names the label."""
    named = set(_NAME.findall(" ".join(item.operands for item in code if isinstance(item, Instruction))))
    instructions: list[Instruction] = []
    labels: list[str] = []
    for item in code:
        if isinstance(item, Instruction):
            instructions.append(replace(item, labels=tuple(labels)))
            labels = []
        elif item in named:
            labels.append(item)
    return instructions


def _without_padding(instructions: list[Instruction]) -> list[Instruction]:
    """The assembler fills up the code with NOPs."""
    while instructions and instructions[-1].opcode == "NOP":
        instructions.pop()
    return instructions
