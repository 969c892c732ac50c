"""Whole CUDA programs, with a `main()`. They are the user's own native code, so the grader never runs one."""

import shlex

import click

from tensorcraft.programs.command import run_command


class ProgramFailed(Exception):
    """A cell's program could not be built, had findings, or ended with another status than 0."""

    def _render_traceback_(self) -> list[str]:
        return [str(self)]


def run_cell(source: str, options: str = "") -> None:
    """`options` are those of `tensorcraft run`."""
    try:
        words = shlex.split(options)
    except ValueError as error:
        raise ProgramFailed(f"The options after %%cuda cannot be read: {error}.") from None
    try:
        status = run_command.main(words, "%%cuda", standalone_mode=False, obj=source)
    except click.ClickException as error:
        raise ProgramFailed(error.format_message()) from None
    except click.Abort:
        raise KeyboardInterrupt from None
    if status:
        raise ProgramFailed(f"Exit status {status}")
