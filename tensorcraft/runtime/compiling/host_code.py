"""Compile the kernels of a source that also has host code. NVRTC refuses such code, so nvcc compiles the device's side.

nvcc is neither confined nor limited. It is for a user's own source, and never for a graded answer.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from tensorcraft.findings import Finding, KernelError
from tensorcraft.paths import INCLUDE
from tensorcraft.runtime.compiling import diagnostics, includes, nvrtc, probe
from tensorcraft.runtime.compiling.compiler import Compiled, HostCode, UndefinedName, compile_with
from tensorcraft.runtime.compiling.nvcc import find_nvcc, run_nvcc
from tensorcraft.sim.ptx import SOURCE_NAME

# These declare what prelude.cuh declares under NVRTC. With the option, kernels may call such functions as `std::max`.
_PRELUDE = "".join(f"#include <{name}>\n" for name in includes.EMPTY_HEADERS)
_OPTIONS = ("--expt-relaxed-constexpr", "--extended-lambda", f"-I{INCLUDE}")
# nvcc cannot be asked for a mangled name. But the PTX has it as the value of a variable that holds the address.
_LOOKUP = 'extern "C" {{ __device__ const void* tc_lookup_{number} = (const void*)({expression}); }}\n'
_LOOKED_UP = re.compile(r"^.*\btc_lookup_(\d+)(?: = (?:generic\()?([\w$]+).*)?;$", re.M)
_PREPROCESSOR_ERROR = re.compile(r"^(\S+?):(\d+):\d+: (?:fatal )?error:", re.M)  # g++ has a format of its own
_MISSING_HEADER = re.compile(r"(\S+): No such file or directory")


def compile_with_host_code(source: str, names: Sequence[str], architecture: str, refusal: HostCode) -> Compiled:
    """`refusal` is NVRTC's. It stands if there is no nvcc."""
    try:
        find_nvcc()
    except nvrtc.CompilerMissing as missing:
        note = Finding("compile", None, "Host code and other headers are accepted only with nvcc.", str(missing))
        raise KernelError([*refusal.findings, note]) from None
    return compile_with(_run_nvcc, source, names, architecture)


def _run_nvcc(source: str, architecture: str, expressions: Sequence[str], ending: str) -> nvrtc.Output:
    disarmed = includes.disarm(source + ending, includes.is_installed_header)
    lookups = "".join(_LOOKUP.format(number=number, expression=text) for number, text in enumerate(expressions))
    text = f'{_PRELUDE}{probe.HEADER}#line 1 "{SOURCE_NAME}"\n{disarmed}\n\n#line 1 "{diagnostics.NAME_MAP}"\n{lookups}'

    def run(*arguments: str | Path) -> str:
        result = run_nvcc([*nvrtc.common_options(architecture), *arguments])
        log = _PREPROCESSOR_ERROR.sub(r"\1(\2): error:", result.stdout)
        log = _MISSING_HEADER.sub(r'the header "\1" was not found', log)
        if result.returncode == 0:
            return log
        if failure := diagnostics.lookup_failure(log):
            raise UndefinedName(failure)
        raise KernelError(diagnostics.errors(log, source, includes.refused_lines(disarmed)))

    with TemporaryDirectory() as folder:
        cu, ptx_file, cubin = (Path(folder, SOURCE_NAME).with_suffix(suffix) for suffix in (".cu", ".ptx", ".cubin"))
        cu.write_text(text, encoding="utf-8", errors="replace")
        log = run(*_OPTIONS, "-ptx", cu, "-o", ptx_file)
        ptx = ptx_file.read_text(encoding="utf-8", errors="replace")
        mangled = {expressions[int(number)]: symbol for number, symbol in _LOOKED_UP.findall(ptx)}
        ptx = _LOOKED_UP.sub("", ptx)  # a kernel whose address is taken would get other machine code
        ptx_file.write_text(ptx, encoding="utf-8")
        log += run("-cubin", ptx_file, "-o", cubin)
        return nvrtc.Output(True, log, ptx, cubin.read_bytes(), mangled)
