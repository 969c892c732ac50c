"""The device code of one source file, from what nvcc leaves behind."""

import math
import re
import subprocess
from dataclasses import dataclass

from tensorcraft.runtime.compiling import diagnostics, lexing
from tensorcraft.runtime.compiling.compiler import CompiledKernel
from tensorcraft.runtime.compiling.compiler import _local_bytes as local_bytes
from tensorcraft.runtime.compiling.declarations import Declaration, kernel_declarations
from tensorcraft.runtime.compiling.probe import Parameter
from tensorcraft.sim.ptx import parse

_LONGEST_ARGUMENTS = 40  # characters


@dataclass(frozen=True)
class Module:
    ptx: str  # its lines are those of the program's source map
    cubin: bytes
    log: str  # of ptxas
    source: str  # the source map's text

    def kernel(self, symbol: str) -> CompiledKernel:
        """Every parameter counts as a struct: the simulator gets its bytes, and finds any pointer in the heap."""
        name = _demangled(symbol)
        variables = parse(self.ptx).functions[symbol].parameters
        declaration = self._declaration(name, len(variables))
        names = declaration.parameter_names if declaration else [""] * len(variables)
        resources = diagnostics.resources(self.log, symbol)
        return CompiledKernel(
            name=name,
            symbol=symbol,
            line=declaration.line if declaration else None,
            parameters=tuple(
                Parameter(name, "", is_pointer=False, is_const=False, size=variable.size or 0)
                for name, variable in zip(names, variables, strict=True)
            ),
            registers=resources.registers,
            spilled=resources.spilled,
            local=local_bytes(self.ptx, symbol),
            static_shared=resources.static_shared,
            max_threads=launch_bound(self.ptx, symbol),
            return_lines=frozenset(lexing.lines_with_word("return", self.source)),
            ptx=self.ptx,
            cubin=self.cubin,
        )

    def _declaration(self, name: str, parameter_count: int) -> Declaration | None:
        """None if the kernel is a library's, or if overloads leave its parameters' names in doubt."""
        alike = [
            found
            for found in kernel_declarations(self.source)
            if found.name == name.partition("<")[0] and len(found.parameter_names) == parameter_count
        ]
        return alike[0] if len({found.parameter_names for found in alike}) == 1 else None


def launch_bound(ptx: str, symbol: str) -> int | None:
    bounds = re.search(rf"\.entry {re.escape(symbol)}\([^{{]*?\.maxntid ([\d, ]+)", ptx)
    return math.prod(map(int, bounds[1].split(","))) if bounds else None


def _demangled(symbol: str) -> str:
    """Without its namespaces and parameters, and without template arguments that are long."""
    full_name = subprocess.check_output(["c++filt", "--no-params", symbol], text=True).strip()
    name, bracket, arguments = full_name.partition("<")
    return name.rpartition("::")[2] + (bracket + arguments if len(arguments) <= _LONGEST_ARGUMENTS else "<...>")
