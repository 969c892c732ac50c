"""`%load_ext tensorcraft` gives `%%cuda` for a learner's own experiments, and `%%gpu` for Python that needs a GPU."""

import hashlib
import io
import json
import os
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import Magics, cell_magic, magics_class

from tensorcraft.compiled_cell import CompiledCell
from tensorcraft.display.errors import shorten_errors
from tensorcraft.paths import RECORDED
from tensorcraft.programs import run_cell
from tensorcraft.runtime.compiling.declarations import defines_main, kernel_declarations
from tensorcraft.runtime.compiling.source_text import checked_source, numbered_as_shown, with_plain_magic_line
from tensorcraft.runtime.isolation.worker import shared_worker
from tensorcraft.runtime.selection import choose

RECORDED_CELLS = RECORDED / "cells"
RECORD_VARIABLE = "TENSORCRAFT_RECORD"


def accept_pasted_magic_lines(shell: Any) -> None:
    """IPython would not find a magic whose name is followed by a non-breaking space."""
    if _plain_magic_line not in shell.input_transformers_cleanup:
        shell.input_transformers_cleanup.append(_plain_magic_line)


def _plain_magic_line(lines: list[str]) -> list[str]:
    return [*map(with_plain_magic_line, lines[:1]), *lines[1:]]


def recording_name(cell: str) -> str:
    return hashlib.sha256(cell.strip().encode()).hexdigest()[:12] + ".json"


@magics_class
class KernelMagics(Magics):
    shell: Any

    @cell_magic
    def cuda(self, line: str, cell: str) -> None:
        """Compile the cell, and make each of its kernels a `tc.Kernel` variable of the same name.

        A template gives a kernel for its arguments, as in `scale[4]`. A cell with a `main()` is run as a whole program
        instead, and takes the options of `tensorcraft run`.
        """
        source = checked_source(numbered_as_shown(cell))
        if defines_main(source):
            run_cell(source, line)
            return
        if line.strip():
            raise UsageError("Without a main(), %%cuda takes no arguments: each kernel becomes a variable.")
        declarations = kernel_declarations(source)
        names = {declaration.name for declaration in declarations}
        if len({declaration.qualified_name for declaration in declarations}) > len(names):
            raise UsageError("Each kernel becomes a variable of its own name, so give the kernels different names.")
        if not names:
            raise UsageError('The cell defines no kernel. Write one as `extern "C" __global__ void name(...) {...}`.')
        for name in names:
            self.shell.user_ns.pop(name, None)  # after a failed compile, the old kernel must not run instead
        compiled = CompiledCell(source, declarations)
        self.shell.user_ns.update(compiled.variables)
        for kernel in compiled.variables.values():
            print(kernel)
        for warning in compiled.warnings:
            print(f"warning, line {warning.line}: {warning.message}")

    @cell_magic
    def gpu(self, line: str, cell: str) -> None:
        """Run Python on a machine with a GPU. Elsewhere, show what the same cell printed on the reference GPU.

        Variables named after `%%gpu` must hold plain data. They are recorded too, so that later cells can use them.
        """
        choice, recording = choose(), RECORDED_CELLS / recording_name(cell)
        if choice.device.backend == "sim" and recording.exists():
            recorded = json.loads(recording.read_text(encoding="utf-8"))
            print(f"Not run here. Recorded on an {recorded['device']}:\n\n{recorded['output']}", end="")
            self.shell.user_ns.update(recorded.get("variables", {}))
        elif choice.device.backend == "sim":
            print(f"Not run: this cell needs a GPU. {choice.why_no_gpu}")
        elif folder := os.environ.get(RECORD_VARIABLE):
            with redirect_stdout(io.StringIO()) as output:
                self.shell.ex(cell)
            recorded = {"device": choice.device.name, "output": output.getvalue()}
            if names := line.split():
                recorded["variables"] = {name: self.shell.user_ns[name] for name in names}
            Path(folder, recording.name).write_text(json.dumps(recorded, indent=1) + "\n", encoding="utf-8")
        else:
            self.shell.ex(cell)


def load_ipython_extension(shell: Any) -> None:
    shell.register_magics(KernelMagics)
    shorten_errors(shell)
    accept_pasted_magic_lines(shell)
    shared_worker().start()  # it warms up while the learner reads
    choice = choose()
    print(f"Kernels run on the {choice.device}. {choice.why_no_gpu}".rstrip())
