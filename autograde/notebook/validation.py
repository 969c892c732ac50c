"""What nbgrader's Validate tells a student: the points that each question loses, and why.

Validate runs the notebook, and shows what a failed cell wrote to stderr. It can fail a `%check` cell, but never a
prediction that was answered, and it has no setting that would change this. So the last `%check` cell also speaks for
the whole notebook. The answers are read from the saved files, as autograde reads them, and not from the running cells.
"""

import textwrap
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import nbformat
from nbformat import NotebookNode
from nbgrader.utils import is_grade

from autograde import prediction
from autograde.authoring.editions import MAGICS, QUESTION_KINDS, Role, Tag, points_of, role_of
from autograde.exercise import POINTS
from autograde.grading import cache
from autograde.grading.report import Report, shown
from autograde.notebook import attempts, outline
from autograde.notebook.answers import Submission
from autograde.notebook.cells import Cell, Unreadable, read_cells
from autograde.notebook.handout import Handout
from tensorcraft.runtime.compiling.source_text import numbered_as_shown

_WIDTH = 83  # nbgrader indents each line by 4 characters, and cuts it off after 87
_NOT_ANSWERED = "Not answered."
_MARKED_LATER = "It is marked after you submit."


@dataclass(frozen=True)
class Result:
    """What one question earns, as far as this machine can tell."""

    worth: float
    score: float = 0
    pending: float = 0  # the points that cannot be checked here
    causes: tuple[str, ...] = ()
    is_unverified: bool = False  # a kernel that could not be checked has not passed, although it loses nothing yet

    @property
    def needs_attention(self) -> bool:
        return self.is_unverified or round(self.worth - self.score - self.pending, 1) > 0

    @property
    def tally(self) -> str:
        points = f"{shown(self.score)} of {shown(self.worth)} {'point' if self.worth == 1 else 'points'}"
        return f"{points}, {shown(self.pending)} pending" if self.pending else points


class Validation:
    def __init__(self, notebook: NotebookNode, submitted: list[Cell], given: Handout) -> None:
        """`submitted` has the cells of all the notebooks that would be submitted together with this one."""
        self._given = given
        self._released = outline.released_form(notebook, given.catalog.exercises)
        self._submission = Submission(self._released, submitted)
        self._cells = {role_of(cell): cell for cell in self._released.cells}
        self._questions = [tag for tag in self._cells if tag.role in QUESTION_KINDS]
        self._checked = [name for role, name in map(role_of, filter(is_grade, notebook.cells)) if role is Role.MARKS]
        self._results: dict[Tag, Result] = {}

    @classmethod
    def of_running_notebook(cls, folder: Path, cells_run: Sequence[str], given: Handout) -> "Validation":
        """nbgrader does not say which notebook it is running, so it is found by the cells that have run so far."""
        notebooks = {}
        for path in sorted(folder.glob("[!.]*.ipynb")):
            with suppress(Unreadable):
                notebooks[path] = read_cells(path)
        # A copy begins with the same cells, so the notebook that is named after the assignment is tried first.
        for path in sorted(notebooks, key=lambda path: path.stem != folder.name):
            notebook = _read_if_running(path, cells_run)
            if notebook:
                others = [cell for other, cells in notebooks.items() if other != path for cell in cells]
                return cls(notebook, others + notebooks[path], given)
        raise LookupError("The saved notebook cannot be read, or has just changed. Save it, and validate again.")

    def for_prediction(self, name: str) -> str:
        """nbgrader shows this only if the cell is untouched."""
        question = Tag(Role.PREDICTION, name)
        if question not in self._questions:
            return ""
        result = self._result(question)
        if not result.needs_attention:
            result = replace(result, causes=("The answer is in another cell, and counts.",))
        return _describe(question, result)

    def for_check(self, name: str) -> str:
        """Empty if the cell should pass."""
        own = Tag(Role.EXERCISE, name)
        if own not in self._questions:
            return ""
        is_last = self._checked[-1:] == [name]
        if is_last and any(self._result(question).needs_attention for question in self._questions):
            return self._summary()
        result = self._result(own)
        return _describe(own, result) if result.needs_attention else ""

    def _summary(self) -> str:
        results = {question: self._result(question) for question in self._questions}
        by_instructor = sum(points_of(cell) for cell in self._released.cells if role_of(cell).role is Role.NONE)
        total = Result(
            worth=sum(result.worth for result in results.values()) + by_instructor,
            score=sum(result.score for result in results.values()),
            pending=sum(result.pending for result in results.values()) + by_instructor,
        )
        sections = [f"This last check reports on the whole notebook: {total.tally}."]
        sections += [_describe(question, result) for question, result in results.items() if result.needs_attention]
        undecided = [
            _describe(question, result)
            for question, result in results.items()
            if result.pending and not result.needs_attention
        ]
        if by_instructor:
            undecided.append(f"Your instructor's other cells: {shown(by_instructor)} pending")
        if undecided:
            sections += ["These lose nothing here, but have points that cannot be checked yet:", *undecided]
        return "\n\n".join(sections)

    def _result(self, question: Tag) -> Result:
        if question not in self._results:
            self._results[question] = self._grade(question)
        return self._results[question]

    def _grade(self, question: Tag) -> Result:
        cell = self._cells[question]
        worth = self._worth(question)
        answers = self._submission.answers_to(cell)
        if question.role not in MAGICS:
            if answers:
                return Result(worth, pending=worth, causes=(_MARKED_LATER,))
            return Result(worth, causes=(_NOT_ANSWERED,))

        grade = self._grade_exercise if question.role is Role.EXERCISE else self._grade_prediction
        results = [grade(question.name, text, worth) for text in attempts.texts_to_try(answers, cell.source)]
        best = max(results, key=lambda result: attempts.rank(result.score, result.pending))
        if not answers:
            return replace(best, causes=(_NOT_ANSWERED,))
        if len(answers) > 1:
            tried = min(len(answers), attempts.MAX_ANSWERS)
            note = f"This folder has {len(answers)} different answers. This is the best of the last {tried}."
            return replace(best, causes=(*best.causes, note))
        return best

    def _worth(self, question: Tag) -> float:
        if question.role is not Role.EXERCISE:
            return points_of(self._cells[question])
        check = self._cells.get(Tag(Role.MARKS, question.name))
        return points_of(check) if check else POINTS

    def _grade_prediction(self, name: str, text: str, worth: float) -> Result:
        if name in self._given.marked_later:
            if complaint := prediction.why_not_a_number(text):
                return Result(worth, causes=(complaint,))
            return Result(worth, pending=worth, causes=(_MARKED_LATER,))
        if name not in self._given.catalog.predictions:
            return _unknown(worth)
        verdict = self._given.catalog.predictions[name].grade(text)
        return Result(worth, attempts.scaled(verdict.score, prediction.POINTS, worth), causes=(verdict.message,))

    def _grade_exercise(self, name: str, text: str, worth: float) -> Result:
        if name not in self._given.catalog.exercises:
            return _unknown(worth)
        exercise = self._given.catalog.exercises[name]
        # Validate tells only what the marks will be, and nbgrader limits the time of each cell.
        report = cache.check(exercise, numbered_as_shown(text), rules=self._given.rules, estimate=False)
        return Result(
            worth,
            score=attempts.scaled(report.score, report.max_score, worth),
            pending=attempts.scaled(report.pending_points, report.max_score, worth),
            causes=_causes(report),
            is_unverified=report.passed is None,
        )


def _read_if_running(path: Path, cells_run: Sequence[str]) -> NotebookNode | None:
    try:
        notebook = nbformat.read(path, as_version=4)
    except (ValueError, nbformat.ValidationError):  # then nbgrader could not have read it either
        return None
    # The cells are compared in order, with gaps: nbgrader skips those that are empty, or tagged to be skipped.
    code = (cell.source for cell in notebook.cells if cell.cell_type == "code")
    return notebook if all(source in code for source in cells_run) else None


def _unknown(worth: float) -> Result:
    cause = "It cannot be checked, since it is not known here. Fetch the assignment's files again."
    return Result(worth, pending=worth, causes=(cause,), is_unverified=True)


def _causes(report: Report) -> tuple[str, ...]:
    # This report has no estimate, and must not call an answer passed that the notebook's own report calls slow.
    causes = ["Correct." if report.passed else f"{report.headline}."]
    if report.findings:
        first = report.findings[0]
        where = f"Line {first.line}: " if first.line else ""
        causes.append(f"{where}{first.message} {first.advice}")
    if report.pending:
        causes.append(f"Pending: {report.pending_reason}")
    return tuple(causes)


def _describe(question: Tag, result: Result) -> str:
    kind = QUESTION_KINDS[question.role].capitalize()
    lines = textwrap.wrap(f"{kind} {question.name}: {result.tally}", _WIDTH)
    for cause in result.causes:
        lines += textwrap.wrap(cause, _WIDTH, initial_indent="  ", subsequent_indent="  ")
    return "\n".join(lines)
