"""`nbgrader autograde`: rebuild the released notebook around the answers' text, and mark that text."""

from html import escape
from pathlib import Path
from typing import Any

import nbformat
from nbformat import NotebookNode
from nbformat.v4 import new_output
from nbgrader.preprocessors import NbGraderPreprocessor, SaveAutoGrades
from nbgrader.utils import is_grade, is_solution

from autograde import checker
from autograde.catalog import EXERCISES, PREDICTIONS
from autograde.classroom.answers import answers_to, body
from autograde.editions import grade_id, role_of
from tensorcraft.magics import numbered_as_shown

PENDING = "Pending"  # begins the gradebook comment of a mark that is not final


class KeepOnlyAnswers(NbGraderPreprocessor):
    def preprocess(self, nb: NotebookNode, resources: Any) -> tuple[NotebookNode, Any]:
        course, names = self.parent.parent.coursedir, resources["nbgrader"]
        folder = course.format_path(course.release_directory, ".", names["assignment"])
        released = nbformat.read(Path(folder, f"{names['notebook']}.ipynb"), as_version=4)
        for cell in filter(is_solution, released.cells):
            answers = answers_to(cell, nb)
            if answers and cell.cell_type == "markdown":
                # A split cell is one answer. Feedback pages render Markdown's HTML, so it is kept as text.
                text = escape("\n\n".join(answers)).replace("\n", "&#10;")
                cell.source = f'<pre style="white-space: pre-wrap; font-family: inherit">{text}</pre>'
            elif answers:
                cell.source = answers[-1]
            cell.metadata.setdefault("tensorcraft", {})["answers"] = len(answers)
        return released, resources


class MarkAnswers(SaveAutoGrades):
    def preprocess(self, nb: NotebookNode, resources: Any) -> tuple[NotebookNode, Any]:
        self._marks: dict[str, tuple[float, list[str]]] = {}  # by id: the score, and the comment's sentences
        for cell in nb.cells:
            if role_of(cell)[0] in ("exercise", "prediction"):
                self._judge(cell, resources["nbgrader"]["student"])
        return super().preprocess(nb, resources)

    def _judge(self, cell: NotebookNode, student: str) -> None:
        role, name = role_of(cell)
        notes = []
        outcome: Any
        if role == "exercise":
            outcome = checker.check(EXERCISES[name], numbered_as_shown(body(cell.source)))
            if outcome.pending:
                notes.append(f"{PENDING}, {outcome.pending_points:g} points: {outcome.pending_reason}")
                self.log.warning("%s, %s: %s", student, name, notes[0])
        else:
            outcome = PREDICTIONS[name].judge(body(cell.source))
        if (answers := cell.metadata.tensorcraft.answers) != 1:
            notes.append(
                f"The notebook has {answers} different answers; the last was marked." if answers else "No response."
            )
        cell.outputs = [new_output("display_data", {"text/html": outcome._repr_html_(), "text/plain": repr(outcome)})]
        self._marks[name] = outcome.score, notes

    def preprocess_cell(self, cell: NotebookNode, resources: Any, cell_index: int) -> tuple[NotebookNode, Any]:
        role, name = role_of(cell)
        place = self.notebook_id, self.assignment_id, self.student_id
        if role in ("marks", "prediction"):
            score, notes = self._marks[name]
            comment = self.gradebook.find_comment(grade_id(name), *place)
            comment.auto_comment = escape(" ".join(notes), quote=False) or None
            self._save(cell, score, is_final=not (notes and notes[0].startswith(PENDING)))
        elif is_grade(cell) and not is_solution(cell):
            # An instructor's own test cell is never run. With no output, the stock rule would give it full marks.
            self._save(cell, None, is_final=False)
        elif role != "exercise":
            return super().preprocess_cell(cell, resources, cell_index)
        return cell, resources

    def _save(self, cell: NotebookNode, score: float | None, is_final: bool) -> None:
        name = cell.metadata.nbgrader.grade_id
        grade = self.gradebook.find_grade(name, self.notebook_id, self.assignment_id, self.student_id)
        grade.auto_score = score
        grade.needs_manual_grade = not is_final or grade.manual_score is not None  # an override deserves a new look
        self.gradebook.db.commit()
