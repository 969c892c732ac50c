"""Time some Python statements in this process, which is new. `interfaces.py` sends them, and reads the seconds.

Nothing of TensorCraft's is imported here, so that a statement pays for its own imports.
"""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

MOST_REPEATS, REPEAT_SECONDS = 5, 0.3


def python(*arguments: str, status: int = 0) -> None:
    result = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    if result.returncode != status:
        raise RuntimeError(f"{arguments} ended with status {result.returncode}:\n{result.stdout}{result.stderr}")


def command(line: str, status: int = 0) -> None:
    """Run a Python module's command line to its end."""
    python("-m", *line.split(), status=status)


def server(line: str, ready: str) -> None:
    """Run it until it says that it is ready."""
    with subprocess.Popen([sys.executable, "-m", *line.split()], stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr
        is_ready = any(ready in said for said in process.stderr)
        process.kill()
    if not is_ready:
        raise RuntimeError(f"`{line}` ended before it was ready.")


def processor_seconds() -> float:
    """Of this process and its children, such as the worker."""
    import psutil

    own = psutil.Process()
    seconds = time.process_time() + sum(own.cpu_times()[2:4])
    for child in own.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            seconds += sum(child.cpu_times()[:4])
    return seconds


def time_steps(steps: list[dict[str, str]], clock: Callable[[], float]) -> list[tuple[float, float]]:
    """For each step the first time, with its imports, and the least of the later ones."""
    names: dict[str, Any] = {"python": python, "command": command, "server": server}

    def seconds(source: str) -> float:
        code, start = compile(source, "<step>", "exec"), clock()
        exec(code, names)
        return clock() - start

    results = []
    for step in steps:
        importing = seconds(step["imports"])
        exec(step["setup"], names)
        cold, later = importing + seconds(step["call"]), [seconds(step["call"])]
        while len(later) < MOST_REPEATS and sum(later) < REPEAT_SECONDS:
            later.append(seconds(step["call"]))
        results.append((cold, min(later)))
    return results


if __name__ == "__main__":
    request = json.load(sys.stdin)
    timed = time_steps(request["steps"], processor_seconds if request["cpu"] else time.perf_counter)
    Path(request["reply"]).write_text(json.dumps(timed), encoding="utf-8")
