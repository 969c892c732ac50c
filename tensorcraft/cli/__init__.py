"""The `tensorcraft` command. Each subcommand imports what it needs, so that `--help` is instant."""

import os
import sys
import warnings
from pathlib import Path

import click

from tensorcraft.programs.command import run_command


@click.group()
@click.version_option(package_name="tensorcraft")
def main() -> None:
    """A course on high-performance AI kernels."""
    warnings.filterwarnings("ignore", "Using the simulator")  # each command says so itself


main.add_command(run_command)


@main.command(context_settings={"ignore_unknown_options": True})
@click.argument("arguments", nargs=-1, metavar="[DIR] [JUPYTER OPTIONS]")
def start(arguments: tuple[str, ...]) -> None:
    """Copy the course to DIR (default: tensorcraft-work) and open JupyterLab there.

    A notebook that you have written in is never replaced; the others are kept up to date.
    Options such as --no-browser go to JupyterLab.
    """
    from tensorcraft.cli.workspace import CONTENTS, State, copy_course, summary

    options = list(arguments)
    folder = Path(options.pop(0) if options and not options[0].startswith("-") else "tensorcraft-work").resolve()
    try:
        notebooks = copy_course(folder)
    except OSError as error:
        raise click.ClickException(f"Cannot put the course in {folder}: {error.strerror}.") from None
    click.echo(summary(folder, notebooks))
    defaults = [f"--ServerApp.root_dir={folder}"]
    if notebooks[folder / CONTENTS] is State.NEW:  # later, JupyterLab reopens whatever the learner had open
        defaults.append(f"--LabApp.default_url=/lab/tree/{CONTENTS}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        defaults.append("--ServerApp.allow_root=True")  # in a container there is often no other user

    from jupyterlab.labapp import LabApp

    LabApp.launch_instance(argv=defaults + options)


@main.command()
def doctor() -> None:
    """Say what this machine can run, and why not."""
    from tensorcraft.cli.doctor import examine

    healthy = True
    for check in examine():
        word, colour = {True: ("ok", "green"), None: ("note", "yellow"), False: ("FAIL", "red")}[check.ok]
        click.echo(f"{click.style(word.ljust(5), fg=colour)} {check.name:13} {check.detail}")
        healthy &= check.ok is not False
    sys.exit(not healthy)


@main.command()
@click.argument("words", nargs=-1, metavar="[FILTER]...")
@click.option("--json", "path", type=click.Path(dir_okay=False, path_type=Path), help="Also save the run to this file.")
@click.option("--table", type=click.Path(dir_okay=False, path_type=Path), help="Also write it as a Markdown page.")
def bench(words: tuple[str, ...], path: Path | None, table: Path | None) -> None:
    """Time the library beside its baselines, and check the results.

    FILTER keeps the rows whose names hold every word, as in `tensorcraft bench gemm float16 4096x4096x4096`.
    """
    from tensorcraft import bench
    from tensorcraft.ops.shared.measure import WrongResult
    from tensorcraft.runtime.isolation.timing import Inconclusive
    from tensorcraft.runtime.selection import BackendError, choose, gpu_backend

    if not (cases := bench.matching(" ".join(words))):
        raise click.UsageError(f"No benchmark matches. Their names look like: {bench.CASES[0]}")
    rows = []
    try:
        if reason := choose().why_no_gpu:
            instead = "In Python, `tc.estimate` estimates an operator's time without one."
            raise click.ClickException(f"A benchmark needs a GPU, because it measures times. {reason} {instead}")
        line = f"{{:{max(len(str(case)) for case in cases)}}}{{:>11}}{{:>15}}{{:>11}}  {{}}"
        click.echo(f"{choose().device}\n{line.format('', *bench.COLUMNS)}")
        for row in bench.measure_cases(gpu_backend(0), cases):
            click.echo(line.format(str(row.case), *row.cells()))
            rows.append(row)
    except (BackendError, Inconclusive, WrongResult) as error:
        raise click.ClickException(str(error)) from None
    click.echo("Every timed result was checked against float64.")
    run = bench.describe_run(gpu_backend(0), rows)
    if path:
        run.save(path)
    if table:
        table.write_text(run.table(), encoding="utf-8")
