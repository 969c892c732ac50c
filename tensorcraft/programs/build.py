"""Compile and link a whole program with nvcc, and keep it until one of its files changes."""

import hashlib
import os
import re
import shlex
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from subprocess import CompletedProcess
from tempfile import TemporaryDirectory, mkdtemp

from tensorcraft.common.disk import load_cached, store_cached
from tensorcraft.display.status import working
from tensorcraft.findings import Finding, KernelError
from tensorcraft.paths import PACKAGE
from tensorcraft.programs.host.stand_in import compile_stand_in
from tensorcraft.programs.modules import Module
from tensorcraft.runtime.compiling.nvcc import find_nvcc, run_nvcc, toolkit_folder
from tensorcraft.runtime.compiling.nvrtc import Output
from tensorcraft.runtime.compiling.source_map import SourceMap, shown_path
from tensorcraft.runtime.devices import Device
from tensorcraft.sim.joining import joined

CELL_NAME = "cell.cu"
_OPTIONS = ("-std=c++17", "-g", "-lineinfo", "--extended-lambda", "--expt-relaxed-constexpr", "-Xcompiler=-fopenmp")
_DEBUG_FORMAT = "-Xcompiler=-gdwarf-4"  # with DWARF 5, addr2line gives inline and template functions the wrong file
_SEPARATELY = ("-rdc=true", "--relocatable-device-code=true")
# Device code uses a function or a variable of another file, or launches a kernel.
_NEEDS_DEVICE_LINK = re.compile("Unresolved extern|is treated as a static definition|requires separate compilation")
_CUDA_12 = Path(__file__).with_name("cuda12.cuh")
_SYSTEM_FOLDERS = ("/usr/include", "/usr/lib")
_PTXAS_REPORT = re.compile(r"^(?:ptxas info.*|    \d+ bytes stack frame.*)\n", re.M)
# NVIDIA's libraries that come as machine code, by how the names of their headers and functions begin.
_LIBRARIES = {
    "cublas": "cuBLAS",
    "cudnn": "cuDNN",
    "cufft": "cuFFT",
    "curand": "cuRAND's host API",
    "cusolver": "cuSOLVER",
    "cusparse": "cuSPARSE",
    "nccl": "NCCL",
    "npp": "NPP",
    "nvrtc": "NVRTC",
    "cu[A-Z]": "the driver API",
}


@dataclass(frozen=True)
class Sources:
    files: tuple[str, ...]
    options: tuple[str, ...] = ()  # for nvcc
    cell: str | None = None  # the text of a notebook's cell, which is one more file


@dataclass
class Program:
    executable: bytes
    warnings: str
    digests: dict[str, bytes]  # of the user's files, headers too, by path
    source_map: SourceMap
    modules: list[Module] = field(default_factory=list)  # in the order in which the program registers them

    def is_up_to_date(self) -> bool:
        return all(_file_digest(path) == digest for path, digest in self.digests.items())


def build(sources: Sources, device: Device) -> Program:
    """Raises `KernelError` if the program cannot be compiled, or needs a library that the simulator lacks."""
    key = _digest(repr((sources, str(Path.cwd()), device.backend, device.capability, _toolchain())))
    slot = f"program-{key[0]}"  # one of 256, so that the cache does not grow with each edit of a cell
    cached: tuple[bytes, Program] | None = load_cached(slot)
    if cached and cached[0] == key and cached[1].is_up_to_date():
        return cached[1]
    started = time.time()
    with working("Compiling"), TemporaryDirectory() as folder:
        program = _build_in(Path(folder), sources, device)
    if all(Path(path).stat().st_mtime < started for path in program.digests):  # none was saved meanwhile
        store_cached(slot, (key, program))
    return program


@dataclass(frozen=True)
class _Unit:
    """One source file, compiled. Its folder has all that nvcc made of it."""

    folder: Path
    result: "CompletedProcess[str]"

    @property
    def log(self) -> str:
        return self.result.stdout

    @property
    def included(self) -> list[str]:
        """Its own path and those of its headers."""
        _, _, *paths = shlex.split((self.folder / "included.d").read_text().replace("\\\n", " ").replace("'", r"\'"))
        return [os.path.realpath(path) for path in paths]

    def device_code(self, source_map: SourceMap) -> Iterator[Output]:
        """A `.cpp` file has none. The source map must have the user's files already."""
        for ptx_file, cubin_file in zip(self.folder.glob("*.ptx"), self.folder.glob("*.cubin"), strict=True):
            ptx = source_map.relocate(ptx_file.read_text(encoding="utf-8", errors="replace"), lambda path: False)
            yield Output(True, self.log, ptx, cubin_file.read_bytes())


def _build_in(folder: Path, sources: Sources, device: Device) -> Program:
    source_map, files = SourceMap(), list(sources.files)
    if sources.cell is not None:
        source_map.add(os.path.realpath(CELL_NAME), sources.cell)
        (folder / CELL_NAME).write_text(f'#line 1 "{CELL_NAME}"\n{sources.cell}\n', encoding="utf-8")
        files.insert(0, str(folder / CELL_NAME))
    target = f"-gencode=arch={device.architecture.replace('sm', 'compute')},code={device.architecture}"
    options = [*_OPTIONS, _DEBUG_FORMAT, target, f"-L{toolkit_folder()}/lib", *sources.options]

    with ThreadPoolExecutor(max(2, len(os.sched_getaffinity(0)))) as pool:
        runtime = pool.submit(_runtime_library, folder, device)
        units = list(pool.map(partial(_compile, folder, options), files))
        if any(_NEEDS_DEVICE_LINK.search(unit.log) for unit in units):
            options.append(_SEPARATELY[0])
            units = list(pool.map(partial(_compile, folder, options), files))
    for unit in units:
        _check(unit.result, device)
    is_separate = any(option in _SEPARATELY for option in options)
    objects = [unit.folder / "unit.o" for unit in units]
    if is_separate:
        _check(run_nvcc(["--device-link", *objects, *options, "-o", folder / "linked.o"]), device)
        objects.append(folder / "linked.o")
    _check(run_nvcc(["--no-device-link", *objects, *runtime.result(), *options, "-o", folder / "program"]), device)

    # A `#line` directive, such as the cell's, names a file that need not exist.
    included = [Path(path) for unit in units for path in unit.included if _is_users(path)]
    paths = [str(path) for path in included if path.is_file() and path.parent != folder]
    for path in paths:
        source_map.add_file(path)
    warnings = "".join(_PTXAS_REPORT.sub("", unit.log) for unit in units)
    digests = {path: _file_digest(path) for path in paths}
    program = Program((folder / "program").read_bytes(), warnings, digests, source_map)
    if device.backend == "sim":
        outputs = [output for unit in units for output in unit.device_code(source_map)]
        if is_separate:  # the device code of all files is one module, whose machine code has no lines of its PTX
            outputs = [Output(True, "".join(each.log for each in outputs), joined([each.ptx for each in outputs]))]
        program.modules = [Module(output, source_map.text) for output in outputs]
    return program


def _compile(parent: Path, options: Sequence[str], file: str) -> _Unit:
    folder = mkdtemp(dir=parent)
    outputs = ["-o", f"{folder}/unit.o", "--keep", f"--keep-dir={folder}"]
    dependencies = ["-MD", "-MF", f"{folder}/included.d", "-MT", "unit"]
    older_calls = ["--pre-include", str(_CUDA_12)] if file.endswith(".cu") else []
    return _Unit(Path(folder), run_nvcc(["-c", file, "-Xptxas=-v", *older_calls, *options, *outputs, *dependencies]))


def _runtime_library(folder: Path, device: Device) -> list[str]:
    """What to link with."""
    if device.backend == "gpu":
        return ["-Xlinker=-l:libcuda.so.1"]
    key = "stand-in-" + _toolchain().hex()
    stand_in = load_cached(key)
    if stand_in is None:
        store_cached(key, stand_in := compile_stand_in())
    (folder / "stand_in.o").write_bytes(stand_in)
    # A position-independent executable lies far above the simulator's addresses for shared memory.
    return [f"{folder}/stand_in.o", "--cudart=none", "-lcudadevrt", "-Xcompiler=-pie"]


def _check(result: "CompletedProcess[str]", device: Device) -> None:
    if result.returncode == 0:
        return
    if device.backend == "sim" and (refusal := _refusal(result.stdout)):
        raise KernelError(refusal)
    raise KernelError(Finding("compile", None, _PTXAS_REPORT.sub("", result.stdout).rstrip()))


def _refusal(log: str) -> Finding | None:
    for start, library in _LIBRARIES.items():
        missing_header = rf"(?P<place>[^\s:][^:\n]*:\d+):\d+: fatal error: (?P<name>{start}\w*\.h): No such file"
        missing_function = rf"(?P<place>[^\s:][^:\n]*:\d+)?:[^:\n]*:? undefined reference to .(?P<name>{start}\w+)"
        if found := re.search(missing_header, log) or re.search(missing_function, log):
            message = f"`{found['name']}` belongs to {library}, which runs only on a GPU."
            place = f"{shown_path(found['place'])}: " if found["place"] else ""
            return Finding("unsupported", None, f"{place}unsupported: {message}")
    return None


def _is_users(path: str) -> bool:
    return not any(
        Path(path).is_relative_to(folder) for folder in (toolkit_folder(), _CUDA_12.resolve(), *_SYSTEM_FOLDERS)
    )


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="replace")).digest()


def _file_digest(path: str) -> bytes:
    return hashlib.sha256(Path(path).read_bytes()).digest() if Path(path).is_file() else b""


@cache
def _toolchain() -> bytes:
    """A digest of what every build depends on: nvcc, and the code that shapes a program and its stand-in."""
    here = Path(__file__).parent
    files = [
        Path(__file__),
        _CUDA_12,
        here / "modules.py",
        *sorted(here.glob("host/*.py")),
        PACKAGE / "templates/stand_in.c.j2",
    ]
    compiler = find_nvcc()
    return _digest(repr([compiler, compiler.stat().st_mtime, *(_file_digest(str(file)) for file in files)]))
