"""Keep what the last check of each exercise found, so that an unchanged answer need not be run again.

This is for learners. A class's marks are always worked out afresh, and so is every time.
"""

import hashlib
import pickle
import sys
from pathlib import Path
from typing import Any

from autograde import checker
from autograde.exercise import Exercise
from autograde.report import Report
from autograde.rules import DEFAULT_RULES, Rules
from tensorcraft.paths import PACKAGE
from tensorcraft.runtime.disk import load_cached, store_cached


def check(exercise: Exercise, source: str, seed: int = 0, rules: Rules = DEFAULT_RULES) -> Report:
    name = f"checked-{hashlib.sha256(exercise.id.encode()).hexdigest()}"
    key = hashlib.sha256(repr((source, seed, rules, rules.secret, _version(exercise))).encode()).hexdigest()
    # Pickled apart, since another version's classes may not load.
    last_key, last_results = load_cached(name) or ("", b"")
    known: dict[str, Any] = pickle.loads(last_results) if last_key == key else {}
    count = len(known)
    report = checker.check(exercise, source, seed, rules, known=known)
    if len(known) > count:
        store_cached(name, (key, pickle.dumps(known)))
    return report


def _version(exercise: Exercise) -> list[object]:
    """Changes with any file that takes part in a verdict."""
    folders = (PACKAGE, Path(__file__).parent)
    files = [path for folder in folders for path in folder.rglob("*") if path.suffix in (".py", ".cuh")]
    files += [exercise.declared_in] if exercise.declared_in else []
    return [sys.prefix, *sorted((str(path), path.stat().st_mtime_ns) for path in files)]
