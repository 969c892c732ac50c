"""Compile source text into kernels that know their parameters and their resources."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

from tensorcraft.common.arrays import DType
from tensorcraft.display.status import working
from tensorcraft.findings import Finding, KernelError
from tensorcraft.runtime.compiling import confinement, diagnostics, includes, lexing, nvrtc, probe
from tensorcraft.runtime.compiling.declarations import Declaration, kernel_declarations
from tensorcraft.runtime.compiling.probe import Parameter
from tensorcraft.runtime.compiling.source_text import checked_source
from tensorcraft.runtime.compiling.variable_types import variable_types

MAX_VARIABLE_MEGABYTES = 64
# A `__device__` array in PTX, with its size. The total that ptxas reports cannot be used: it wraps around at 4 GB.
_GLOBAL_ARRAY = re.compile(r"^(?:\.\w+ )?\.global .*?\[(\d+)\]", re.M)
_LOCAL_ARRAY = re.compile(r"\t\.local .*?\[(\d+)\]")


@dataclass(frozen=True)
class CompiledKernel:
    name: str
    symbol: str  # the mangled name
    line: int | None
    parameters: tuple[Parameter, ...]
    registers: int  # per thread
    spilled: int  # bytes per thread
    local: int  # bytes of local arrays per thread
    static_shared: int  # bytes per block
    max_threads: int | None  # from `__launch_bounds__`
    return_lines: frozenset[int]  # of the source's `return` statements, which the PTX does not show
    ptx: str = field(repr=False)
    cubin: bytes = field(repr=False)
    file: str = ""  # of a tuned kernel, within tensorcraft/kernels
    variable_types: Mapping[str, DType] = field(default_factory=dict, repr=False, compare=False)  # of their elements


@dataclass(frozen=True)
class Compiled:
    kernels: dict[str, CompiledKernel]
    constants: dict[str, int]
    warnings: list[Finding]


class UndefinedName(KernelError):
    """The source compiles, but lacks a kernel or constant that was asked for."""


class HostCode(KernelError):
    """NVRTC has refused host code, or a header that nvcc may have."""


# Takes the source, the architecture, the expressions to mangle, and a text to append. Raises its errors as findings.
Compiler = Callable[[str, str, Sequence[str], str], nvrtc.Output]


def compile_kernels(source: str, names: Sequence[str], architecture: str, constants: Sequence[str] = ()) -> Compiled:
    """Compile with NVRTC, and look up the named kernels and the values of the named integer constants."""
    return compile_with(_run_nvrtc, source, names, architecture, constants)


def compile_with(
    compiler: Compiler, source: str, names: Sequence[str], architecture: str, constants: Sequence[str] = ()
) -> Compiled:
    source = checked_source(source)
    declarations = {name: _declaration_of(name, source) for name in names}
    expressions = [*names, *map(probe.of_signature, names), *map(probe.of_constant, constants)]
    with working(f"Compiling {', '.join(name.partition('<')[0] for name in names)}"):
        output = compiler(source, architecture, expressions, _using_directives(declarations))
    _check_device_variables(output.ptx)

    kernels = {name: _find_kernel(name, declarations[name], source, output) for name in names}
    values = {name: probe.numbers_in(output.mangled[probe.of_constant(name)])[0] for name in constants}
    spills = [_spill_warning(kernel) for kernel in kernels.values() if kernel.spilled]
    return Compiled(kernels, values, diagnostics.warnings(output.log) + spills)


def compile_users_kernels(source: str, names: Sequence[str], architecture: str) -> Compiled:
    """For a source that may have errors. NVRTC crashes if it looks up an instance of a template that has some."""
    if any("<" in name for name in names):
        compile_kernels(source, [], architecture)
    return compile_kernels(source, names, architecture)


@cache
def _load_compiler_files() -> None:
    """NVRTC opens a second library at its first compile. A confined thread would not be allowed to."""
    nvrtc.run("", "sm_90")


def _declaration_of(name: str, source: str) -> Declaration | None:
    """`name` may have template arguments, and may leave out the kernel's namespace."""
    wanted = name.partition("<")[0].strip().removeprefix("::")
    candidates = [found for found in kernel_declarations(source) if found.name == wanted.rpartition("::")[2]]
    if exact := [found for found in candidates if found.qualified_name == wanted]:
        return exact[0]
    qualified_names = sorted({found.qualified_name for found in candidates})
    if len(qualified_names) > 1 and "::" not in wanted:
        message = f"`{wanted}` may mean `{'` or `'.join(qualified_names)}`."
        raise KernelError(Finding("compile", candidates[-1].line, message, "Give the kernels different names."))
    return next(iter(candidates), None)


def _using_directives(declarations: Mapping[str, Declaration | None]) -> str:
    """Names are looked up at the end of the source. These lines let that see what a kernel in a namespace sees."""
    namespaces = [
        "::".join(found.namespaces[: depth + 1])
        for name, found in declarations.items()
        if found and "::" not in name.partition("<")[0]
        for depth in range(len(found.namespaces))
    ]
    return "".join(f"\n\nusing namespace {namespace};" for namespace in dict.fromkeys(namespaces))


def _run_nvrtc(source: str, architecture: str, expressions: Sequence[str], ending: str) -> nvrtc.Output:
    """Runs NVRTC so that it can read only the allowed headers."""
    _load_compiler_files()
    disarmed = includes.disarm(source + ending)
    output = confinement.confined(
        lambda: nvrtc.run(disarmed, architecture, expressions, {"tc_probe": probe.HEADER}), nvrtc.header_folders()
    )
    if output.succeeded:
        return output
    if failure := diagnostics.lookup_failure(output.log):
        raise UndefinedName(failure)
    findings = diagnostics.errors(output.log, source, includes.refused_lines(disarmed))
    is_refused = any(finding.kind == "refused" for finding in findings)
    has_other_headers = is_refused and disarmed != includes.disarm(source + ending, includes.is_installed_header)
    if has_other_headers or diagnostics.mentions_host_code(output.log):
        raise HostCode(findings)
    raise KernelError(findings)


def _check_device_variables(ptx: str) -> None:
    total_bytes = sum(int(size) for size in _GLOBAL_ARRAY.findall(ptx))
    if total_bytes > MAX_VARIABLE_MEGABYTES * 2**20:
        message = f"The `__device__` variables take more than {MAX_VARIABLE_MEGABYTES} MB."
        raise KernelError(Finding("refused", None, message, "Pass large arrays as arguments."))


def _local_bytes(ptx: str, symbol: str) -> int:
    """Of the kernel, or of a function that was not inlined. The size that ptxas reports wraps around at 4 GB."""
    other_kernels = rf"\.entry (?!{re.escape(symbol)}\()[\w$]+\(.*?\n}}"
    return max(map(int, _LOCAL_ARRAY.findall(re.sub(other_kernels, "", ptx, flags=re.S))), default=0)


def _spill_warning(kernel: CompiledKernel) -> Finding:
    return Finding(
        "compile", kernel.line, f"Registers run out: each thread spills {kernel.spilled} bytes to slow memory."
    )


def _find_kernel(name: str, declaration: Declaration | None, source: str, output: nvrtc.Output) -> CompiledKernel:
    if f".entry {output.mangled[name]}(" not in output.ptx:
        raise KernelError(Finding("compile", None, f"`{name}` is not a kernel.", "Declare it `__global__`."))
    parameters = _parameters(probe.numbers_in(output.mangled[probe.of_signature(name)]), declaration)
    return described_kernel(name, output.mangled[name], declaration, parameters, source, output)


def described_kernel(
    name: str,
    symbol: str,
    declaration: Declaration | None,
    parameters: tuple[Parameter, ...],
    source: str,
    output: nvrtc.Output,
) -> CompiledKernel:
    """With the resources that the compiler's output gives for it."""
    launch_bounds = re.search(rf"\.entry {re.escape(symbol)}\([^{{]*?\.maxntid ([\d, ]+)", output.ptx)
    resources = diagnostics.resources(output.log, symbol)
    return CompiledKernel(
        name=name,
        symbol=symbol,
        line=declaration.line if declaration else None,
        parameters=parameters,
        registers=resources.registers,
        spilled=resources.spilled,
        local=_local_bytes(output.ptx, symbol),
        static_shared=resources.static_shared,
        max_threads=math.prod(map(int, launch_bounds[1].split(","))) if launch_bounds else None,
        return_lines=frozenset(lexing.lines_with_word("return", source)),
        ptx=output.ptx,
        cubin=output.cubin,
        variable_types=variable_types(source),
    )


def _parameters(type_codes: list[int], declaration: Declaration | None) -> tuple[Parameter, ...]:
    """The types come from the compiler and the names from the text, where a macro can hide them."""
    names: Sequence[str] = [""] * len(type_codes)
    if declaration and len(declaration.parameter_names) == len(type_codes):
        names = declaration.parameter_names
    return tuple(
        Parameter.decode(name or f"argument {number}", code)
        for number, (name, code) in enumerate(zip(names, type_codes, strict=True), start=1)
    )
