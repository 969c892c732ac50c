"""Call the NVRTC library, which turns text into PTX, a cubin, mangled names and a log. It needs no driver."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from tensorcraft.paths import INCLUDE
from tensorcraft.runtime.compiling.includes import REPLACED_HEADERS
from tensorcraft.runtime.compiling.integer_headers import without_own_integers
from tensorcraft.sim.ptx import SOURCE_NAME

_OLDEST_VERSION = (12, 9)
_CUDA_12_WHEELS = {"cudart": "cuda_runtime", "nvcc": "cuda_nvcc", "cccl": "cuda_cccl"}  # by pathfinder's names


class CompilerMissing(RuntimeError):
    """NVRTC is not installed, or is too old."""


@dataclass
class Output:
    succeeded: bool
    log: str
    ptx: str = ""
    cubin: bytes = b""
    mangled: dict[str, str] = field(default_factory=dict)  # by expression


@cache
def _library() -> Any:
    try:
        from cuda.bindings import nvrtc

        _, major, minor = nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError) as error:
        raise CompilerMissing(
            "NVIDIA's compiler NVRTC could not be loaded. It exists for Linux and Windows, where installing "
            "TensorCraft again brings it; on macOS, use a Linux container."
        ) from error
    if (major, minor) < _OLDEST_VERSION:
        raise CompilerMissing(f"NVRTC {major}.{minor} is too old: install nvidia-cuda-nvrtc-cu12 12.9.")
    return nvrtc


def version() -> str:
    _, major, minor = _library().nvrtcVersion()
    return f"{major}.{minor}"


@cache
def header_folders() -> tuple[Path, ...]:
    found = (_header_folder(name) for name in _CUDA_12_WHEELS)
    return (INCLUDE, *dict.fromkeys(Path(folder) for folder in found if folder))


def _header_folder(name: str) -> str | None:
    """The headers must be NVRTC's own. Pathfinder would prefer those of CUDA 13, which nvcc and PyTorch bring."""
    from cuda.pathfinder import find_nvidia_header_directory

    if version().startswith("12."):
        wheel = _CUDA_12_WHEELS[name]
        for installed in metadata.distributions(name=f"nvidia_{wheel}_cu12"):
            return str(installed.locate_file(f"nvidia/{wheel}/include"))
    return find_nvidia_header_directory(name)


def run(source: str, architecture: str, names: Sequence[str] = (), headers: dict[str, str] | None = None) -> Output:
    """Compile. `names` are C++ expressions to mangle; `headers` are included ahead of the source."""
    nvrtc = _library()
    headers = headers or {}
    in_memory = REPLACED_HEADERS | without_own_integers(header_folders()) | headers
    options = _options(architecture, pre_included=["prelude.cuh", *headers])
    _, program = nvrtc.nvrtcCreateProgram(
        source.encode(errors="replace"),
        SOURCE_NAME.encode(),
        len(in_memory),
        [text.encode() for text in in_memory.values()],
        [name.encode() for name in in_memory],
    )

    def fetch(what: str) -> bytes:
        _, size = getattr(nvrtc, f"nvrtcGet{what}Size")(program)
        # NVRTC writes into the buffer. That must not be a `bytes`, since Python shares those of length one.
        buffer = bytearray(size)
        getattr(nvrtc, f"nvrtcGet{what}")(program, buffer)
        return bytes(buffer)

    def fetch_text(what: str) -> str:
        return fetch(what).decode(errors="replace").rstrip("\0")

    try:
        for name in names:
            nvrtc.nvrtcAddNameExpression(program, name.encode())
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
        output = Output(status == 0, fetch_text("ProgramLog"))
        if output.succeeded:
            output.ptx = fetch_text("PTX")
            output.cubin = fetch("CUBIN")
            output.mangled = {name: nvrtc.nvrtcGetLoweredName(program, name.encode())[1].decode() for name in names}
        return output
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def common_options(architecture: str) -> list[str]:
    """Those that nvcc takes too."""
    return [
        f"-arch={architecture}",
        "-std=c++17",
        "-lineinfo",
        "--ptxas-options=-v",  # report registers, spills and shared memory
        "-diag-suppress=177,550",  # unused variables: every unfinished exercise has many
    ]


def _options(architecture: str, pre_included: Sequence[str]) -> list[str]:
    # A result from the driver's cache would come without the report of ptxas.
    options = [*common_options(architecture), "--no-cache"]
    if sys.platform == "linux":
        options.append("--device-int128")
    options += [f"-I{folder}" for folder in header_folders()]
    options += [f"--pre-include={name}" for name in pre_included]
    return options
