"""`nbgrader export`: the stock columns, but a mark that is not final says so, and why."""

import csv
import os
from collections.abc import Iterator
from html import unescape
from pathlib import Path
from typing import Any

from nbgrader.api import Gradebook, MissingEntry
from nbgrader.plugins import ExportPlugin

from autograde.classroom.grading import CHANGED, PENDING
from autograde.editions import MARKS_SUFFIX

COLUMNS = (
    *("assignment", "duedate", "timestamp", "student_id", "last_name", "first_name", "email"),
    *("raw_score", "late_submission_penalty", "score", "max_score", "score_so_far", "pending_reason"),
)


class ExportWithPending(ExportPlugin):
    def export(self, gradebook: Gradebook) -> None:
        destination = self.to or "grades.csv"
        rows = list(self._rows(gradebook))
        # Students can enter the class folder, on their way to the exchange.
        with open(destination, "w", newline="", encoding="utf-8", opener=_private) as file:
            writer = csv.DictWriter(file, COLUMNS)
            writer.writeheader()
            writer.writerows({column: _as_text(value) for column, value in row.items()} for row in rows)
        self.log.info("Exported %d marks to %s", len(rows), destination)
        if pending := sum(bool(row["pending_reason"]) for row in rows):
            self.log.warning("%d of %d marks are pending: see the column pending_reason", pending, len(rows))

    def _rows(self, gradebook: Gradebook) -> Iterator[dict[str, Any]]:
        course = self.parent.coursedir
        known = {student.id: student for student in gradebook.students}
        # Until they are first autograded, students who have handed in are not in the gradebook.
        collected = {path.name for path in Path(course.root, course.submitted_directory).glob("*/")}
        for assignment in gradebook.assignments:
            for name in sorted({*known, *collected}):
                if _selected(assignment.name, self.assignment) and _selected(name, self.student):
                    person = {key: getattr(known.get(name), key, None) for key in ("last_name", "first_name", "email")}
                    task = {
                        "assignment": assignment.name,
                        "duedate": assignment.duedate,
                        "max_score": assignment.max_score,
                    }
                    yield {
                        "student_id": name,
                        **person,
                        **task,
                        **self._marks(gradebook, assignment.name, name),
                    }

    def _marks(self, gradebook: Gradebook, assignment: str, student: str) -> dict[str, Any]:
        try:
            submission = gradebook.find_submission(assignment, student)
        except MissingEntry:
            submission = None
        raw, penalty = (submission.score, submission.late_submission_penalty) if submission else (0.0, 0.0)
        score = round(max(0.0, raw - penalty), 2)
        if self._awaits_autograde(assignment, student):
            reasons = ["Handed in, but autograde has not been run on it or has failed."]
        else:
            reasons = list(_pending_cells(submission)) if submission else []
        return {
            "timestamp": submission and submission.timestamp,
            "raw_score": "pending" if reasons else round(raw, 2),
            "late_submission_penalty": penalty,
            "score": "pending" if reasons else score,
            "score_so_far": score,
            "pending_reason": " | ".join(reasons),
        }

    def _awaits_autograde(self, assignment: str, student: str) -> bool:
        course = self.parent.coursedir
        submitted = course.format_path(course.submitted_directory, student, assignment)
        graded = course.format_path(course.autograded_directory, student, assignment)
        if not Path(submitted).is_dir():
            return False
        return not Path(graded).is_dir() or course.get_existing_timestamp(submitted) != course.get_existing_timestamp(
            graded
        )


def _pending_cells(submission: Any) -> Iterator[str]:
    cells: dict[str, list[str]] = {}
    for notebook in submission.notebooks:
        comments = {comment.name: comment.auto_comment or "" for comment in notebook.comments}
        for grade in sorted(notebook.grades, key=lambda grade: grade.name):
            name = grade.name.removesuffix(MARKS_SUFFIX)
            is_outdated = grade.needs_manual_grade and comments.get(name, "").startswith(CHANGED)
            if is_outdated or (grade.manual_score is None and comments.get(name, "").startswith(PENDING)):
                cells.setdefault(unescape(comments[name]), []).append(name)
            elif grade.manual_score is None and grade.auto_score is None:
                cells.setdefault(f"{PENDING}, {grade.max_score:g} points: To be marked in the formgrader.", []).append(
                    name
                )
    for reason, names in cells.items():
        yield f"{', '.join(names)}: {reason}"


def _selected(name: str, wanted: list[Any]) -> bool:
    return not wanted or name in map(str, wanted)


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _as_text(value: Any) -> Any:
    """A spreadsheet would run a name such as `=1+1` as a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")) else value
