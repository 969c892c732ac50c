"""Run a program with the simulator in place of a GPU: answer its calls of the runtime, and explain its crashes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tensorcraft.findings import Finding
from tensorcraft.programs.api import HANDLERS
from tensorcraft.programs.build import Program
from tensorcraft.programs.device.context import Context
from tensorcraft.programs.device.errors import CudaError, Refused, Stop
from tensorcraft.programs.host.header import runtime_header
from tensorcraft.programs.host.process import FAULT, BadAddress, Call, Command, HostProcess
from tensorcraft.programs.host.values import decode, encode
from tensorcraft.programs.report import Report
from tensorcraft.sim.program import unsupported
from tensorcraft.sim.values import Unsupported

# Once a kernel has failed, every other call returns its error.
_WORK_AFTER_A_FAILURE = (
    "cudaDeviceReset",
    "cudaGetLastError",
    "cudaPeekAtLastError",
    "cudaGetDevice",
    "cudaGetDeviceCount",
    "cudaGetDeviceProperties",
    "__cudaGetKernel",
)
_FIRST_PAGES = 1 << 16  # Linux maps nothing here, so that a null pointer faults


class Simulation:
    def __init__(
        self,
        executable: Path,
        program: Program,
        arguments: Sequence[str],
        show: Callable[[str], None],
        traces: bool,
        **pipes: Any,
    ) -> None:
        def show_in_order(text: str) -> None:
            if self._calls_in_progress:
                self.host.command(Command.FLUSH)
            show(text)

        self._calls_in_progress = 0
        self.report = Report(executable, program.source_map, show_in_order)
        self.host = HostProcess(executable, arguments, self._answer, **pipes)
        self._cuda = Context(self.host, program.modules, self.report, traces)
        self.was_stopped = False

    def run(self) -> None:
        self._functions = list(runtime_header().functions.items())
        try:
            self.host.serve()
        except Stop:
            self.was_stopped = True
            self.report.note("The program was stopped there.")
        for thread in self._cuda.threads.values():
            for finding in thread.unchecked_launches.values():
                self.report.add(finding)
        if self._cuda.streams.holds_output and not self.was_stopped:
            self.report.note("A kernel's `printf` was lost, because the program ended before `cudaDeviceSynchronize`.")

    def _answer(self, call: Call) -> bytes:
        self._calls_in_progress += 1
        try:
            return self._on_fault(call) if call.function == FAULT else self._on_call(call)
        finally:
            self._calls_in_progress -= 1

    def _on_call(self, call: Call) -> bytes:
        name, signature = self._functions[call.function]
        returns_a_status = signature.result.cname == "enum cudaError"
        if returns_a_status and self._calls_in_progress > 1:  # from a host function that a stream is running
            return encode(signature.result, "cudaErrorNotPermitted")
        cuda = self._cuda
        cuda.stack, cuda.thread = call.stack, cuda.threads[call.thread]
        try:
            if name not in HANDLERS:
                raise Refused(f"`{name}`")
            if returns_a_status and name not in _WORK_AFTER_A_FAILURE:
                cuda.raise_kernels_error()
            result = HANDLERS[name](cuda, *self._arguments(signature, call.arguments))
        except (CudaError, BadAddress) as failure:
            error = failure if isinstance(failure, CudaError) else CudaError()
            if error.finding and error.finding.kind != "launch":  # a program may try a launch to see if it fits
                self._blame(call, error.finding, f"`{name}` returns `{error.name}`.")
            cuda.thread.last_error = error.name
            result = error.name if returns_a_status else 1
        except (Refused, Unsupported) as lacking:
            self._blame(call, unsupported(Unsupported(lacking), None))
            raise Stop from None
        return encode(signature.result, "cudaSuccess" if result is None else result)

    def _arguments(self, signature: Any, data: bytes) -> list[Any]:
        arguments, start = [], 0
        for ctype in signature.args:
            end = start + runtime_header().ffi.sizeof(ctype)
            arguments.append(decode(ctype, data[start:end], self.host))
            start = end
        return arguments

    def _on_fault(self, call: Call) -> bytes:
        """The answer says whether the program may go on."""
        address = int.from_bytes(call.arguments, "little")
        if self._cuda.streams.guard.explains(address, call.stack):
            return bytes([True])
        memory = self._cuda.memory
        allocation = memory.locate(address)
        if allocation is None:
            where = "through a null pointer" if address < _FIRST_PAGES else "at an address where there is no memory"
            advice = "Check the index and the pointer. An array of megabytes does not fit on the stack."
            finding = Finding("out_of_bounds", None, f"Host code crashes on an access {where}.", advice)
        elif not memory.is_on_host(allocation):
            advice = "Host code cannot read or write `cudaMalloc` memory. Copy it with `cudaMemcpy`."
            finding = Finding(
                "invalid_pointer", None, f"Host code uses `{allocation.name}`, which is on the device.", advice
            )
        elif allocation.is_freed:
            finding = Finding("use_after_free", None, f"Host code uses `{allocation.name}`, which has been freed.")
        else:
            message = (
                f"Host code uses byte {address - allocation.base:,} of `{allocation.name}`, which has no such byte."
            )
            finding = Finding("out_of_bounds", None, message)
        self._blame(call, finding, memory.story(allocation) if allocation else "")
        return bytes([False])

    def _blame(self, call: Call, finding: Finding, context: str = "") -> None:
        self.report.add(replace(finding, line=self.report.line_of(call.stack)), [context])
