"""Where nbgrader keeps each student's work."""

import re
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from glob import glob
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Place:
    """One student's work on one released notebook."""

    course: Any = field(compare=False)  # nbgrader's CourseDirectory
    student: str
    assignment: str
    notebook: str

    def folder(self, step: str) -> Path:
        student = "." if step in ("source", "release") else self.student
        return Path(self.course.format_path(getattr(self.course, f"{step}_directory"), student, self.assignment))

    def file(self, step: str) -> Path:
        return self.folder(step) / f"{self.notebook}.ipynb"

    def entry(self, gradebook: Any) -> Any:
        return gradebook.find_submission_notebook(self.notebook, self.assignment, self.student)


def students(course: Any, step: str, assignment: str, pattern: str = "*") -> list[str]:
    """Those who have a folder for the assignment at that step."""
    directory = getattr(course, f"{step}_directory")
    shape = course.format_path(directory, "(.*)", re.escape(assignment), escape=True)
    folders = glob(course.format_path(directory, "*", assignment))  # noqa: PTH207
    names = (match[1] for folder in folders if Path(folder).is_dir() and (match := re.fullmatch(shape, folder, re.S)))
    return sorted(name for name in names if name == pattern or fnmatchcase(name, pattern or "*"))


def submitted(
    course: Any, gradebook: Any, assignments: str = "*", student: str = "*", notebooks: str = "*"
) -> list[Place]:
    """The patterns are nbgrader's. A notebook need not be there under its own name."""
    return [
        Place(course, name, assignment.name, notebook.name)
        for assignment in gradebook.assignments
        if fnmatchcase(assignment.name, assignments)
        for name in students(course, "submitted", assignment.name, student)
        for notebook in assignment.notebooks
        if fnmatchcase(notebook.name, notebooks)
    ]
