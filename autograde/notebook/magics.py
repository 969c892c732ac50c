"""`%load_ext autograde` adds the magics `%%exercise`, `%%predict`, `%check` and `%compare`."""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from IPython.core.error import UsageError
from IPython.core.magic import Magics, cell_magic, line_magic, magics_class
from IPython.display import display

from autograde import catalog
from autograde.authoring.editions import MAGICS, Role, Tag, grade_id
from autograde.exercise import Exercise
from autograde.grading import cache
from autograde.grading.estimate import SpeedEstimate
from autograde.grading.report import Report
from autograde.notebook import handout, stamp, stamp_log
from autograde.notebook.cells import START_OF_MERGED_CELL
from autograde.notebook.side_by_side import side_by_side
from tensorcraft.runtime.compiling.source_text import numbered_as_shown

if TYPE_CHECKING:
    from autograde.notebook.validation import Validation
    from tensorcraft.plots import Mine

T = TypeVar("T")


@dataclass(repr=False)
class CheckResult:
    """The value of `%check`: a sentence for people, and a bare number as its plain text.

    Real marks never come from here.
    """

    sentence: str
    points: float

    def _repr_html_(self) -> str:
        return f"<p>{escape(self.sentence)}</p>"

    def __repr__(self) -> str:
        return str(float(self.points))


@magics_class
class GradingMagics(Magics):
    def __init__(self, shell: Any) -> None:
        super().__init__(shell)
        self.reports: dict[str, Report] = {}  # the last report for each exercise, in the order of grading
        self._cell_id: str | None = None  # of the running cell, if the editor says it
        shell.events.register("pre_run_cell", self._note_cell)

    def _note_cell(self, info: Any) -> None:
        self._cell_id = info.cell_id

    @cell_magic
    def exercise(self, line: str, cell: str) -> None:
        """Grade the cell as the answer to an exercise: `%%exercise gemm.tiled`."""
        self._grade(Tag(Role.EXERCISE, _first_word(line)), cell)

    @cell_magic
    def predict(self, line: str, cell: str) -> None:
        """Grade the cell's arithmetic as the answer to a prediction question."""
        self._grade(Tag(Role.PREDICTION, _first_word(line)), cell)

    def _grade(self, labelled: Tag, cell: str) -> None:
        """A question's own cell is graded as its answer, even if another's first line was pasted into it."""
        _refuse_merged_cells(cell)
        given = _handout()
        question = _question_of_cell(self._cell_id, given) or labelled
        if question != labelled:
            print(
                f"This is the cell of {question.name}, so it is graded as that, although its first line says "
                f"`{_first_line(labelled)}`. Change that line to `{_first_line(question)}`.",
                file=sys.stderr,
            )
        if question.role is Role.EXERCISE:
            self._grade_exercise(_find(given.catalog.exercises, question.name, "%%exercise"), cell, given)
        elif question.name in given.marked_later:
            print("This question is your instructor's own, and is marked after you submit it.")
        else:
            display(_find(given.catalog.predictions, question.name, "%%predict").grade(cell))

    def _grade_exercise(self, exercise: Exercise, cell: str, given: handout.Handout) -> None:
        self.reports.pop(exercise.id, None)  # if this check is interrupted, the old report must not stand for it
        report = cache.check(exercise, numbered_as_shown(cell), rules=given.rules)
        self.reports[exercise.id] = report
        metadata = stamp.stamp(report)
        stamp_log.append(metadata[stamp.KEY])
        display(report, metadata=metadata)

    @line_magic
    def check(self, line: str) -> CheckResult:
        """Show the last answer to an exercise in a chart of the operator's stages, and give its points."""
        exercises = _handout().catalog.exercises
        exercise = _find(exercises, _first_word(line), "%check")
        is_instructors_own = exercise.declared_in is not None
        if not is_instructors_own:  # only the course's stages have recorded speeds
            self._show_charts(exercise, exercises)

        report = self.reports.get(exercise.id)
        if report is None:
            sentence = f"Run the cell of {exercise.id} first."
            if last := next(reversed(self.reports), None):  # some editors do not say which cell is running
                sentence += f" Its first line must be `%%exercise {exercise.id}`: the last report was for {last}."
            return CheckResult(sentence, 0)
        return CheckResult(f"{exercise.id}: {report.tally}.", min(report.max_score, report.score))

    @line_magic
    def compare(self, line: str) -> None:
        """Show the last answer to an exercise beside the model answer, once it is correct and within its budgets."""
        exercise = _find(_handout().catalog.exercises, _first_word(line), "%compare")
        report = self.reports.get(exercise.id)
        if not exercise.has_model_answer:
            print(f"Only your instructor has the model answer for {exercise.id}.")
        elif report is None or not report.correct:
            print(f"The model answer stays hidden until you have run a correct answer to {exercise.id}.")
        elif "technique" in report.parts and not report.technique:
            print(f"The model answer stays hidden until your answer to {exercise.id} meets its technique budgets too.")
        else:
            display(side_by_side(exercise, report))

    def _show_charts(self, exercise: Exercise, exercises: Mapping[str, Exercise]) -> None:
        from tensorcraft import plots  # Matplotlib is slow to import

        operator = exercise.operator
        correct_stages = {
            exercises[name].stage: _chart_point(report)
            for name, report in self.reports.items()
            if report.correct and name in exercises and exercises[name].operator is operator
        }
        if any(row.stage == exercise.stage for row in operator.benchmarks):
            display(plots.ladder(operator.name, exercise.stage, correct_stages))
        if exercise.on_roofline:
            display(plots.roofline(operator.name, exercise.stage, correct_stages))


@magics_class
class ValidatingMagics(Magics):
    """The same magics while nbgrader's Validate runs the notebook. It shows only what a cell writes to stderr."""

    def __init__(self, shell: Any) -> None:
        super().__init__(shell)
        self._cells_run: list[str] = []
        shell.events.register("pre_run_cell", self._note_cell)

    def _note_cell(self, info: Any) -> None:
        if info.store_history:  # not the text that a magic such as `%%capture` runs
            self._cells_run.append(info.raw_cell)

    @cached_property
    def _validation(self) -> "Validation":
        from autograde.notebook.validation import Validation  # nbformat is slow to import

        try:
            return Validation.of_running_notebook(Path.cwd(), self._cells_run, _handout())
        except LookupError as error:
            raise UsageError(str(error)) from None

    @cell_magic
    def exercise(self, line: str, cell: str) -> None:
        """Nothing: `%check` grades the answer, even if this cell cannot be run."""

    @cell_magic
    def predict(self, line: str, cell: str) -> None:
        _fail_with(self._validation.for_prediction(_first_word(line)))

    @line_magic
    def check(self, line: str) -> None:
        _fail_with(self._validation.for_check(_first_word(line)))

    @line_magic
    def compare(self, line: str) -> None:
        """Nothing, since nobody would see it."""


def magics_for_this_run() -> type[Magics]:
    return ValidatingMagics if os.environ.get("NBGRADER_EXECUTION") == "validate" else GradingMagics


def _fail_with(text: str) -> None:
    """With no text, the cell passes."""
    sys.stderr.write(text)


def _chart_point(report: Report) -> "Mine":
    from tensorcraft.plots import Mine

    if isinstance(report.estimate, SpeedEstimate) and (estimated := report.estimate.throughput).model_seconds:
        # Against the model answer's estimate, so that the performance model's bias cancels.
        return Mine(report.intensity, estimated.model_seconds / estimated.seconds, of_model=True, is_estimated=True)
    speed = report.speed
    if speed is None:
        return Mine(report.intensity, None)
    if speed.model_seconds and not speed.has_telling_baseline:
        # The answer's baseline (peer) was a copy, but the chart's is a library. The model answer links the two.
        return Mine(report.intensity, speed.model_seconds / speed.seconds, of_model=True)
    return Mine(report.intensity, speed.fraction)


def _handout() -> handout.Handout:
    try:
        return handout.read(Path.cwd())
    except ValueError as error:
        raise UsageError(str(error)) from None


def _question_of_cell(cell_id: str | None, given: handout.Handout) -> Tag | None:
    """The question that was handed out in the cell of this id."""
    questions = [Tag(Role.EXERCISE, name) for name in given.catalog.exercises]
    questions += [Tag(Role.PREDICTION, name) for name in (*given.catalog.predictions, *given.marked_later)]
    return next((question for question in questions if grade_id(question.name) == cell_id), None)


def _refuse_merged_cells(cell: str) -> None:
    """A saved notebook is read as if another cell began at such a line, so the text must not be graded as one."""
    for number, text in enumerate(numbered_as_shown(cell).split("\n"), start=1):
        if START_OF_MERGED_CELL.match(text):
            raise UsageError(
                f"Nothing was graded: line {number}, `{text.strip()}`, begins another cell. "
                "Delete that line, or split the cell there."
            )


def _first_line(question: Tag) -> str:
    return f"{MAGICS[question.role]} {question.name}".strip()


def _first_word(line: str) -> str:
    return next(iter(line.split()), "")


def _find(declared: Mapping[str, T], name: str, magic: str) -> T:
    if not name:
        raise UsageError(f"{magic} needs an id after it, as in `{magic} {next(iter(declared))}`.")
    try:
        return catalog.find(declared, name)
    except LookupError as error:
        raise UsageError(str(error)) from None
