"""A learner's own copy of the course."""

import shutil
from pathlib import Path

from tensorcraft.paths import COURSE


def copy_course(folder: Path) -> dict[Path, bool]:
    """Add the chapters that the folder lacks. Gives every chapter's path there, and whether it is new."""
    folder.mkdir(parents=True, exist_ok=True)
    chapters = {}
    for original in sorted(COURSE.glob("*.ipynb")):
        copy = folder / original.name
        chapters[copy] = not (copy.exists() or copy.is_symlink())
        if chapters[copy]:
            shutil.copyfile(original, copy)
    return chapters
