"""`nbgrader release_feedback`: it reaches those who renamed the notebook, and a bad receipt stops no other."""

import shutil
from pathlib import Path

from nbgrader.exchange.default import ExchangeReleaseFeedback
from nbgrader.utils import temp_attrs

from autograde.classroom import places
from autograde.classroom.handed_in import printable


class ReleaseUnderEveryName(ExchangeReleaseFeedback):
    def copy_files(self) -> None:
        course = self.coursedir
        for student in places.students(course, "feedback", course.assignment_id, course.student_id):
            place = places.Place(course, student, course.assignment_id, notebook="")
            try:
                _copy_under_submitted_names(place.folder("feedback"), place.folder("submitted"))
                with temp_attrs(self, src_path=str(place.folder("feedback"))):
                    super().copy_files()
            except (FileNotFoundError, AssertionError, UnicodeError):  # nbgrader asserts that the secret is not empty
                self.log.error(
                    "Feedback for %s cannot be released: their submission has no receipt.", printable(student)
                )


def _copy_under_submitted_names(feedback: Path, submitted: Path) -> None:
    """`fetch_feedback` asks for a page by the name of each notebook that the student submitted."""
    names, pages = {path.stem for path in submitted.glob("*.ipynb")}, sorted(feedback.glob("*.html"))
    unknown = sorted(names - {page.stem for page in pages})
    for page, name in zip((page for page in pages if page.stem not in names), unknown, strict=False):
        shutil.copyfile(page, feedback / f"{name}.html")
