"""Whole programs print in the simulator what they print on an H100, and faulty ones get their finding."""

import json
import re

import pytest
from hardware import RECORDED, whole_programs
from hardware.whole_programs import FAULTY, RIGHT

RECORDS = json.loads((RECORDED / "whole_programs.json").read_text())
# Each program takes seconds to compile, so `make test` runs only these.
QUICK = {"errors_launch", "graph_capture", "stream_pipeline", "kernel_in_header", "managed_read_before_sync"}
FINDING = re.compile(r"^(\S+):(\d+): (\w+): ", re.M)


def cases(programs):
    return [pytest.param(name, marks=() if name in QUICK else pytest.mark.exhaustive) for name in programs]


def marked_lines(program):
    return {
        (path.name, str(number), mark[1])
        for path in whole_programs.files_of(program)
        for number, line in enumerate(path.read_text().splitlines(), start=1)
        if (mark := re.search(r"// finding: (\w+)", line))
    }


def test_every_program_is_recorded_as_it_stands():
    """If not, run `python -m hardware whole_programs` in tests/ on an H100."""
    sources = {name: record["source"] for name, record in RECORDS.items()}
    assert sources == {name: whole_programs.fingerprint_of(program) for name, program in RIGHT.items()}


@pytest.mark.parametrize("name", cases(RIGHT))
def test_a_right_program_prints_what_an_h100_prints(name):
    run = whole_programs.run(RIGHT[name])
    assert not FINDING.findall(run.stderr), run.stderr
    assert (run.stdout, run.returncode) == (RECORDS[name]["output"], RECORDS[name]["status"]), run.stderr


@pytest.mark.parametrize("name", cases(FAULTY))
def test_a_faulty_program_gets_its_finding_and_no_other(name):
    run = whole_programs.run(FAULTY[name])
    found = set(FINDING.findall(run.stderr))
    assert found and found <= marked_lines(FAULTY[name]), run.stderr
    assert run.returncode != 0


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["vector_add", "exit_status"])
def test_with_a_gpu_the_program_runs_on_it(name):
    run = whole_programs.run(RIGHT[name], backend="gpu")
    assert (run.stdout, run.returncode) == (RECORDS[name]["output"], RECORDS[name]["status"]), run.stderr
