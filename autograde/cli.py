"""The `autograde` command. Each subcommand imports what it needs, so that `--help` is instant."""

import json
import sys
from pathlib import Path
from typing import BinaryIO

import click

_EXIT_CODES = {True: 0, False: 1, None: 3}


@click.group()
def main() -> None:
    """Grade TensorCraft's exercises."""


@main.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list.")
def list_exercises(as_json: bool) -> None:
    """List the exercises."""
    from autograde.catalog import EXERCISES

    if as_json:
        click.echo(json.dumps([{"id": name, "chapter": exercise.chapter} for name, exercise in EXERCISES.items()]))
        return
    for name, exercise in EXERCISES.items():
        click.echo(f"{exercise.chapter:18}{name}")


@main.command()
@click.argument("exercise")
@click.argument("file", type=click.File("rb"))
@click.option("--json", "as_json", is_flag=True, help="Print the verdict as JSON.")
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, help="Of the test inputs.", show_default=True)
def check(exercise: str, file: BinaryIO, as_json: bool, seed: int) -> None:
    """Grade one .cu file as an answer to EXERCISE.

    Exits 0 if it passes (speed may be pending), 1 if not, 2 for a wrong call, 3 if it could not be judged.
    """
    from tensorcraft.runtime.worker import WorkerFault, shared_worker

    shared_worker().start()  # it loads while this process does

    from autograde import catalog, checker
    from tensorcraft.runtime.compiler import MAX_SOURCE_CHARACTERS
    from tensorcraft.runtime.nvrtc import CompilerMissing
    from tensorcraft.runtime.selection import BackendError

    try:
        declared = catalog.find(catalog.EXERCISES, exercise)
    except LookupError as error:
        raise click.UsageError(str(error)) from None
    source = file.read(8 * MAX_SOURCE_CHARACTERS).decode("utf-8-sig", errors="replace")
    try:
        report = checker.check(declared, source, seed)
    except (BackendError, CompilerMissing, WorkerFault) as error:
        click.echo(f"Error: {error}", err=True)
        sys.exit(_EXIT_CODES[None])
    click.echo(json.dumps(report.as_json()) if as_json else repr(report))
    sys.exit(_EXIT_CODES[report.passed])


@main.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option("--exchange", type=click.Path(file_okay=False, path_type=Path), help="Default: DIR/exchange.")
@click.option("--course-id", default="tensorcraft", show_default=True, help="The course's name in the exchange.")
def init(folder: Path, exchange: Path | None, course_id: str) -> None:
    """Make DIR an nbgrader course, with an assignment for each chapter."""
    from autograde.classroom.setup import create_class

    try:
        assignments = create_class(folder, exchange or folder / "exchange", course_id)
    except (OSError, ValueError) as error:
        raise click.UsageError(str(error)) from None
    click.echo(f"{folder} is an nbgrader course with the assignments {', '.join(assignments)}. Next, in that folder:")
    click.echo(f"  nbgrader generate_assignment {assignments[0]}\n  nbgrader release_assignment {assignments[0]}")
    click.echo("Students copy student_config.py to their work folder as nbgrader_config.py.")
