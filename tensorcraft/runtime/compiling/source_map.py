"""Number the lines of several source files as those of one text.

The simulator, the traces and the estimates know a line by its number alone. So the user's files are laid end to end,
and the PTX is changed to refer to that text. A report turns each number back into a file and a line.
"""

import os
import re
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from tensorcraft.findings import Finding
from tensorcraft.sim.ptx import SOURCE_NAME

_FILE = re.compile(r'^[ \t]*\.file\s+(\d+)\s+"([^"]*)".*', re.M)
_LOCATION = re.compile(r"(\.loc\s+|inlined_at\s+)(\d+)\s+(\d+)")
_LINE_IN_A_MESSAGE = re.compile(r"\b([Ll]ine) (\d+)\b")
_JOINED_FILE = 0  # the number of the joined text in the PTX; compilers count their files from 1


class SourceMap:
    def __init__(self) -> None:
        self._texts: dict[str, str] = {}  # by path
        self._lines_before: dict[str, int] = {}
        self._line_count = 0

    @property
    def text(self) -> str:
        return "\n".join(self._texts.values())

    def add(self, path: str, text: str) -> None:
        if path not in self._texts:
            self._texts[path] = text
            self._lines_before[path] = self._line_count
            self._line_count += text.count("\n") + 1

    def add_file(self, path: str) -> None:
        if path not in self._texts:
            self.add(path, Path(path).read_text(encoding="utf-8-sig", errors="replace"))

    def relocate(self, ptx: str, is_users: Callable[[str], bool]) -> str:
        """Add the user's files that the PTX names, and give the PTX with their new lines. Its own lines stay."""
        lines_before = {}
        for number, path in _FILE.findall(ptx):
            path = path if path in self._texts else os.path.realpath(path)
            if path in self._texts or is_users(path):
                self.add_file(path)
                lines_before[number] = self._lines_before[path]

        def relocated(location: re.Match[str]) -> str:
            directive, file, line = location.groups()
            if file not in lines_before or line == "0":  # 0 is code that has no line
                return location[0]
            return f"{directive}{_JOINED_FILE} {lines_before[file] + int(line)}"

        return _LOCATION.sub(relocated, _FILE.sub("", ptx)) + f'\n.file {_JOINED_FILE} "{SOURCE_NAME}"\n'

    def __contains__(self, path: str) -> bool:
        return path in self._texts

    def number(self, path: str, line: int) -> int:
        return self._lines_before[path] + line

    def place(self, number: int) -> tuple[str, int]:
        """The file and the line that a number stands for."""
        paths = list(self._lines_before)
        path = paths[bisect_left(list(self._lines_before.values()), number) - 1]
        return shown_path(path), number - self._lines_before[path]

    def in_words(self, message: str, number: int | None) -> str:
        """A message about the line `number`, with each other line that it names as its own file counts it."""
        own_file = self.place(number)[0] if number else None

        def renumbered(mention: re.Match[str]) -> str:
            file, line = self.place(int(mention[2]))
            return f"{mention[1]} {line}" if file == own_file else f"{mention[1]} {line} of {file}"

        return _LINE_IN_A_MESSAGE.sub(renumbered, message) if self._texts else message

    def with_own_lines(self, finding: Finding) -> Finding:
        return replace(finding, message=self.in_words(finding.message, finding.line))


def shown_path(path: str) -> str:
    """Relative to the working folder if it lies there."""
    return os.path.relpath(path) if Path(path).is_relative_to(Path.cwd()) else path
