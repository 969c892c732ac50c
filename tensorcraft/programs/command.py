"""The options of a run, which the command `tensorcraft run` and a `%%cuda` cell share."""

from collections.abc import Sequence
from pathlib import Path

import click

_SUFFIXES = (".cu", ".cpp", ".cc", ".cxx", ".c")
_ARCHITECTURE_OPTIONS = ("-arch", "-code", "-gencode", "--gpu-architecture", "--gpu-code", "--generate-code")


class _WithProgramArguments(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """What follows `--` is for the program."""
        end = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:end])
        ctx.params["arguments"] = args[end + 1 :]
        return rest


@click.command("run", cls=_WithProgramArguments, options_metavar="[OPTIONS]")
@click.argument("files", nargs=-1, type=click.Path(exists=True, dir_okay=False), metavar="FILE... [-- ARGS]")
@click.option("-I", "folders", multiple=True, metavar="DIR", help="Look for headers here too.")
@click.option("-D", "macros", multiple=True, metavar="NAME[=VALUE]", help="Define a macro.")
@click.option("--nvcc", "options", multiple=True, metavar="OPTION", help="Give nvcc an option, as in --nvcc=-O3.")
@click.option("--trace", is_flag=True, help="Use the simulator, and show each kernel's estimate and diagnosis.")
@click.pass_obj
def run_command(
    cell: str | None,
    files: Sequence[str],
    folders: Sequence[str],
    macros: Sequence[str],
    options: Sequence[str],
    trace: bool,
    arguments: Sequence[str],
) -> None:
    """Compile a CUDA program with nvcc, and run it with ARGS.

    With no GPU, its kernels run in the simulator, which reports races and bad accesses by file and line.
    The exit status is the program's, or 1 if that is 0 and there are findings.
    """
    if not files and cell is None:
        raise click.UsageError("Name the program's source files, as in: tensorcraft run add.cu")
    for file in files:
        if Path(file).suffix not in _SUFFIXES:
            raise click.UsageError(f"{file} is not a source file: its name must end in {' or '.join(_SUFFIXES)}.")
    if any(option.startswith(_ARCHITECTURE_OPTIONS) for option in options):
        raise click.UsageError("Leave out the architecture: it is the GPU's own, or the H100's in the simulator.")

    from tensorcraft.findings import KernelError
    from tensorcraft.runtime.compiling.nvcc import find_nvcc
    from tensorcraft.runtime.compiling.nvrtc import CompilerMissing
    from tensorcraft.runtime.selection import BackendError

    if cell is not None:
        folders = [".", *folders]
    all_options = (*(f"-I{folder}" for folder in folders), *(f"-D{macro}" for macro in macros), *options)
    try:
        find_nvcc()  # the modules below need the same extra
        from tensorcraft.programs.build import Sources
        from tensorcraft.programs.running import run

        result = run(Sources(tuple(files), all_options, cell), arguments, trace, in_notebook=cell is not None)
    except (BackendError, CompilerMissing) as error:
        raise click.ClickException(str(error)) from None
    except KernelError as error:
        click.echo("\n".join(finding.message for finding in error.findings), err=True)
        raise click.exceptions.Exit(1) from None
    raise click.exceptions.Exit(result.status)
