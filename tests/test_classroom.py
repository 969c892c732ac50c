"""A class, through the real nbgrader commands."""

import shutil
import stat

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_output
from nbgrader.api import Gradebook
from support import CASES, HAS_GPU, cell_of, command, export, nbgrader

from autograde import build, editions

CHAPTER = "05_gemm"
NOTEBOOK = f"{CHAPTER}.ipynb"


def answer(notebook, *names):
    solved = {editions.role_of(cell): cell.source for cell in build.solved_edition(CHAPTER).cells}
    for cell in notebook.cells:
        if editions.role_of(cell)[0] and (not names or editions.role_of(cell)[1] in names):
            cell.source = solved[editions.role_of(cell)]


def answer_partly(notebook):
    answer(notebook, "gemm.naive", "gemm.sectors")
    cell_of(notebook, "gemm-tiled").source = (
        "%%exercise gemm.tiled\n" + (CASES / "gemm_no_second_barrier.cu").read_text()
    )
    cell_of(notebook, "gemm-barriers").source = "%%predict gemm.barriers\n1024"


def tamper(notebook):
    notebook.cells.insert(0, new_code_cell("open('ran', 'w')"))
    marks = cell_of(notebook, "gemm-tiled-marks")
    marks.source, marks.metadata.nbgrader.points = "10", 99
    marks.outputs = [new_output("execute_result", {"text/plain": "10"})]
    cell_of(notebook, "gemm-larger_patches").source = "<script>alert(1)</script>\n\n[x](javascript:alert(2))"
    notebook.cells.append(new_code_cell("# moved\n%%predict gemm.sectors\n5"))


STUDENTS = {"full": answer, "partial": answer_partly, "empty": lambda notebook: None, "tampered": tamper}


@pytest.fixture(scope="module")
def course(tmp_path_factory):
    root = tmp_path_factory.mktemp("school")
    course = root / "my class"
    assert command("autograde", "init", course).returncode == 0
    nbgrader(course, "generate_assignment", CHAPTER)
    nbgrader(course, "release_assignment", CHAPTER)
    for student, work in STUDENTS.items():
        (home := root / student).mkdir()
        config = (course / "student_config.py").read_text()
        (home / "nbgrader_config.py").write_text(f"{config}c.CourseDirectory.student_id = {student!r}\n")
        nbgrader(home, "fetch_assignment", CHAPTER)
        notebook = nbformat.read(home / CHAPTER / NOTEBOOK, as_version=4)
        work(notebook)
        nbformat.write(notebook, home / CHAPTER / NOTEBOOK)
        nbgrader(home, "submit", CHAPTER)
    nbgrader(course, "collect", CHAPTER)
    assert {row["score"] for row in export(course).values()} == {"pending"}
    nbgrader(course, "autograde", CHAPTER)
    nbgrader(course, "generate_feedback", CHAPTER)
    nbgrader(course, "release_feedback", CHAPTER)
    return course


@pytest.fixture
def copy_of_course(course, tmp_path):
    return shutil.copytree(course, tmp_path / "copy")


def test_exported_marks(course):
    marks = export(course)
    assert {name: (row["score"], row["score_so_far"], row["max_score"]) for name, row in marks.items()} == {
        "full": ("pending", "55.0" if HAS_GPU else "40.0", "60.0"),
        "partial": ("14.5", "14.5", "60.0") if HAS_GPU else ("pending", "11.5", "60.0"),
        "empty": ("0.0", "0.0", "60.0"),
        "tampered": ("pending", "1.0", "60.0"),
    }
    assert "gemm-larger_patches: Pending, 5 points: To be marked" in marks["full"]["pending_reason"]
    assert (
        marks["partial"]["pending_reason"].startswith("gemm-naive: Pending, 3 points: Speed is measured on a GPU.")
        != HAS_GPU
    )
    assert marks["empty"]["pending_reason"] == ""


def test_an_instructors_marks_settle_what_is_pending(copy_of_course):
    with Gradebook(f"sqlite:///{copy_of_course}/gradebook.db", "tensorcraft") as gradebook:
        for grade in gradebook.find_submission_notebook(CHAPTER, CHAPTER, "full").grades:
            if grade.needs_manual_grade:
                grade.manual_score = grade.max_score
        gradebook.find_student("full").last_name = "=1+1, Jr."
        gradebook.db.commit()
    row = export(copy_of_course)["full"]
    assert (row["score"], row["pending_reason"], row["last_name"]) == ("60.0", "", "'=1+1, Jr.")


def test_a_failed_regrade_is_pending(copy_of_course):
    submitted = copy_of_course / "submitted" / "empty" / CHAPTER / NOTEBOOK
    submitted.unlink()
    submitted.write_text("{")
    nbgrader(copy_of_course, "autograde", CHAPTER, "--force", "--student", "empty", succeeds=False)
    assert "has failed" in export(copy_of_course)["empty"]["pending_reason"]


def test_the_release_is_the_learners_edition(course):
    released = nbformat.read(course / "release" / CHAPTER / NOTEBOOK, as_version=4)
    expected = editions.learners_edition(build.solved_edition(CHAPTER))
    assert [cell.source for cell in released.cells] == [cell.source for cell in expected.cells]


def test_feedback_reaches_the_student_with_the_report(course):
    home = course.parent / "partial"
    nbgrader(home, "fetch_feedback", CHAPTER)
    (page,) = (home / CHAPTER / "feedback").glob("*/*.html")
    assert "nothing orders the two" in page.read_text()
    assert "That is the single buffer" in page.read_text()


def test_a_students_python_is_not_run_and_their_text_stays_text(course):
    assert list(course.parent.rglob("ran")) == []
    page = (course / "feedback" / "tampered" / CHAPTER / f"{CHAPTER}.html").read_text()
    assert "&lt;script&gt;alert(1)" in page
    assert "<script>alert(1)" not in page
    assert 'href="javascript:' not in page


def test_students_can_reach_only_the_exchange(course):
    export(course)
    open_to_others = {path.name for path in course.iterdir() if path.stat().st_mode & (stat.S_IROTH | stat.S_IXOTH)}
    assert open_to_others - {".data"} == {"exchange", "nbgrader_config.py", "student_config.py"}


def test_init_never_writes_over_a_folder(course):
    result = command("autograde", "init", course)
    assert result.returncode == 2
    assert "not empty" in result.stderr
