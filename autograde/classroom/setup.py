"""`autograde init`: lay out a class."""

import re
from pathlib import Path

import nbformat

from autograde import build

_CONFIG = """\
from pathlib import Path

import autograde.classroom

c = get_config()
autograde.classroom.configure(c)

c.CourseDirectory.root = str(Path(__file__).parent)
"""
_EXCHANGE = """\
c.CourseDirectory.course_id = {course_id!r}
c.Exchange.root = {exchange!r}
"""
_VALIDATION = "c.Execute.timeout = 600  # a check may queue for the GPU\n"
_PRIVATE_FOLDERS = ("source", "release", "submitted", "autograded", "feedback")


def create_class(folder: Path, exchange: Path, course_id: str) -> list[str]:
    """Gives the names of the assignments. Students can pass through to the exchange, and read nothing else."""
    if not re.fullmatch(r"[\w.-]+", course_id, re.ASCII) or course_id.startswith("."):
        raise ValueError("The course id may hold letters, digits, '.', '_' and '-'.")
    if folder.exists() and any(folder.iterdir()):
        raise FileExistsError(f"{folder} is not empty. Nothing was changed: name a new or empty folder.")
    notebooks = {chapter: build.solved_edition(chapter) for chapter in build.chapters()}
    if not exchange.exists():
        exchange.mkdir(parents=True)
        exchange.chmod(0o1777)
    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0o711)
    for name in _PRIVATE_FOLDERS:
        (folder / name).mkdir(mode=0o700)
    (folder / "gradebook.db").touch(mode=0o600)
    for chapter, notebook in notebooks.items():
        (folder / "source" / chapter).mkdir()
        nbformat.write(notebook, folder / "source" / chapter / f"{chapter}.ipynb")
    shared = _EXCHANGE.format(course_id=course_id, exchange=str(exchange.resolve()))
    (folder / "nbgrader_config.py").write_text(_CONFIG + shared, encoding="utf-8")
    (folder / "student_config.py").write_text(f"c = get_config()\n{shared}{_VALIDATION}", encoding="utf-8")
    return list(notebooks)
