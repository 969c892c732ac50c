"""A batch's progress: a bar in a terminal, and elsewhere a line in the log for each step."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count

from rich import progress
from rich.console import Console


@contextmanager
def progress_bar(total: int, log: logging.Logger) -> Iterator[Callable[[str], None]]:
    """Gives what to call after each step, with a line about it."""
    console, steps = Console(stderr=True), count(1)
    if not console.is_terminal or total < 2:
        yield lambda line: log.info("[%d/%d] %s", next(steps), total, line)
        return

    def above_the_bar(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.WARNING:
            console.print(logging.Formatter("[%(levelname)s] %(message)s").format(record), markup=False)
        return False

    columns = (
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
    )
    last_line = progress.TextColumn("{task.description}", markup=False)
    with progress.Progress(*columns, last_line, console=console, speed_estimate_period=300) as bar:
        task = bar.add_task("", total=total)
        log.addFilter(above_the_bar)
        try:
            yield lambda line: bar.update(task, advance=1, description=line)
        finally:
            log.removeFilter(above_the_bar)
