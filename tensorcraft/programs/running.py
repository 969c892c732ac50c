"""Build a program and run it, on the GPU or in the simulator."""

import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from signal import Signals
from tempfile import TemporaryDirectory
from threading import Thread
from typing import Any

from tensorcraft.findings import Finding
from tensorcraft.programs.build import CELL_NAME, Sources, build
from tensorcraft.programs.simulation import Simulation
from tensorcraft.runtime.compiling import nvcc
from tensorcraft.runtime.devices import SIMULATOR, Device
from tensorcraft.runtime.selection import choose, gpu_backend

_OLDEST_CAPABILITY = 75  # that nvcc 13 compiles for
_SIGNALLED = 128  # as in a shell, a program that a signal ends has this status, plus the signal's number


@dataclass(frozen=True)
class Result:
    status: int  # the program's own, or 1 if that is 0 although there are findings
    findings: list[Finding]


def run(sources: Sources, arguments: Sequence[str] = (), traces: bool = False, in_notebook: bool = False) -> Result:
    """The program writes to standard output and error, and the findings go to standard error as they are made.

    Raises `KernelError` if it cannot be built, and `CompilerMissing` if nvcc is not installed.
    """
    device = SIMULATOR if traces else _device()
    program = build(sources, device)
    if program.warnings:
        _show(program.warnings.rstrip())
    command = ["./" + Path(CELL_NAME if sources.cell else sources.files[0]).stem, *arguments]
    # A notebook shows only what goes through Python's own streams, and has no input to give.
    pipes: dict[str, Any] = {}
    if in_notebook:
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}

    with TemporaryDirectory() as folder:
        executable = Path(folder, "program")
        executable.write_bytes(program.executable)
        executable.chmod(0o700)
        if device.backend == "gpu":
            process = subprocess.Popen(command, executable=executable, **pipes)
            with _relaying(process):
                process.wait()
            return Result(_status(process), [])
        simulation = Simulation(executable, program, command, _show, traces, **pipes)
        with _relaying(simulation.host.process):
            simulation.run()
    findings = list(simulation.report.findings.values())
    status = 0 if simulation.was_stopped else _status(simulation.host.process)
    if findings:
        _show(f"tensorcraft: {len(findings)} {'finding' if len(findings) == 1 else 'findings'}.")
    return Result(status or int(bool(findings)), findings)


def _device() -> Device:
    choice = choose()
    if choice.gpu_is_broken:
        _show(f"tensorcraft: Using the simulator. {choice.why_no_gpu}")
    if choice.device.backend == "gpu":
        driver = gpu_backend(0).xp.cuda.runtime.driverGetVersion() // 1000
        if driver < nvcc.MAJOR_VERSION or choice.device.capability < _OLDEST_CAPABILITY:
            _show("tensorcraft: Using the simulator. nvcc needs a Turing GPU or a later one, and driver 580 or later.")
            return SIMULATOR
    return choice.device


def _show(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


@contextmanager
def _relaying(process: "subprocess.Popen[bytes]") -> Iterator[None]:
    """Pass on the program's output, if it has a pipe. The program does not outlive this block."""

    def relay() -> None:
        for line in process.stdout or ():
            sys.stdout.write(line.decode(errors="replace"))

    thread = Thread(target=relay, daemon=True)
    thread.start()
    try:
        yield
    finally:
        process.kill()
        process.wait()
        thread.join()
        if process.stdout:
            process.stdout.close()


def _status(process: "subprocess.Popen[bytes]") -> int:
    if process.returncode >= 0:
        return process.returncode
    if -process.returncode != Signals.SIGPIPE:
        _show(f"tensorcraft: The program was ended by {Signals(-process.returncode).name}.")
    return _SIGNALLED - process.returncode
