"""The programs in tests/whole_programs, each a file or a folder, and how a user runs one."""

import os
import subprocess
import sys
from pathlib import Path

from hardware import fingerprint

FOLDER = Path(__file__).parents[1] / "whole_programs"


def _programs(kind):
    return {path.stem: path for path in sorted((FOLDER / kind).iterdir()) if path.is_dir() or path.suffix == ".cu"}


RIGHT, FAULTY = _programs("right"), _programs("faulty")


def files_of(program):
    return sorted(program.iterdir()) if program.is_dir() else [program]


def fingerprint_of(program):
    return fingerprint("".join(path.read_text() for path in files_of(program)))


def run_command(arguments, folder, backend="sim", **options):
    return subprocess.run(
        [sys.executable, "-m", "tensorcraft", "run", *map(str, arguments)],
        cwd=folder,
        env={**os.environ, "TENSORCRAFT_BACKEND": backend},
        capture_output=True,
        text=True,
        timeout=900,
        **options,
    )


def run(program, backend="sim"):
    sources = [path for path in files_of(program) if path.suffix != ".h"]
    return run_command([path.name for path in sources], sources[0].parent, backend)
