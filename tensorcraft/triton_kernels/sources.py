"""The Python behind a kernel: its own function, those that it calls, and their files or notebook cells."""

import linecache
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import triton
from triton.language import constexpr
from triton.runtime import JITFunction

from tensorcraft.findings import Finding
from tensorcraft.runtime.compiling.source_map import SourceMap

_TRITON_FOLDER = f"{Path(triton.__file__).parent}{os.sep}"
_FILE = re.compile(r'(\.file\s+(\d+)\s+")([^"]*)')
# Older versions of Triton name the callers of an inlined function only in a comment.
_CALLERS_IN_A_COMMENT = re.compile(r"(\.loc\s+\d+\s+\d+\s+\d+)\s*//[^\n@]*(@\[.*)")
# Within inline assembly, newer versions count the assembly's lines as if they were the next lines of Python.
_INLINE_ASSEMBLY = re.compile(r"// begin inline asm.*?// end inline asm", re.S)
_LOCATION = re.compile(r"\.loc\s.*")
_CALLER = re.compile(r"@\[ (.*?):(\d+):(\d+)")


def path_of(function: JITFunction) -> str:
    return function.fn.__code__.co_filename


def line_of(function: JITFunction) -> int:
    """Of its `def`, which follows its decorators."""
    return function.starting_line_number + len(function.raw_src) - len(function.src.splitlines())


def dependencies(roots: Iterable[Any]) -> list[Any]:
    """The user's `@triton.jit` functions and `tl.constexpr` globals that these values are, or that they refer to."""
    found: dict[int, Any] = {}
    pending = list(roots)
    while pending:
        value = pending.pop(0)
        if id(value) in found:
            continue
        if isinstance(value, constexpr):
            found[id(value)] = value
            pending.append(value.value)
        elif isinstance(value, JITFunction) and not path_of(value).startswith(_TRITON_FOLDER):
            found[id(value)] = value
            pending += _values_named_in(value.fn)
    return list(found.values())


def _values_named_in(function: Any) -> Iterator[Any]:
    yield from (cell.cell_contents for cell in function.__closure__ or ())
    names = _names_in(function.__code__)
    scopes = [function.__globals__]
    for scope in scopes:  # it grows by the modules in names such as `helpers.relu`
        for value in (scope[name] for name in names if name in scope):
            if not isinstance(value, ModuleType):
                yield value
            elif value.__name__.partition(".")[0] != "triton" and not any(vars(value) is seen for seen in scopes):
                scopes.append(vars(value))


def _names_in(code: CodeType) -> list[str]:
    inner = [name for constant in code.co_consts if isinstance(constant, CodeType) for name in _names_in(constant)]
    return [*code.co_names, *inner]


class PythonSources:
    """The files of some functions, as one text. The first is the kernel's, whose lines keep their numbers."""

    def __init__(self, functions: list[JITFunction]) -> None:
        self.functions = functions
        self._map = SourceMap()
        # Python's cache of lines has the cells of a notebook too.
        self._lines = {path: linecache.getlines(path) for path in map(path_of, functions)}
        self._own_lines = len(self._lines[path_of(functions[0])])
        for path, lines in self._lines.items():
            self._map.add(path, "".join(lines))

    @property
    def text(self) -> str:
        """To quote from. A line of another file has a number that is not its own, so a comment says where it is."""
        lines = enumerate(self._map.text.split("\n"), start=1)
        return "\n".join(
            f"{text}  # {self._place(number)}" if number > self._own_lines and text.strip() else text
            for number, text in lines
        )

    def number(self, function: JITFunction, line_in_function: int) -> int:
        return self._map.number(path_of(function), line_of(function) + line_in_function - 1)

    def relocate(self, ptx: str) -> str:
        """The work of Triton's own functions, such as `tl.sum`, counts for the line that calls them."""
        by_absolute_path = {Path(path).absolute(): path for path in self._lines}
        numbers = {}  # of the user's files, by their names

        def as_python_names_it(file: re.Match[str]) -> str:
            if path := by_absolute_path.get(Path(file[3]).absolute()):
                numbers[Path(path).name] = file[2]
            return file[1] + (path or file[3])

        def with_caller(location: re.Match[str]) -> str:
            for name, line, column in _CALLER.findall(location[2]):
                if name in numbers:
                    return f"{location[1]}, inlined_at {numbers[name]} {line} {column}"
            return location[0]

        ptx = _FILE.sub(as_python_names_it, ptx)
        ptx = _INLINE_ASSEMBLY.sub(lambda assembly: _LOCATION.sub("", assembly[0]), ptx)
        return self._map.relocate(_CALLERS_IN_A_COMMENT.sub(with_caller, ptx), is_users=lambda path: False)

    def in_kernels_file(self, finding: Finding) -> Finding:
        """A finding in another file names its place there, and gets the line of the kernel's file that calls it."""

        def is_own(line: int | None) -> bool:
            return line is not None and line <= self._own_lines

        line = next(filter(is_own, (finding.line, *finding.callers)), None)
        message = self._map.in_words(finding.message, 1)
        if finding.line and not is_own(finding.line):
            message = f"In {self._place(finding.line)}: {message}"
        return replace(
            finding,
            line=line,
            message=message,
            other_line=finding.other_line if is_own(finding.other_line) else None,
            callers=tuple(caller for caller in finding.callers if is_own(caller) and caller != line),
        )

    def _place(self, number: int) -> str:
        path, line = self._map.place(number)
        function = max(
            (function for function in self.functions if self.number(function, 1) <= number),
            key=lambda function: self.number(function, 1),
            default=self.functions[0],
        )
        # The name of a cell's file would mean nothing to the user.
        where = path if Path(path).is_file() and "ipykernel_" not in path else f"the cell of `{function.__name__}`"
        return f"line {line} of {where}"
