"""The kernels of a `%%cuda` cell, and its kernel templates, which are compiled when they get their arguments."""

import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from tensorcraft.kernel import Kernel, compiled_module
from tensorcraft.runtime.compiling import lexing, probe
from tensorcraft.runtime.compiling.declarations import Declaration
from tensorcraft.runtime.selection import choose
from tensorcraft.sim import ptx

_LIBCUDACXX_NAMESPACE = "4cuda3std"  # as it is mangled


class CompiledCell:
    """`variables` has a kernel or a template for each name."""

    def __init__(self, source: str, declarations: Sequence[Declaration]) -> None:
        self._source = source
        names = tuple(dict.fromkeys(found.name for found in declarations if not found.is_template))
        self.warnings = compiled_module(source, names, choose().device.architecture).warnings
        self._kernels = {name: Kernel(source, name, module=names) for name in names}
        self.variables: dict[str, Kernel | KernelTemplate] = {
            found.name: self._kernels.get(found.name) or KernelTemplate(self, found.name) for found in declarations
        }

    def instance(self, name: str) -> Kernel:
        """An instance such as `scale<4>` is compiled alone, unless the cell has variables for its kernels to share."""
        if name not in self._kernels:
            kernel = Kernel(self._source, name)
            if self._kernels and self._has_device_variables(name):
                module = (*self._kernels, name)
                for member in (*self._kernels.values(), kernel):
                    member._join(module)
                message = f"The cell was compiled again with {name}, so its `__device__` variables start afresh."
                warnings.warn(message, stacklevel=3)
            self._kernels[name] = kernel
        return self._kernels[name]

    def _has_device_variables(self, name: str) -> bool:
        """Of its own: the compiler and the headers add others."""
        kernel = compiled_module(self._source, (name,), choose().device.architecture).kernels[name]
        return any(
            ptx.source_name(variable).isidentifier() and lexing.lines_with_word(ptx.source_name(variable), self._source)
            for variable in ptx.parse(kernel.ptx).variables.values()
            if variable.space == "global" and _LIBCUDACXX_NAMESPACE not in variable.name
        )


class KernelTemplate:
    """`template[4]` or `template[np.float32, 4]` is a `Kernel`. A string is passed as C++, such as "half2"."""

    def __init__(self, cell: CompiledCell, name: str) -> None:
        self._cell, self.name = cell, name

    def __getitem__(self, arguments: Any) -> Kernel:
        given = arguments if isinstance(arguments, tuple) else (arguments,)
        return self._cell.instance(f"{self.name}<{', '.join(map(_as_cpp, given))}>")

    def __repr__(self) -> str:
        return (
            f'{self.name} is a template\n  its arguments give a kernel, as in {self.name}[4] or {self.name}["float", 4]'
        )

    def _refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        raise TypeError(f"A template needs its arguments first, as in {self.name}[4].launch(grid, block, ...)")

    __call__ = launch = trace = estimate = _refuse
    ptx = sass = property(_refuse)


def _as_cpp(argument: Any) -> str:
    if isinstance(argument, bool | np.bool_):
        return str(argument).lower()
    if isinstance(argument, int | np.integer | str):
        return str(argument)
    if argument is float or argument is int:  # NumPy would take them for 64-bit types
        return str(argument.__name__)
    if isinstance(argument, type | np.dtype) and (name := probe.type_name(np.dtype(argument))):
        return name
    raise TypeError(f"A template's argument is an integer, a bool, a dtype or a string of C++, and not {argument!r}.")
