"""Tell the user what a run finds, each finding with its file and line, as a compiler would."""

import os
import re
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from tensorcraft import display
from tensorcraft.findings import Finding
from tensorcraft.runtime.compiling.source_map import SourceMap

Stack = tuple[int, ...]  # the return addresses of a call in the host code, innermost first

_MAX_SHOWN = 20
_FIRST_PROGRESS_SECONDS = 15.0
_PLACE = re.compile(r"^(.*):([1-9]\d*)", re.M)
_ALLOCATION = re.compile(r"allocation#(\d+)")
_ALLOCATED_POINTER = re.compile(r"cuda\w*(?:Malloc|HostAlloc)[^&;,]*&\s*(\w+(?:(?:\.|->)\w+)*)\s*\)*\s*,")


class Report:
    def __init__(self, executable: Path, source_map: SourceMap, show: Callable[[str], None]) -> None:
        self.source_map = source_map
        self.findings: dict[object, Finding] = {}
        self.show = show
        self.line_of = cache(lambda stack: _users_line(executable, source_map, stack))
        self._notes: set[str] = set()
        self._allocations: list[Stack] = []
        self._launches, self._started, self._next_progress = 0, time.monotonic(), _FIRST_PROGRESS_SECONDS

    def name_allocation(self, stack: Stack) -> str:
        """A name that a finding replaces with that of the program's own pointer, which takes time to look up."""
        self._allocations.append(stack)
        return f"allocation#{len(self._allocations)}"

    def _pointers_name(self, mention: re.Match[str]) -> str:
        line = self.line_of(self._allocations[int(mention[1]) - 1])
        pointer = _ALLOCATED_POINTER.search(self.source_map.text.split("\n")[line - 1]) if line else None
        return pointer[1] if pointer else f"allocation_{mention[1]}"

    def add(self, finding: Finding, context: Sequence[str] = ()) -> None:
        """A finding of the same kind on the same lines is shown once. `context` has sentences on how it came about."""
        identity = finding.identity if finding.line else finding.message
        if identity not in self.findings:
            self.findings[identity] = finding
            if len(self.findings) <= _MAX_SHOWN:
                self.show(self.text_of(finding, context))

    def note(self, text: str) -> None:
        """Each is shown once."""
        if text not in self._notes:
            self._notes.add(text)
            self.show(f"tensorcraft: {text}")

    def count_launch(self) -> None:
        """A long launch has a status line. Many short ones get a line now and then, at ever longer intervals."""
        self._launches += 1
        seconds = time.monotonic() - self._started
        if self._launches > 1 and seconds > self._next_progress:
            self._next_progress = 2 * seconds
            self.note(f"Still running, at launch {self._launches:,} after {seconds:.0f} s.")

    def text_of(self, finding: Finding, context: Sequence[str] = (), label: str = "") -> str:
        def in_words(text: str) -> str:
            return self.source_map.in_words(_ALLOCATION.sub(self._pointers_name, text), finding.line)

        (quoted,) = display.quoted([finding], self.source_map.text)
        return display.render(
            "program_finding.txt",
            place=self.source_map.place(finding.line) if finding.line else None,
            label=label or finding.kind,
            finding=replace(finding, message=in_words(finding.message), advice=in_words(finding.advice)),
            lines=[(self.source_map.place(number)[1], text) for number, text in quoted.lines],
            context=in_words(" ".join(context)),
        )

    def on_line(self, stack: Stack) -> str:
        """To end a sentence such as "It was freed"."""
        line = self.line_of(stack)
        return f" on line {line}" if line else ""


def _users_line(executable: Path, source_map: SourceMap, stack: Stack) -> int | None:
    """The innermost line of the user's own files in a call stack."""
    calls = [hex(address - 1) for address in stack if address]  # a return address lies after its call
    if not calls:
        return None
    places = subprocess.check_output(["addr2line", "--inlines", "--exe", executable, *calls], errors="replace")
    for path, line in _PLACE.findall(places):
        if os.path.realpath(path) in source_map:
            return source_map.number(os.path.realpath(path), int(line))
    return None
