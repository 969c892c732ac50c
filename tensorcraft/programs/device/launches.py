"""Run a program's kernel in the simulator, and report what it finds."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from operator import attrgetter

import numpy as np

from tensorcraft.display.status import working
from tensorcraft.findings import Finding
from tensorcraft.programs.device.copies import Box, Copier
from tensorcraft.programs.device.errors import CudaError, Stop
from tensorcraft.programs.device.footprints import FootprintWatcher
from tensorcraft.programs.device.functions import Function, RegisteredModule
from tensorcraft.programs.device.launch_times import LaunchTimes, call_text
from tensorcraft.programs.device.memory import Memory
from tensorcraft.programs.device.repeats import Repeats
from tensorcraft.programs.device.streams import Streams
from tensorcraft.programs.device.work import Effects, Footprint, Work
from tensorcraft.programs.report import Report, Stack
from tensorcraft.runtime.backends.backend import Launch
from tensorcraft.runtime.backends.simulated import simulate_launch
from tensorcraft.runtime.devices import SIMULATOR
from tensorcraft.sim.children import ChildCopy
from tensorcraft.sim.heap import Allocation
from tensorcraft.sim.lanes import Geometry
from tensorcraft.sim.launch import Outcome, simulation_budget
from tensorcraft.sim.memory import POINTER_BYTES

_BUDGET = 1e6  # a program takes as long as it takes, and Ctrl-C stops it
# With these instructions, a kernel can share memory with host code that runs at the same time.
_SIGNALS_TO_THE_HOST = re.compile(r"\.sys\b|st\.volatile(?!\.shared)")
# After the other findings a GPU goes on, with wrong results.
_ERRORS = {"invalid_pointer": "cudaErrorIllegalAddress", "misaligned": "cudaErrorMisalignedAddress"}
# CUB and Thrust compute on their own unset variables, and race harmlessly, on purpose. No user could change that.
_LEFT_TO_A_LIBRARY = ("race", "uninitialized")
_UNSET_MEMORY_ADVICE = (
    "`cudaMalloc` does not clear memory. Copy all of an input, with its size in bytes, and set a sum with `cudaMemset`."
)


class Launcher:
    def __init__(self, memory: Memory, streams: Streams, copier: Copier, times: LaunchTimes, report: Report) -> None:
        self._memory, self._streams, self._times, self._report = memory, streams, times, report
        self._copier, self._repeats = copier, Repeats(memory)

    def launch(self, function: Function, geometry: Geometry, arguments: Sequence[bytes], stack: Stack) -> Work:
        values = [np.frombuffer(argument, np.uint8) for argument in arguments]
        launch = Launch(function.kernel, geometry, values, function.module.loaded)
        name = f"`{function.kernel.name}`"
        return Work(
            "cudaGraphNodeTypeKernel", name, stack, partial(self._run, function, launch, tuple(arguments), stack)
        )

    def _run(self, function: Function, launch: Launch, arguments: tuple[bytes, ...], stack: Stack) -> Effects:
        self._report.count_launch()
        has_other_streams = bool(self._streams.created)
        key = (launch.kernel.symbol, launch.module, launch.geometry, arguments, has_other_streams, self._memory.version)
        with self._named_by_parameters(launch, arguments):
            seconds = self._times.seconds(launch, arguments, stack)
            effects = self._repeats.replay(key)
            if effects is None:
                watcher, changes = FootprintWatcher() if has_other_streams else None, self._memory.changes
                with working(launch.kernel.name), simulation_budget(_BUDGET):
                    outcome = simulate_launch(launch, watcher=watcher)
                self._report_findings(launch, outcome, stack)
                footprint = watcher.footprint if watcher else Footprint()
                children = tuple(self._children(function.module, outcome, stack))
                effects = Effects(
                    footprint=footprint, printed=outcome.printed, error=_error(outcome), children=children
                )
                may_repeat = not effects.error and not children and changes == self._memory.changes
                self._repeats.note(key if may_repeat else None, outcome.allocations, effects, outcome.cost)

        changed = self._memory.write_back()
        is_guarded = changed and not _SIGNALS_TO_THE_HOST.search(launch.kernel.ptx)
        engine = "SMs" if launch.geometry.blocks >= SIMULATOR.multiprocessors else None  # small grids run side by side
        on_host = Footprint(writes=changed) if is_guarded else Footprint()
        return replace(effects, seconds=seconds, engine=engine, on_host=on_host)

    def _children(self, module: RegisteredModule, outcome: Outcome, stack: Stack) -> Iterator[Work]:
        for child in sorted(outcome.children, key=attrgetter("is_tail")):
            try:
                if isinstance(child, ChildCopy):
                    ends = Box(child.destination, child.size), Box(child.source, child.size)
                    yield self._copier.copy(*ends, "cudaMemcpyDeviceToDevice", stack)
                else:
                    function, buffer = module.functions[child.function], self._memory.locate(child.parameters)
                    assert buffer is not None
                    function.check(child.geometry)
                    arguments = function.arguments_in(buffer.data[child.parameters - buffer.base :])
                    yield self.launch(function, child.geometry, arguments, stack)
            except CudaError as error:
                assert error.finding is not None
                self._report.add(replace(error.finding, line=int(child.line)))

    @contextmanager
    def _named_by_parameters(self, launch: Launch, arguments: Sequence[bytes]) -> Iterator[None]:
        """Meanwhile, an allocation has the name of the parameter that points to its start, as in the kernel's text."""
        own_names: dict[Allocation, str] = {}
        for parameter, argument in zip(launch.kernel.parameters, arguments, strict=True):
            if parameter.name and len(argument) == POINTER_BYTES:
                address = int.from_bytes(argument, "little")
                allocation = self._memory.locate(address)
                if allocation and allocation.base == address and allocation not in own_names:
                    own_names[allocation], allocation.name = allocation.name, parameter.name
        try:
            yield
        finally:
            for allocation, name in own_names.items():
                allocation.name = name

    def _report_findings(self, launch: Launch, outcome: Outcome, stack: Stack) -> None:
        for finding in outcome.findings:
            context = [f"In `{call_text(launch)}`, launched{self._report.on_line(stack)}."]
            for allocation in outcome.allocations:
                if re.search(rf"(?<![\w.]){re.escape(allocation.name)}\[", finding.message):
                    context.append(self._memory.story(allocation))
            if finding.kind == "uninitialized" and len(context) > 1:
                finding = replace(finding, advice=_UNSET_MEMORY_ADVICE)
            elif finding.kind in _LEFT_TO_A_LIBRARY and not finding.line and not finding.other_line:
                continue
            self._report.add(replace(finding, line=finding.line or self._report.line_of(stack)), context)
        if not outcome.finished and not _error(outcome):  # a GPU would hang, or the simulator cannot tell
            raise Stop


def _error(outcome: Outcome) -> str:
    return next(filter(None, map(_error_after, outcome.findings)), "")


def _error_after(finding: Finding) -> str:
    if finding.kind == "launch":
        return "cudaErrorAssert" if finding.message.startswith("`assert(") else "cudaErrorLaunchFailure"
    if finding.kind == "out_of_bounds" and "in no array" in finding.message:
        return "cudaErrorIllegalAddress"
    return _ERRORS.get(finding.kind, "")
