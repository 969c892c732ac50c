"""One call of a Triton kernel, as an ordinary `Kernel` with its arguments."""

from collections.abc import Callable
from dataclasses import replace
from itertools import combinations
from numbers import Integral
from typing import Any, TypeVar

import numpy as np

from tensorcraft.findings import Finding, KernelError
from tensorcraft.kernel import Kernel
from tensorcraft.listing import Listing, ptx_listing
from tensorcraft.runtime.backends.backend import Launch
from tensorcraft.runtime.backends.interop import bits, library_of
from tensorcraft.runtime.compiling.compiler import CompiledKernel
from tensorcraft.runtime.devices import Device
from tensorcraft.triton_kernels.arrays import Pointer
from tensorcraft.triton_kernels.compiling import Compiler, Specialization
from tensorcraft.triton_kernels.simulated_ptx import for_the_simulator

Result = TypeVar("Result")
Grid = tuple[int, ...] | Callable[[dict[str, Any]], tuple[int, ...]]

# The simulator's own advice speaks of CUDA C++.
_ADVICE = {
    "out_of_bounds": "Check the offsets, and give each load and store a `mask` that is false outside the array.",
    "race": "Programs run in any order, so only an atomic may write what another program uses. "
    "Within a program, put `tl.debug_barrier()` between two accesses to the same elements.",
    "misaligned": "Check each `tl.multiple_of` and `tl.max_contiguous`: the compiler trusts them.",
    "input_modified": "This NumPy array is read-only.",
}


class Call:
    def __init__(self, compiler: Compiler, values: dict[str, Any], options: dict[str, Any]) -> None:
        """`values` has one for each of the function's parameters, and `options` are those such as `num_warps`."""
        self._values = values
        self._code, arguments = compiler.compile({name: _for_triton(name, values[name]) for name in values}, options)
        self._integers = {argument.name: argument.value for argument in arguments if type(argument.value) is int}

        parameters = list(self._code.kernel.parameters)
        self._arguments: list[Any] = [None] * len(parameters)
        pointers: dict[int, Pointer] = {}  # by position
        memories: dict[int, Any] = {}  # an array that is given twice stays one array
        for position, argument in enumerate(argument for argument in arguments if not argument.is_constant):
            value = argument.value
            if isinstance(value, Pointer):
                pointers[position] = value
                parameters[position] = replace(parameters[position], is_const=value.is_read_only)
                value = memories.setdefault(id(value.array), value.memory())
            self._arguments[position] = value
        self._pointers = list(pointers.values())
        kernel = self._code.kernel
        ptx = for_the_simulator(kernel.ptx, kernel.symbol, _overlapping(pointers))
        self.kernel = _Compiled(self._code, replace(kernel, parameters=tuple(parameters), ptx=ptx))

    def extents(self, grid: Grid) -> tuple[int, ...]:
        extents = grid(dict(self._values)) if callable(grid) else grid
        if not isinstance(extents, tuple | list) or not all(isinstance(extent, Integral) for extent in extents):
            raise TypeError(
                f"A grid is a tuple of integers, such as (4,), or a function that gives one: not {extents!r}"
            )
        return tuple(extents)

    def run(self, method: Callable[..., Result], extents: tuple[int, ...]) -> Result:
        """`method` is the kernel's `launch`, `trace` or `estimate`."""
        for pointer in self._pointers:
            pointer.warn_if_strides_are_missing(self._integers.values())
        try:
            return method(extents, self._code.threads, *self._arguments, shared=self._code.shared)
        except KernelError as error:
            raise KernelError(map(self.in_tritons_terms, error.findings)) from None

    def in_tritons_terms(self, finding: Finding) -> Finding:
        advice = _ADVICE.get(finding.kind, finding.advice)
        if finding.kind == "out_of_bounds":
            on_strides = (pointer.advice_on_byte_strides(self._integers) for pointer in self._pointers)
            advice = next(filter(None, on_strides), advice)
        elif finding.kind == "launch" and "bytes of shared memory" in finding.message:
            advice = "Use smaller blocks of elements, or a lower `num_stages`."
        return self._code.sources.in_kernels_file(replace(finding, advice=advice))


def _overlapping(pointers: dict[int, Pointer]) -> frozenset[tuple[int, int]]:
    pairs = combinations(pointers, 2)
    return frozenset((first, second) for first, second in pairs if pointers[first].overlaps(pointers[second]))


def _for_triton(name: str, value: Any) -> Any:
    if library_of(value):
        return Pointer(name, value)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, tuple):
        members = [_for_triton(f"{name}[{index}]", member) for index, member in enumerate(value)]
        return type(value)(*members) if hasattr(value, "_fields") else tuple(members)
    return value


class _Compiled(Kernel):
    """A `Kernel` whose code Triton has compiled already, for the device that will run it."""

    def __init__(self, code: Specialization, kernel: CompiledKernel) -> None:
        self.source, self.name, self.warnings = code.sources.text, kernel.name, []
        self._code, self._kernel = code, kernel

    def __repr__(self) -> str:
        kernel, code = self._kernel, self._code
        spills = f", {kernel.spilled} bytes spilled" if kernel.spilled else ""
        resources = f"{kernel.registers} registers{spills}, {code.shared} bytes of shared memory"
        return f"{self.name}: {code.threads} threads, {resources}"

    @property
    def ptx(self) -> Listing:
        return ptx_listing(self._code.kernel, self.source)  # as Triton wrote it

    def _compiled_for(self, device: Device) -> CompiledKernel:
        return self._kernel

    def _run_in_worker(self, launch: Launch) -> None:
        """Views such as `x[:, :8]` and `x[:, 8:]` overlap in their gaps. Neither may undo the other's results."""
        arrays = {id(array): array for array in launch.arrays.values()}
        if not any(np.may_share_memory(*pair) for pair in combinations(arrays.values(), 2)):
            super()._run_in_worker(launch)
            return
        copies = {key: array.copy() for key, array in arrays.items()}
        super()._run_in_worker(launch.with_arrays({place: copies[id(array)] for place, array in launch.arrays.items()}))
        changes = {key: bits(copies[key]) != bits(array) for key, array in arrays.items()}
        for key, is_changed in changes.items():
            if is_changed.any():
                np.copyto(arrays[key], copies[key], where=is_changed)
