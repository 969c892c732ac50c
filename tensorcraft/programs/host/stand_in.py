"""Compile the stand-in for the CUDA runtime. It has every function of the header, so that any program links."""

import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from tensorcraft import display
from tensorcraft.programs.host import process
from tensorcraft.programs.host.header import runtime_header
from tensorcraft.runtime.compiling.nvcc import toolkit_folder


def compile_stand_in() -> bytes:
    """Gives an object file."""
    with TemporaryDirectory() as folder:
        target = Path(folder, "stand_in.o")
        command = ["g++", "-x", "c", "-c", "-fPIE", "-funwind-tables", "-w", f"-I{toolkit_folder()}/include"]
        subprocess.run([*command, "-o", target, "-"], input=_source(), text=True, check=True)
        return target.read_bytes()


def _source() -> str:
    header = runtime_header()
    ffi = header.ffi
    functions = []
    for name, ctype in header.functions.items():
        names = [f"a{number}" for number in range(len(ctype.args))]
        parameters = [ffi.getctype(*pair) for pair in zip(ctype.args, names, strict=True)]
        functions.append({"name": name, "result": ctype.result.cname, "names": names, "parameters": parameters})

    types = [argument for ctype in header.functions.values() for argument in ctype.args]
    targets = [ctype.item if ctype.kind == "pointer" else ctype for ctype in types]
    return display.render(
        "stand_in.c",
        functions=functions,
        sizes={ctype.cname: ffi.sizeof(ctype) for ctype in targets if getattr(ctype, "fields", None)},
        commands=process.Command,
        reply=process.REPLY,
        fault=process.FAULT,
        frames=process.FRAMES,
        max_text=process.MAX_TEXT,
        variable=process.SOCKET_VARIABLE,
    )
