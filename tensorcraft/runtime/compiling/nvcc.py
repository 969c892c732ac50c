"""Find and run nvcc, NVIDIA's compiler for whole programs. It reads any file, so it never sees a graded answer."""

import re
import shutil
import subprocess
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from tensorcraft.runtime.compiling.nvrtc import CompilerMissing

MAJOR_VERSION = 13
_INSTALL = 'In the TensorCraft folder, run: pip install ".[programs]"'


@cache
def find_nvcc() -> Path:
    from cuda.pathfinder import find_nvidia_binary_utility

    found = find_nvidia_binary_utility("nvcc")
    if found is None:
        raise CompilerMissing(f"A whole program needs NVIDIA's compiler nvcc. {_INSTALL}")
    if shutil.which("g++") is None:
        raise CompilerMissing("nvcc needs g++ for a program's host code. On Debian or Ubuntu: sudo apt install g++")
    return Path(found).resolve()


def run_nvcc(arguments: Sequence[str | Path]) -> subprocess.CompletedProcess[str]:
    """All that it prints is in `stdout`."""
    return subprocess.run(
        [find_nvcc(), *arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    )


@cache
def toolkit_folder() -> Path:
    """The folder that has nvcc's headers and libraries. Only nvcc knows it, because its command may be a script."""
    settings = run_nvcc(["--dryrun", "--preprocess", "any.cu"]).stdout
    top, version = re.search(r"^#\$ TOP=(.*)", settings, re.M), re.search(r"__CUDACC_VER_MAJOR__=(\d+)", settings)
    if top is None or version is None:
        raise CompilerMissing(f"{find_nvcc()} does not work: {settings.strip()}")
    if int(version[1]) != MAJOR_VERSION:
        raise CompilerMissing(f"{find_nvcc()} is for CUDA {version[1]}, and not for CUDA {MAJOR_VERSION}. {_INSTALL}")
    return Path(top[1]).resolve()
