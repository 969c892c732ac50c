"""The device code of one source file, from what nvcc leaves behind."""

import subprocess
from dataclasses import dataclass

from tensorcraft.runtime.compiling.compiler import CompiledKernel, described_kernel
from tensorcraft.runtime.compiling.declarations import Declaration, kernel_declarations
from tensorcraft.runtime.compiling.nvrtc import Output
from tensorcraft.runtime.compiling.probe import Parameter
from tensorcraft.sim.ptx import parse

_LONGEST_ARGUMENTS = 40  # characters


@dataclass(frozen=True)
class Module:
    output: Output  # the lines of its PTX are those of the program's source map
    source: str  # the source map's text

    def kernel(self, symbol: str) -> CompiledKernel:
        """Every parameter counts as a struct: the simulator gets its bytes, and finds any pointer in the heap."""
        name = _demangled(symbol)
        variables = parse(self.output.ptx).functions[symbol].parameters
        declaration = self._declaration(name, len(variables))
        names = declaration.parameter_names if declaration else [""] * len(variables)
        parameters = tuple(
            Parameter(its_name, "", is_pointer=False, is_const=False, size=variable.size or 0)
            for its_name, variable in zip(names, variables, strict=True)
        )
        return described_kernel(name, symbol, declaration, parameters, self.source, self.output)

    def _declaration(self, name: str, parameter_count: int) -> Declaration | None:
        """None if the kernel is a library's, or if overloads leave its parameters' names in doubt."""
        alike = [
            found
            for found in kernel_declarations(self.source)
            if found.name == name.partition("<")[0] and len(found.parameter_names) == parameter_count
        ]
        return alike[0] if len({found.parameter_names for found in alike}) == 1 else None


def _demangled(symbol: str) -> str:
    """Without its namespaces and parameters, and without template arguments that are long."""
    full_name = subprocess.check_output(["c++filt", "--no-params", symbol], text=True).strip()
    name, bracket, arguments = full_name.partition("<")
    return name.rpartition("::")[2] + (bracket + arguments if len(arguments) <= _LONGEST_ARGUMENTS else "<...>")
