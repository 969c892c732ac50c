"""Batches that leave marks pending, or that are stopped, repeated or spread over a cluster."""

import json
import os
import pty
import subprocess
import sys
import time
from contextlib import suppress

import nbformat
import pytest
from school import ADD, FIRST, WRITTEN, Class, cell_of, model, notebook_with, stored_speed
from support import edited, nbgrader

from autograde.classroom.workers import Machine, worker_settings

BIAS = model("bias.grid")
STUDENTS = {
    "a": {"add-naive": ADD, WRITTEN: "Padding."},
    "b": {"bias-grid": BIAS},
    "c": {"add-naive": edited(ADD, "    if (i", '    asm volatile("pmevent 1;");\n    if (i')},
    "d": {
        "add-naive": edited(ADD, "    if (i", "    while (*(volatile const float*)x < clock64() + 99) {}\n    if (i")
    },
}
AUTOGRADE = [sys.executable, "-m", "nbgrader", "autograde", FIRST]
pytestmark = [pytest.mark.exhaustive, pytest.mark.usefixtures("simulator_only")]


@pytest.fixture(scope="module")
def graded(tmp_path_factory):
    course = Class.create(tmp_path_factory.mktemp("school") / "class", settings="limits.simulation = 0.3")
    course.run("generate_assignment")
    for student, answers in STUDENTS.items():
        course.hand_in(student, notebook_with(answers))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TENSORCRAFT_BACKEND", "sim")
        course.log = course.run("autograde")
    course.rows = course.export()
    return course


@pytest.fixture
def course(graded, tmp_path):
    return graded.copy_to(tmp_path / "copy")


def test_what_cannot_be_graded_is_pending_and_logged(graded):
    assert {name: (row["score"], row["score_so_far"]) for name, row in graded.rows.items()} == {
        "a": ("pending", "10.0"),
        "b": ("pending", "7.0"),
        "c": ("pending", "0.0"),
        "d": ("0.0", "0.0"),
    }
    for student, reason in (("a", "formgrader."), ("b", "TENSORCRAFT_BACKEND=sim is set."), ("c", "run this kernel.")):
        assert graded.rows[student]["pending_reason"].endswith(reason)
        assert f"{reason} ({student})" in graded.log


def test_an_error_in_the_grader_is_pending_and_tried_again(course, tmp_path, monkeypatch):
    # Kills the grading workers, which are the only processes that are started with -P and one thread.
    (tmp_path / "sitecustomize.py").write_text(
        "import os, sys\nif sys.flags.safe_path and os.environ.get('OMP_NUM_THREADS') == '1': os._exit(3)"
    )
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    with monkeypatch.context() as patch:
        patch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
        assert "The grader failed" in course.run("autograde", "--force", "--student", "d")
    assert course.export()["d"]["score"] == "pending"
    assert "Grading 1 of 4" in course.run("autograde")
    assert course.export()["d"]["score"] == "0.0"


def test_a_failed_regrade_leaves_no_old_mark_standing(course):
    course.set("grading.scheduler = 'nonsense'")
    assert "cannot be used" in course.run("autograde", "--force", succeeds=False)
    assert all("has failed" in row["pending_reason"] for row in course.export().values())


def test_one_failure_does_not_stop_the_batch(course):
    (course.submitted("a") / "timestamp.txt").write_text("soon")
    course.hand_in("d", notebook_with({"add-naive": ADD}))
    assert "has changed since autograde" in course.export()["d"]["pending_reason"]
    assert "Grading failed for a," in course.run("autograde", succeeds=False)
    rows = course.export()
    assert (rows["a"]["score"], rows["d"]["score"]) == ("pending", "10.0")


def test_new_shares_outdate_the_marks(course):
    course.set("speed.marks = false\nlimits.simulation = 0.3")
    assert "shares, speed thresholds or right answers have changed" in course.export()["b"]["pending_reason"]
    course.run("autograde")
    assert course.export()["b"]["score"] == "10.0"


def test_a_manual_score_counts_for_the_same_answer_only(course):
    course.mark_by_hand("a", WRITTEN, 4)
    course.run("autograde", "--force", "--student", "a")
    assert course.export()["a"]["score"] == "14.0"
    course.hand_in("a", notebook_with(STUDENTS["a"] | {WRITTEN: "Luck."}))
    course.run("autograde")
    course.run("autograde", "--force", "--student", "a")
    assert "has changed since it was marked" in course.export()["a"]["pending_reason"]
    course.mark_by_hand("a", WRITTEN, None)
    assert course.export()["a"]["pending_reason"].endswith("To be marked in the formgrader.")


def test_a_speed_that_a_regrade_cannot_measure_is_kept_and_logged(course):
    record = json.loads(course.record_path("b").read_text())
    record["marks"]["bias-grid"]["outcome"] |= {"score": 9, "pending": {}, "retry": "", "speed": stored_speed(points=2)}
    course.record_path("b").write_text(json.dumps(record))  # as a run on a GPU leaves it
    log = course.run("autograde", "--force", "--student", "b")
    assert "the earlier measurement of the same answer stands. (b)" in log
    assert course.export()["b"]["score"] == "9.0"
    # In this record the technique part failed, so the regrade differs in more than the speed.
    record["marks"]["bias-grid"]["outcome"] |= {"score": 8, "speed": stored_speed(points=3)}
    course.record_path("b").write_text(json.dumps(record))
    course.run("autograde", "--force", "--student", "b")
    assert [course.export()["b"][column] for column in ("score", "score_so_far")] == ["pending", "7.0"]


def test_a_submission_that_the_gradebook_has_lost_is_pending(course, graded):
    nbgrader(course.folder, "db", "student", "remove", "d", "--force")
    assert "no longer in the gradebook" in course.export()["d"]["pending_reason"]
    assert "Grading 1 of 4" in course.run("autograde")
    assert course.export() == graded.rows


def test_a_late_penalty_follows_the_deadline_and_the_marks(course):
    with (course.folder / "nbgrader_config.py").open("a") as config:
        config.write('c.LateSubmissionPlugin.penalty_method = "zero"\n')
    (course.submitted("a") / "timestamp.txt").write_text("2030-01-02 10:00:00 UTC")
    course.run("autograde")
    course.mark_by_hand("a", WRITTEN, 4)

    def score_once_regraded():
        assert course.export()["a"]["score"] == "pending"
        course.run("autograde")
        return course.export()["a"]["score"]

    nbgrader(course.folder, "db", "assignment", "add", FIRST, "--duedate", "2030-01-01 10:00:00 UTC")
    assert score_once_regraded() == "0.0"
    course.mark_by_hand("a", WRITTEN, 5)
    assert score_once_regraded() == "0.0"
    with course.gradebook() as book:
        book.grant_extension(FIRST, "a", days=2)
    assert score_once_regraded() == "15.0"


def test_points_edited_in_the_source_scale_the_marks(course):
    path = course.folder / "source" / FIRST / f"{FIRST}.ipynb"
    notebook = nbformat.read(path, as_version=4)
    cell_of(notebook, "bias-grid-marks").metadata.nbgrader.points = 5
    nbformat.write(notebook, path)
    course.run("generate_assignment", "--force")
    assert "points" in course.export()["d"]["pending_reason"]
    course.run("autograde")
    assert course.export()["b"]["score_so_far"] == "3.5"


def test_a_limit_that_the_model_answer_misses_makes_the_marks_pending(course, graded):
    course.set("limits.source_characters = 50")
    course.run("autograde", "--force")
    assert "The model answer of bias.grid fails too" in course.export()["b"]["pending_reason"]
    course.set("limits.simulation = 0.3")
    course.run("autograde")
    assert course.export()["b"] == graded.rows["b"]


def test_a_killed_regrade_is_resumed(course, graded):
    course.set(
        "limits.simulation = 0.3\ngrading.workers = 1"
    )  # the last student's loop then ends long after the others
    first = max(course.record_path(student).stat().st_mtime_ns for student in STUDENTS)

    def is_done(student):
        path = course.record_path(student)
        return path.stat().st_mtime_ns > first and json.loads(path.read_text())["fingerprint"]

    with subprocess.Popen([*AUTOGRADE, "--force"], cwd=course.folder, stderr=subprocess.DEVNULL) as batch:
        while not is_done("c"):
            assert batch.poll() is None
            time.sleep(0.05)
        batch.kill()
    assert "was stopped" in course.export()["d"]["pending_reason"]
    assert "Grading 1 of 4" in course.run("autograde")
    assert course.export() == graded.rows


def test_a_cluster_gives_the_same_marks(course, graded):
    from distributed import LocalCluster

    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        course.set(f"limits.simulation = 0.3\ngrading.scheduler = '{cluster.scheduler_address}'")
        course.run("autograde", "--force")
        with cluster.get_client() as client:
            assert all(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
    assert course.export() == graded.rows


def test_a_terminal_gets_a_progress_bar(course):
    screen, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    shown = b""
    with subprocess.Popen(
        [*AUTOGRADE, "--force", "--student", "[ab]"], cwd=course.folder, stderr=terminal, env=environment
    ):
        os.close(terminal)
        with suppress(OSError):  # how a terminal says that it was closed
            while more := os.read(screen, 4096):
                shown += more
    os.close(screen)
    assert "━" in shown.decode()
    assert "2/2" in shown.decode()


def test_workers_are_assigned_to_the_gpus_round_robin():
    gpus = [settings["CUDA_VISIBLE_DEVICES"] for settings in worker_settings(Machine(["1", "GPU-ab"], 3, ""))]
    assert gpus == ["1", "GPU-ab", "1"]
    assert not any("CUDA_VISIBLE_DEVICES" in settings for settings in worker_settings(Machine([], 2, "No GPU.")))
