"""Each requirement in openspec/specs names the tests that show it, and those exist."""

import re
from functools import reduce
from importlib import import_module
from pathlib import Path

import pytest

TESTS = Path(__file__).parent
SPECS = sorted((TESTS.parent / "openspec" / "specs").glob("*/spec.md"))
REQUIREMENT = re.compile(r"(?ms)^### Requirement: (.*?)$(.*?)(?=^#|\Z)")
TESTS_LINE = re.compile(r"(?m)^Tests:((?:\s+`[^`\s]+`,?)+)\s*\Z")
TEST_ID = re.compile(r"((?:\w+/)*test_\w+\.py)::((?:Test\w+::)?test_\w+)")


def exists(test_id):
    """By import, which sees inherited tests, and those that a machine with no GPU leaves out."""
    if not (match := TEST_ID.fullmatch(test_id)) or not (path := TESTS / match[1]).is_file():
        return False
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(path.parent)
        module = import_module(path.stem)
    return callable(reduce(lambda owner, name: getattr(owner, name, None), match[2].split("::"), module))


def faults(spec):
    for title, text in REQUIREMENT.findall(spec):
        if line := TESTS_LINE.search(text):
            yield from (f"{title}: there is no {name}" for name in re.findall("`(.+?)`", line[1]) if not exists(name))
        else:
            yield f"{title}: its text does not end in a line of tests"


@pytest.mark.parametrize("path", SPECS, ids=lambda path: path.parent.name)
def test_every_requirement_names_tests_that_exist(path):
    spec = path.read_text(encoding="utf-8")
    assert REQUIREMENT.search(spec)
    assert list(faults(spec)) == []


@pytest.mark.parametrize(
    ("line", "count"),
    [
        ("Tests: `operators/test_sum.py::TestSum::test_corner`,\n`operators/test_sum.py::TestSum::test_any_shape`", 0),
        ("Tests: `test_kernel.py::test_device_arrays_are_used_in_place`", 0),
        ("", 1),
        ("Tests:", 1),
        ("#### Scenario: Too late\nTests: `operators/test_sum.py::TestSum::test_corner`", 1),
        ("Tests: `test_absent.py::test_corner`, `operators/test_sum.py::TestSum::test_absent`", 2),
        ("Tests: `operators/test_sum.py::small_integers`, `operators/test_rows.py::RowsSuite::test_corner`", 2),
    ],
)
def test_a_missing_line_or_test_is_noticed(line, count):
    assert len(list(faults(f"### Requirement: Sums\nIt SHALL add.\n{line}\n\n#### Scenario: Any\n"))) == count
