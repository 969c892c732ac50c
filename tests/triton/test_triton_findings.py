"""Faults are found at their Python lines, and the code that Triton generates has no false ones."""

from pathlib import Path

import numpy as np
import pytest
from manual import blocks
from ml_dtypes import float8_e4m3fn
from support import command, floats, line_of

import tensorcraft as tc

pytestmark = [pytest.mark.exhaustive, pytest.mark.usefixtures("simulator_only")]
HERE = Path(__file__).parent


def line(text, file="triton_samples.py"):
    return line_of((HERE / file).read_text(encoding="utf-8"), text)


def findings_of(launch, *arguments, **options):
    with pytest.raises(tc.KernelError) as error:
        launch(*arguments, **options)
    return error.value.findings


@pytest.mark.parametrize(
    ("option", "comment", "words"),
    [("MASK_LOAD", "# the load", "reads x[200]"), ("MASK_STORE", "# the store", "writes out[200]")],
)
def test_a_missing_mask_is_found_at_its_line(samples, option, comment, words):
    kernel, arguments = tc.triton(samples.copy), (floats(200), floats(200), 200)
    kernel[(2,)](*arguments)
    (finding,) = findings_of(kernel[(2,)], *arguments, **{option: False})
    assert (finding.kind, finding.line) == ("out_of_bounds", line(comment))
    assert words in finding.message and "`mask`" in finding.advice

    trace = kernel.trace[(2,)](*arguments, **{option: False})
    assert trace.findings == [finding]
    assert f"{line(comment)} | {trace.text_of(finding.line)}" in repr(trace) and comment in repr(trace)
    assert findings_of(kernel.estimate[(2,)], *arguments, **{option: False}) == [finding]


def test_a_fault_in_another_file_names_both_places(samples):
    (finding,) = findings_of(tc.triton(samples.double)[(1,)], floats(100), floats(128))
    assert finding.line == line("# the call")
    assert finding.message.startswith(f"In line {line('# in the helper', 'triton_helpers.py')} of ")
    assert "triton_helpers.py: Thread 100 of block 0 reads x[100]" in finding.message


def test_a_race_between_programs(samples):
    kernel, counter = tc.triton(samples.count), np.zeros(1, np.int32)
    kernel[(5,)](counter, ATOMIC=True)
    kernel[(1,)](counter, ATOMIC=False)
    assert counter == 6
    (finding,) = findings_of(kernel[(5,)], counter, ATOMIC=False)
    assert (finding.kind, finding.line) == ("race", line("# not atomic"))


def test_a_race_within_a_program(samples):
    kernel, counter, out = tc.triton(samples.take_number), np.full(1, 7, np.int32), np.zeros(128, np.int32)
    kernel[(1,)](counter, out, BARRIER=True)
    assert counter == 8 and (out == 7).all()
    (finding,) = findings_of(kernel[(1,)], counter, out, BARRIER=False)
    assert finding.identity == ("race", {line("# every thread needs it"), line("# one thread stores it")})
    assert "tl.debug_barrier" in finding.advice


@pytest.mark.parametrize("shape", [(1, 8), (2, 4), (4, 16), (8, 128)])
@pytest.mark.parametrize("operation", ["none", "center", "cumsum", "sort"])
def test_an_update_in_place_is_no_race(samples, operation, shape):
    x = (9 * floats(2 * shape[0], shape[1])).astype(np.int32)
    results = {"none": x, "center": x - x.max(axis=1, keepdims=True), "cumsum": x.cumsum(axis=1), "sort": np.sort(x)}
    expected = results[operation] + 1
    tc.triton(samples.in_place)[(2,)](x, x, *shape, operation)
    np.testing.assert_array_equal(x, expected)


def test_a_shifted_update_in_place_is_a_race(samples):
    x = floats(9)
    (finding,) = findings_of(tc.triton(samples.in_place)[(1,)], x[:8], x[1:], 1, 8, "none")
    assert finding.kind == "race"


def test_redundant_loads_of_an_input_are_counted(samples):
    trace = tc.triton(samples.in_place).trace[(1,)](floats(8), floats(8), 1, 8, "none")
    assert trace.total.global_loads.requests == 4  # one for each warp


@pytest.mark.parametrize("block", [8, 512])
@pytest.mark.parametrize(("dtype", "is_locked"), [("f4", False), ("f2", False), ("i4", False), ("f4", True)])
def test_atomics_and_locks_are_no_race(samples, dtype, is_locked, block):
    x, out = (4 * floats(6, block)).round().astype(dtype), np.zeros(block, dtype)
    tc.triton(samples.sum_rows)[(6,)](x, out, np.zeros(1, np.int32) if is_locked else None, block)
    np.testing.assert_array_equal(out, x.sum(axis=0))


@pytest.mark.parametrize(("dtype", "shape"), [("f4", (64, 32)), ("f2", (128, 128)), ("i1", (32, 256)), ("f8", (4, 8))])
def test_a_layout_conversion_is_no_race(samples, dtype, shape):
    x, out = (9 * floats(*shape)).astype(dtype), np.zeros(shape[::-1], dtype)
    tc.triton(samples.transpose)[(1,)](x, out, *shape)
    np.testing.assert_array_equal(out, x.T)


def test_half_of_a_packed_pair_is_not_uninitialized(samples):
    x, out = floats(8), np.zeros(8, float8_e4m3fn)
    tc.triton(samples.convert)[(1,)](x, out, 8)
    np.testing.assert_array_equal(out, x.astype(float8_e4m3fn))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_local_arrays_of_the_math_library(samples, dtype):
    x, out = (1e15 * floats(64)).astype(dtype), np.zeros(64, dtype)  # only large angles use them
    tc.triton(samples.sine)[(1,)](x, out)
    np.testing.assert_allclose(out, np.sin(x), atol=1e-6)


def test_printing_and_asserting(samples, capsys):
    kernel, x = tc.triton(samples.chatty), np.array([7, 9], np.int32)
    kernel[(2,)](x, num_warps=1)  # as in Triton, an assertion needs `debug`
    assert set(capsys.readouterr().out.splitlines()) == {
        "pid (0, 0, 0) idx () value: 7",
        "pid (1, 0, 0) idx () value: 9",
    }
    kernel[(1,)](x, debug=True)
    (finding,) = findings_of(kernel[(2,)], x, debug=True)
    assert finding.line == line("# the assertion") and "too large" in finding.message


@pytest.mark.parametrize(
    ("block", "comment", "words"), [(128, "# the limit", "BLOCK is too large"), (12, "# the range", "power of 2")]
)
def test_a_compile_error_has_its_line(samples, block, comment, words):
    (finding,) = findings_of(tc.triton(samples.limited)[(1,)], floats(128), block)
    assert (finding.kind, finding.line) == ("compile", line(comment))
    assert words in finding.message


def test_a_compile_error_in_another_file(samples):
    (finding,) = findings_of(tc.triton(samples.call_misspelled)[(1,)], floats(1))
    assert finding.line == line("# calls a wrong helper")
    assert f"line {line('# no such function', 'triton_helpers.py')} of" in finding.message and "lode" in finding.message


def test_a_read_only_array_is_not_written(samples):
    out = np.broadcast_to(np.float32(0), 1)
    (finding,) = findings_of(tc.triton(samples.count)[(1,)], out, ATOMIC=True)
    assert finding.kind == "input_modified" and not out.any()


def test_too_much_shared_memory(classics):
    a = np.zeros((256, 256), np.float16)
    (finding,) = findings_of(classics.launch_gemm, tc.triton(classics.gemm), a, a, a.copy(), 64, 64, 128, num_stages=9)
    assert finding.kind == "launch" and "num_stages" in finding.advice


def test_what_only_triton_can_launch_says_so(samples):
    x, out = floats(16, 16), floats(16, 16)
    (clusters,) = findings_of(tc.triton(samples.copy)[(1,)], x, out, 128, num_ctas=2)
    (descriptor,) = findings_of(tc.triton(samples.copy_tile)[(1,)], x, out)
    assert clusters.kind == descriptor.kind == "unsupported"
    assert "num_ctas" in clusters.message and "make_tensor_descriptor" in descriptor.message


SCRIPT = """
import numpy as np, tensorcraft as tc, triton, triton.language as tl
@tc.triton
@triton.jit
def clear(x):
    tl.store(x + tl.arange(0, 4), 0)
print(clear.trace[(1,)](np.ones(3)).findings[0].line)
"""


def test_a_copy_of_a_file_has_its_lines_too(tmp_path):
    for name in ("first", "second"):  # Triton's cache takes their kernels for one
        (tmp_path / f"{name}.py").write_text(SCRIPT)
        assert command("runpy", name, cwd=tmp_path).stdout == "6\n"


def test_the_manuals_example(tmp_path):
    (source,) = blocks("docs/programs.md", "py")
    (shown,) = [text for text in blocks("docs/programs.md", "text") if "tl.load" in text]
    (tmp_path / "example.py").write_text(source)
    assert command("example", cwd=tmp_path).stdout.startswith(shown)
