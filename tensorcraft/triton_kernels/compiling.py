"""Compile a Triton function for the arguments of one call, as Triton does before it launches on a GPU."""

import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, CompilationError, make_backend
from triton.language import constexpr
from triton.runtime import JITFunction
from triton.runtime.jit import create_function_from_signature

from tensorcraft.common.hardware import WARP
from tensorcraft.display.status import working
from tensorcraft.findings import Finding, KernelError
from tensorcraft.runtime.compiling.compiler import CompiledKernel
from tensorcraft.runtime.compiling.probe import Parameter
from tensorcraft.triton_kernels.arrays import Pointer
from tensorcraft.triton_kernels.sources import PythonSources, dependencies, line_of, path_of

# The C++ type, and its bytes, for each of Triton's types of scalar.
_SCALARS = {
    "i1": ("bool", 1),
    "u1": ("bool", 1),
    "i8": ("signed char", 1),
    "u8": ("unsigned char", 1),
    "i16": ("short", 2),
    "u16": ("unsigned short", 2),
    "i32": ("int", 4),
    "u32": ("unsigned", 4),
    "i64": ("long long", 8),
    "u64": ("unsigned long long", 8),
    "fp16": ("__half", 2),
    "bf16": ("__nv_bfloat16", 2),
    "fp32": ("float", 4),
    "fp64": ("double", 8),
}
_ELEMENTS = {name: element for name, (element, _) in _SCALARS.items()}
_POINTER_BYTES = 8
_CONSTANT = "constexpr"  # the type of an argument that is compiled in
_RESOURCES = re.compile(r"REG:(\d+) STACK:(\d+)")
_LONGEST_MESSAGE = 500


@dataclass(frozen=True)
class Argument:
    """One argument of a call, or one member of a tuple."""

    name: str
    position: tuple[int, ...]  # among the parameters, and then in each tuple
    value: Any
    type: str  # such as "*fp32" or "i32"
    hints: Any  # what Triton may assume of its value, such as that it is a multiple of 16

    @property
    def is_constant(self) -> bool:
        return self.type == _CONSTANT

    @property
    def parameter(self) -> Parameter:
        if self.type.startswith("*"):
            element = _ELEMENTS.get(self.type.removeprefix("*").removeprefix("k"), "")  # k marks `tl.const`
            return Parameter(self.name, element, is_pointer=True, is_const=False, size=_POINTER_BYTES)
        element, size = _SCALARS[self.type]
        return Parameter(self.name, element, is_pointer=False, is_const=False, size=size)


@dataclass(frozen=True)
class Specialization:
    """The code for one combination of types, constants and options."""

    kernel: CompiledKernel  # its last parameters are pointers that Triton adds, and are null
    threads: int
    shared: int
    sources: PythonSources


class Compiler:
    """For one function and one compute capability."""

    def __init__(self, function: JITFunction, capability: int) -> None:
        self._function = function
        self._target = GPUTarget("cuda", capability, WARP)
        self._backend = make_backend(self._target)
        # Triton's own rules decide which integers and addresses the code is specialized for.
        self._specialize = create_function_from_signature(function.signature, function.params, self._backend)
        self._compiled: dict[str, Specialization] = {}

    def compile(self, values: dict[str, Any], options: dict[str, Any]) -> tuple[Specialization, list[Argument]]:
        """`values` has one for each of the function's parameters. Gives the code, and the arguments one by one."""
        for parameter in self._function.params:
            if not parameter.is_constexpr:
                _check_type(parameter.name, values[parameter.name])
        _, specialized, _ = self._specialize(**values)
        signature = {name: kind for name, (kind, _) in zip(values, specialized, strict=True)}
        arguments = [
            argument
            for position, (name, (kind, hints)) in enumerate(zip(values, specialized, strict=True))
            for argument in _flattened(Argument(name, (position,), values[name], kind, hints))
        ]
        constants = {argument.position: argument.value for argument in arguments if argument.is_constant}
        passed = [argument for argument in arguments if not argument.is_constant]
        hints = {argument.position: argument.hints for argument in passed if isinstance(argument.hints, str)}
        options = options | {"debug": options.get("debug", self._function.debug) or triton.knobs.runtime.debug}

        used = dependencies([self._function, *constants.values()])
        fingerprint = repr([_identity(value) for value in used])
        key = repr((signature, constants, hints, options, fingerprint))
        if key not in self._compiled:
            attributes = {position: self._backend.parse_attr(text) for position, text in hints.items()}
            source = _Source(fingerprint, self._function, signature, constants, attributes)
            sources = PythonSources([value for value in used if isinstance(value, JITFunction)])
            self._compiled[key] = _specialization(self._run_triton(source, options, sources), passed, sources)
        return self._compiled[key], arguments

    def _run_triton(self, source: ASTSource, options: dict[str, Any], sources: PythonSources) -> Any:
        name = self._function.__name__
        try:
            parsed = vars(self._backend.parse_options(dict(options)))
        except (AssertionError, ValueError) as error:
            raise ValueError(f"{name} cannot be compiled with these options: {error}") from None
        if unknown := options.keys() - parsed.keys():
            raise TypeError(f"`{min(unknown)}` is neither a parameter of {name} nor an option of Triton")
        try:
            with working(f"Compiling {name}"):
                return triton.compile(source, target=self._target, options=parsed)
        except (triton.TritonError, RuntimeError) as error:
            raise KernelError(sources.in_kernels_file(_compile_finding(error, sources))) from None


class _Source(ASTSource):
    """Triton's cache ignores the names of files, so it could give PTX whose lines refer to a copy or an older cell."""

    def __init__(self, fingerprint: str, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._fingerprint = fingerprint

    def hash(self) -> str:
        return super().hash() + self._fingerprint


def _check_type(name: str, value: Any) -> None:
    if isinstance(value, tuple):
        for index, member in enumerate(value):
            _check_type(f"{name}[{index}]", member)
    elif type(value).__name__ == "TensorDescriptor":
        raise TypeError(f"{name} is a tensor descriptor, which only Triton itself can pass, with tensors on a GPU")
    elif not isinstance(value, Pointer | int | float | JITFunction | constexpr | None):
        advice = "pass an array, a number, a tuple or None, or declare the parameter `tl.constexpr`"
        raise TypeError(f"{name} is a {type(value).__name__}: {advice}")
    elif isinstance(value, int) and not -(2**63) <= value < 2**64:
        raise ValueError(f"{name} does not fit in 64 bits")


def _identity(value: Any) -> object:
    return (path_of(value), line_of(value), value.src) if isinstance(value, JITFunction) else value


def _flattened(argument: Argument) -> Iterator[Argument]:
    if not isinstance(argument.type, tuple):
        yield argument
        return
    for index, member in enumerate(zip(argument.value, argument.type, argument.hints, strict=True)):
        yield from _flattened(Argument(f"{argument.name}[{index}]", (*argument.position, index), *member))


def _compile_finding(error: BaseException, sources: PythonSources) -> Finding:
    """Triton chains an error for each call that leads to the fault. Its lines count from the `def`."""
    lines: list[int] = []  # the innermost comes first
    message = ""
    cause: BaseException | None = error
    while cause:
        if not isinstance(cause, CompilationError):
            message = str(cause) or message
            break
        function = next((function for function in sources.functions if function.src == cause.src), None)
        if function:
            lines.insert(0, sources.number(function, getattr(cause.node, "lineno", 1)))
        message = cause.error_message or message
        cause = cause.__cause__
    line, *callers = lines or [line_of(sources.functions[0])]
    if not message:
        is_assertion = isinstance(error, triton.compiler.errors.CompileTimeAssertionFailure)
        message = "This `tl.static_assert` fails." if is_assertion else "Triton cannot compile this."
    return Finding("compile", line, " ".join(message.split())[:_LONGEST_MESSAGE], callers=tuple(callers))


def _specialization(compiled: Any, passed: list[Argument], sources: PythonSources) -> Specialization:
    metadata, ptx, cubin = compiled.metadata, compiled.asm["ptx"], compiled.asm["cubin"]
    function = sources.functions[0]
    if feature := _unsupported_feature(metadata):
        advice = "On a GPU, launch it with PyTorch tensors."
        raise KernelError(
            Finding("unsupported", line_of(function), f"Only Triton itself can launch {feature}.", advice)
        )

    header = ptx.partition(f".entry {metadata.name}(")[2].partition(")")[0]
    hidden = [
        Parameter(f"scratch {number}", "", is_pointer=True, is_const=True, size=_POINTER_BYTES)
        for number in range(1, header.count(".param") - len(passed) + 1)
    ]
    registers, stack_bytes = _resources(cubin)
    kernel = CompiledKernel(
        name=function.__name__,
        symbol=metadata.name,
        line=line_of(function),
        parameters=(*(argument.parameter for argument in passed), *hidden),
        registers=registers,
        spilled=stack_bytes,
        local=0,
        static_shared=0,
        max_threads=None,
        return_lines=frozenset(),
        ptx=sources.relocate(ptx),
        cubin=cubin,
    )
    return Specialization(kernel, WARP * metadata.num_warps, metadata.shared, sources)


def _unsupported_feature(metadata: Any) -> str | None:
    if metadata.num_ctas > 1:
        return "a kernel with `num_ctas` above 1"
    if metadata.launch_cooperative_grid:
        return "a kernel with `launch_cooperative_grid`"
    if metadata.global_scratch_size:
        return "a kernel that needs scratch memory, as `tl.make_tensor_descriptor` does"
    return None


def _resources(cubin: bytes) -> tuple[int, int]:
    """A thread's registers, and the bytes of its stack. Triton learns these only when a GPU loads the kernel."""
    with TemporaryDirectory() as folder:
        path = Path(folder, "kernel.cubin")
        path.write_bytes(cubin)
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", path]
        report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    registers, stack_bytes = _RESOURCES.findall(report)[0]
    return int(registers), int(stack_bytes)
