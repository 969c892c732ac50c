"""Streams and events: what is ordered after what, and how long it all would take.

Work runs as soon as it is submitted, which is one of the orders that CUDA allows. But it counts as pending until the
host has waited for it. Only then does the host get its output and its errors, and until then it can race with the host
or with other streams.
"""

from collections import defaultdict, deque
from dataclasses import dataclass, field
from itertools import count, islice

from tensorcraft.findings import Finding
from tensorcraft.programs.device.graphs import Capture, Node
from tensorcraft.programs.device.host_guard import Guard, HostGuard
from tensorcraft.programs.device.memory import Memory
from tensorcraft.programs.device.work import Effects, Work
from tensorcraft.programs.report import Report

NON_BLOCKING = 1  # cudaStreamNonBlocking
_MOST_COMPARED = 32  # of a stream's latest operations, with each new one in another stream


@dataclass(frozen=True)
class Moment:
    """A vector clock: for each stream, the number of its last operation that is complete by then. And a time."""

    done: dict["Stream", int] = field(default_factory=dict)
    seconds: float = 0

    def __or__(self, other: "Moment") -> "Moment":
        later = {stream: number for stream, number in other.done.items() if number > self.done.get(stream, 0)}
        return Moment(self.done | later, max(self.seconds, other.seconds))


@dataclass(eq=False)
class Stream:
    flags: int = 0
    priority: int = 0
    end: Moment = field(default_factory=Moment)  # of all that has been submitted
    capture: Capture | None = None
    last_nodes: tuple[Node, ...] = ()  # during a capture: those that the next node depends on


@dataclass(eq=False)
class Event:
    is_timed: bool
    moment: Moment | None = None  # of its latest recording
    capture: Capture | None = None  # if that was captured
    last_nodes: tuple[Node, ...] = ()


@dataclass(frozen=True)
class _Operation:
    number: int
    work: Work
    effects: Effects
    guards: list[Guard]


class Streams:
    def __init__(self, memory: Memory, report: Report) -> None:
        self.default = Stream()
        self.created: list[Stream] = []
        self.guard = HostGuard(memory, report)
        self.error = ""  # of a kernel that the host has waited for; every later call returns it
        self._memory, self._report = memory, report
        self._host = Moment()
        self._pending: defaultdict[Stream, deque[_Operation]] = defaultdict(deque)
        self._numbers = count(1)
        self._engines_free_at: defaultdict[str, float] = defaultdict(float)
        self._has_failed = False

    @property
    def holds_output(self) -> bool:
        return any(operation.effects.printed for operations in self._pending.values() for operation in operations)

    def next_start(self, stream: Stream) -> Moment:
        """The default stream waits for all others, and they for it, unless they are non-blocking."""
        start = stream.end | self._host
        if stream is self.default:
            for other in self._pending:
                if not other.flags & NON_BLOCKING:
                    start |= other.end
        elif not stream.flags & NON_BLOCKING:
            start |= self.default.end
        return start

    def run(self, stream: Stream, work: Work) -> None:
        waiting = [work]
        while waiting and not self._has_failed:
            waiting += reversed(self._run_one(stream, waiting.pop()).children)

    def _run_one(self, stream: Stream, work: Work) -> Effects:
        start = self.next_start(stream)
        if work.type == "cudaGraphNodeTypeHost":
            self.wait_until(start)  # it is host code, and may use the stream's results
        effects = work.run()
        self._has_failed = bool(effects.error)
        self._look_for_races(start, work, effects)

        operation = _Operation(next(self._numbers), work, effects, self.guard.protect(work, effects.on_host))
        self._pending[stream].append(operation)
        end = max(start.seconds, self._engines_free_at[effects.engine] if effects.engine else 0) + effects.seconds
        if effects.engine:
            self._engines_free_at[effects.engine] = end
        stream.end = Moment(start.done | {stream: operation.number}, end)
        return effects

    def is_pending(self, moment: Moment) -> bool:
        """Whether some work before this moment may still be running, as far as the host knows."""
        return any(operations[0].number <= moment.done.get(stream, 0) for stream, operations in self._pending.items())

    def wait_for_all(self) -> None:
        for stream in list(self._pending):
            self._host |= stream.end
        self.wait_until(self._host)
        self._host = Moment(seconds=self._host.seconds)  # nothing is pending, so no clock has anything to say

    def wait_until(self, moment: Moment) -> None:
        """The host waits."""
        self._host |= moment
        complete = []
        for stream, operations in list(self._pending.items()):
            while operations and operations[0].number <= self._host.done.get(stream, 0):
                complete.append(operations.popleft())
            if not operations:
                del self._pending[stream]
        self.guard.lift([guard for operation in complete for guard in operation.guards])
        for operation in sorted(complete, key=lambda operation: operation.number):
            self._memory.host.print(operation.effects.printed)
            self.error = self.error or operation.effects.error

    def reset(self) -> None:
        self.wait_for_all()
        self.error, self._has_failed = "", False

    def _look_for_races(self, start: Moment, work: Work, effects: Effects) -> None:
        for stream, operations in self._pending.items():
            for earlier in islice(reversed(operations), _MOST_COMPARED):
                if earlier.number <= start.done.get(stream, 0):
                    break
                if address := effects.footprint.conflict(earlier.effects.footprint):
                    self._report_race(work, earlier.work, address)
                    return

    def _report_race(self, work: Work, earlier: Work, address: int) -> None:
        allocation = self._memory.locate(address)
        if allocation is None:
            return
        message = (
            f"Nothing orders {work.name} after {earlier.name}{self._report.on_line(earlier.stack)}, which is in "
            f"another stream. Both use byte {address - allocation.base:,} of `{allocation.name}`, and one changes it."
        )
        advice = "Put them in one stream, or let this stream wait for an event that is recorded after the other's work."
        lines = self._report.line_of(work.stack), self._report.line_of(earlier.stack)
        self._report.add(Finding("race", lines[0], message, advice, lines[1]), [self._memory.story(allocation)])
