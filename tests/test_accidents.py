"""Ordinary accidents with a notebook cost no marks, and a regrade leaves no mark standing unnoticed."""

import copy

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell
from nbgrader.api import Gradebook
from support import cell_of, command, export, nbgrader

from autograde import build, editions
from autograde.catalog import EXERCISES

CHAPTER = "00_first_kernel"
ADD = "%%exercise add.naive\n" + EXERCISES["add.naive"].model_answer
WRITTEN = "first_kernel-missing_guard"


def insert_after(notebook, grade_id, *cells):
    place = notebook.cells.index(cell_of(notebook, grade_id)) + 1
    notebook.cells[place:place] = cells


def answered(notebook, source=ADD):
    cell_of(notebook, "add-naive").source = source


def split(notebook):
    answered(notebook, ADD[: ADD.index("    if (i")])
    insert_after(notebook, "add-naive", new_code_cell(ADD[ADD.index("    if (i") :]))


def worse_copies(notebook):
    answered(notebook)
    notebook.cells += [new_code_cell(ADD.replace("+ y", "- y")), new_code_cell("%%exercise add.naive")]


def stripped(notebook):
    answered(notebook)
    cell_of(notebook, WRITTEN).source = "Because of padding."
    for number, cell in enumerate(notebook.cells):
        cell.id, cell.metadata = f"x{number}", {}


# What the student does, the points so far, and words of the reason why more are pending.
ACCIDENTS = {
    "split": (split, 10, ""),
    "worse_copies": (worse_copies, 10, ""),
    "mistyped": (lambda notebook: answered(notebook, ADD.replace("add.naive", "add.naiv")), 10, ""),
    "markdown": (lambda notebook: notebook.cells.append(new_markdown_cell(f"```\n{ADD}```")), 10, ""),
    "number_below": (lambda notebook: insert_after(notebook, "add-idle_threads", new_code_cell("24")), 1, ""),
    "prose_below": (lambda notebook: insert_after(notebook, WRITTEN, new_markdown_cell("Padding.")), 0, "formgrader"),
    "stripped": (stripped, 10, "formgrader"),
    "unlabelled": (lambda notebook: notebook.cells.append(new_code_cell(ADD.partition("\n")[2])), 0, "not labelled"),
    "copy": (answered, 10, ""),
    "bom": (answered, 10, ""),
}


def hand_in(course, student, notebook):
    folder = course / "submitted" / student / CHAPTER
    folder.mkdir(parents=True, exist_ok=True)
    released = (course / "release" / CHAPTER / f"{CHAPTER}.ipynb").read_text(encoding="utf-8")
    (folder / f"{CHAPTER}.ipynb").write_text(released, encoding="utf-8")
    path = folder / f"{CHAPTER}{'-Copy1' * (student == 'copy')}.ipynb"
    path.write_text(nbformat.writes(notebook), encoding="utf-8-sig" if student == "bom" else "utf-8")


@pytest.fixture(scope="module")
def course(tmp_path_factory):
    course = tmp_path_factory.mktemp("school") / "class"
    assert command("autograde", "init", course).returncode == 0
    nbgrader(course, "generate_assignment", CHAPTER)
    released = editions.learners_edition(build.solved_edition(CHAPTER))
    for student, (accident, _, _) in ACCIDENTS.items():
        accident(notebook := copy.deepcopy(released))
        hand_in(course, student, notebook)
    nbgrader(course, "autograde", CHAPTER)
    return course


def test_accidents(course):
    rows = export(course)
    for student, (_, points, reason) in ACCIDENTS.items():
        assert float(rows[student]["score_so_far"]) == points, student
        assert reason in rows[student]["pending_reason"], student
        assert (rows[student]["score"] == "pending") == bool(reason), student


def test_a_regrade_keeps_marks_for_the_same_answer_and_holds_those_for_another(course, simulator_only):
    notebook = editions.learners_edition(build.solved_edition(CHAPTER))
    cell_of(notebook, "bias-grid").source = "%%exercise bias.grid\n" + EXERCISES["bias.grid"].model_answer

    def regrade(written):
        cell_of(notebook, WRITTEN).source = written
        hand_in(course, "again", notebook)
        nbgrader(course, "autograde", CHAPTER, "--force", "--student", "again")
        return export(course)["again"]

    regrade("Padding.")
    with Gradebook(f"sqlite:///{course}/gradebook.db", "tensorcraft") as gradebook:
        gradebook.find_grade(WRITTEN, CHAPTER, CHAPTER, "again").manual_score = 4
        # As a run on a GPU leaves them.
        gradebook.find_grade("bias-grid-marks", CHAPTER, CHAPTER, "again").auto_score = 9
        gradebook.find_comment("bias-grid", CHAPTER, CHAPTER, "again").auto_comment = None
        gradebook.db.commit()
    assert regrade("Padding.")["score"] == "13.0"
    assert "has changed since it was marked" in regrade("Luck.")["pending_reason"]
