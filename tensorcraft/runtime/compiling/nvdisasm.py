"""Call NVIDIA's disassembler, which turns a cubin into the text of its machine code (SASS). It needs no driver."""

import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory

from tensorcraft.runtime.compiling.nvrtc import CompilerMissing

_LISTING = re.compile(
    r"""^(?P<label>\S+):$
    | \#\#\ File\ "[^"]*",\ line\ (?P<ptx_line>\d+)
    | /\*[0-9a-f]{4,}\*/\s+(?P<guard>@!?\w+\s+)?(?P<opcode>[\w.]+)(?P<operands>[^;]*);.*\n\s*/\*\ (?P<high_word>\w+)""",
    re.M | re.X,
)


@dataclass(frozen=True)
class Disassembled:
    """One instruction."""

    guard: str  # such as @!P0, or empty
    opcode: str  # such as LDG.E.128
    operands: str
    high_word: int  # the upper 64 bits of its encoding
    ptx_line: int


def disassemble(cubin: bytes, symbol: str) -> Iterator[Disassembled | str]:
    """One kernel and its subroutines, in the order of their addresses. A string is a label."""
    section = _run(cubin).partition(f"\n.text.{symbol}:\n")[2].partition("\n//-----")[0]
    ptx_line = 0
    for match in _LISTING.finditer(section):
        if match["ptx_line"]:
            ptx_line = int(match["ptx_line"])
        elif match["label"]:
            yield match["label"]
        else:
            guard, operands = (match["guard"] or "").strip(), match["operands"].strip()
            yield Disassembled(guard, match["opcode"], operands, int(match["high_word"], 16), ptx_line)


@lru_cache(maxsize=8)
def _run(cubin: bytes) -> str:
    from cuda.pathfinder import find_nvidia_binary_utility

    program = find_nvidia_binary_utility("nvdisasm")
    if program is None:
        raise CompilerMissing("NVIDIA's disassembler nvdisasm was not found. Installing TensorCraft again brings it.")
    with TemporaryDirectory() as folder:
        path = Path(folder, "kernel.cubin")
        path.write_bytes(cubin)
        options = ["--print-code", "--print-line-info-ptx", "--print-instruction-encoding"]
        result = subprocess.run([program, *options, path], capture_output=True, text=True, check=False)
    if result.returncode:  # as for a GPU that is older than any it knows
        raise RuntimeError(f"NVIDIA's disassembler cannot read this machine code: {result.stderr.strip()}")
    return result.stdout
