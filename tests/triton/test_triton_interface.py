"""Arguments, options and decorators mean what they mean in Triton, and traces and estimates go by Python line."""

import pickle
import warnings
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import nbformat
import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn, float8_e5m2
from nbclient import NotebookClient
from scipy.special import softmax
from support import floats, line_of

import tensorcraft as tc
from tensorcraft import plots
from tensorcraft.runtime.backends.simulated import SimulatedBackend
from tensorcraft.runtime.devices import SIMULATOR
from tensorcraft.runtime.isolation.supervised import LaunchResult
from tensorcraft.runtime.selection import Choice

pytestmark = pytest.mark.exhaustive
HERE = Path(__file__).parent


def test_keywords_defaults_and_none(samples):
    kernel, (x, bias), out = tc.triton(samples.affine), floats(2, 16), np.zeros(16, np.float32)
    kernel[(1,)](x, out, None, 2.0, False)
    np.testing.assert_array_equal(out, [*(2 * x[:8]), *[0] * 8])
    kernel[[1, 1]](x, negate=np.True_, scale=np.int64(1), bias=bias, out=out, BLOCK=16, num_warps=1)
    np.testing.assert_array_equal(out, -(x + bias))


def test_annotations_and_tuples(samples):
    out = np.zeros(3, np.int64)
    tc.triton(samples.store_scalars)[(1,)](out, 1, 3, (2**35, np.array([5])))
    assert out.tolist() == [1, 3 << 40, 2**35 + 5]


def test_a_function_as_a_constant(samples):
    kernel, x, out = tc.triton(samples.apply), floats(128), floats(128)
    for function, factor in [(samples.triton_helpers.doubled, 2), (samples.triton_helpers.negated, -1)]:
        kernel[(1,)](x, out, function)
        np.testing.assert_array_equal(out, factor * x)


@pytest.mark.parametrize("dtype", [np.bool_, np.uint8, np.int16, np.float16, bfloat16, float8_e4m3fn, float8_e5m2])
def test_dtypes(samples, simulator_only, dtype):
    kernel, x = tc.triton(samples.convert), abs(4 * floats(512))
    narrow, back = np.zeros(512, dtype), np.zeros_like(x)
    kernel[(1,)](x, narrow, 512)
    kernel[(1,)](narrow, back, 512)
    np.testing.assert_array_equal(back, x.astype(dtype).astype(np.float32))


def test_the_code_is_specialized_as_on_a_gpu(classics):
    def is_vectorized(name, *arguments):
        return "ld.global.v4" in tc.triton(getattr(classics, name)).compile(*arguments, BLOCK=1024).ptx

    x = floats(2048)
    assert is_vectorized("softmax", x, x, 1024, 1, 1024)
    assert not is_vectorized("softmax", x, x, 1024, 2, 1024)
    assert not is_vectorized("softmax", x, x, 1000, 1, 1024)
    assert is_vectorized("add", x, x, x, 1024)
    assert not is_vectorized("add", x[1:], x[1:], x[1:], 1024)


def test_an_empty_grid_does_nothing(classics):
    empty = floats(0)
    assert classics.launch_add(tc.triton(classics.add), empty, empty, empty) is None


@pytest.mark.parametrize(
    "view",
    [np.transpose, lambda x: x[::2, 3:], lambda x: x.T[1:, ::3], lambda x: np.broadcast_to(x[0], (4, 30))],
)
def test_views_are_used_by_their_strides(classics, view):
    x = view(floats(20, 30))
    out = np.zeros(x.shape, np.float32)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*not contiguous")
        classics.launch_softmax(tc.triton(classics.softmax), x, out)
    np.testing.assert_allclose(out, softmax(x, axis=1), rtol=1e-5)


def test_a_view_without_its_strides_gets_a_warning(classics):
    x = floats(20)
    with pytest.warns(UserWarning, match=r"y is not contiguous, and its strides \(2,\)") as warned:
        classics.launch_add(tc.triton(classics.add), x[:10], x[::2], floats(10))
    assert [warning.filename for warning in warned if "contiguous" in str(warning.message)] == [classics.__file__]


def test_strides_in_bytes_are_explained(classics, simulator_only):
    x = floats(20, 30)
    with pytest.raises(tc.KernelError, match=r"`x\.strides` are in bytes"):
        tc.triton(classics.softmax)[(20,)](x, x.copy(), *x.strides, 30, BLOCK=32)


@pytest.mark.parametrize("through_a_worker", [False, True])
def test_views_that_interleave_keep_their_results(samples, monkeypatch, through_a_worker):
    def run_on_copies(function, launch):
        launch = pickle.loads(pickle.dumps(launch))
        SimulatedBackend().run(launch)
        return LaunchResult(launch.arrays, "")

    if through_a_worker:  # as NumPy arrays reach a GPU
        monkeypatch.setattr("tensorcraft.kernel.choose", lambda: Choice(replace(SIMULATOR, backend="gpu")))
        monkeypatch.setattr("tensorcraft.kernel.shared_worker", lambda: SimpleNamespace(call=run_on_copies))
    x = np.zeros((4, 16), np.int32)
    tc.triton(samples.fill_halves)[(1,)](x[:, :8], x[:, 8:], 16)
    assert x.tolist() == [[1] * 8 + [2] * 8] * 4


def test_tensors_on_the_cpu_count_as_arrays(classics):
    torch = pytest.importorskip("torch", reason="PyTorch is optional")
    x, out = torch.from_numpy(floats(30, 20)).T, torch.zeros(20, 30, dtype=torch.bfloat16)
    classics.launch_softmax(tc.triton(classics.softmax), x, out)
    torch.testing.assert_close(out, x.softmax(dim=1).bfloat16())


@pytest.mark.parametrize(("n", "expected"), [(512, [257] * 2), (100, [32] * 4), (16, [17])])
def test_autotuning_takes_the_first_configuration_that_is_not_pruned(samples, n, expected):
    out = np.full(5, -1, np.int32)
    tc.triton(samples.tuned)[lambda meta: (-(-meta["n"] // meta["BLOCK"]),)](out, n)
    assert out.tolist() == expected + [0] * (5 - len(expected))  # the zeros are from the configuration's hook


def test_another_configuration_is_chosen_through_fn(samples):
    out = np.zeros(1, np.int32)
    with pytest.raises(TypeError, match=r"`BLOCK` is set by `@triton\.autotune`"):
        tc.triton(samples.tuned)[(1,)](out, 512, BLOCK=64)
    tc.triton(samples.tuned.fn)[(1,)](out, 512, BLOCK=64)
    assert out == 65


X = floats(128)


@pytest.mark.parametrize(
    ("misuse", "error", "words"),
    [
        (lambda kernel: kernel(X, X, 128), TypeError, r"copy\[grid\]"),
        (lambda kernel: kernel.trace((1,), X, X, 128), TypeError, r"copy.trace\[grid\]"),
        (lambda kernel: kernel[1](X, X, 128), TypeError, "tuple of integers"),
        (lambda kernel: kernel[(128 / 128,)](X, X, 128), TypeError, "tuple of integers"),
        (lambda kernel: kernel[(1, 1, 1, 1)](X, X, 128), tc.KernelError, "one to three"),
        (lambda kernel: kernel[(1,)](X, X), TypeError, "missing a required argument: 'n'"),
        (lambda kernel: kernel[(1,)](X, X, 128, BLOK=4), TypeError, "`BLOK` is neither"),
        (lambda kernel: kernel[(1,)](X, X, 128, num_warps=3), ValueError, "power of 2"),
        (lambda kernel: kernel[(1,)]([1.0], X, 1), TypeError, "x is a list"),
        (lambda kernel: kernel[(1,)](X, X, 2**64), ValueError, "64 bits"),
        (lambda kernel: kernel[(1,)](X.astype(complex), X, 128), TypeError, "complex128"),
        (lambda kernel: kernel[(1,)](X.astype(">f4"), X, 128), TypeError, "no such type"),
        (lambda kernel: kernel[(1,)](np.ma.array(X), X, 128), TypeError, "masked"),
        (lambda kernel: kernel[(1,)](X[::-1], X, 128), ValueError, "negative stride"),
        (lambda kernel: kernel[(1,)](np.zeros(8, "u1,f4")["f1"], X, 8), ValueError, "not aligned"),
        (lambda kernel: tc.triton(kernel.wrapped.fn), TypeError, "not a function"),
    ],
)
def test_misuse_is_explained(samples, misuse, error, words):
    with pytest.raises(error, match=words):
        misuse(tc.triton(samples.copy))


def test_the_interpreter_is_refused(samples, monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    interpreted = samples.triton.jit(samples.copy.fn)
    with pytest.raises(TypeError, match="TRITON_INTERPRET"):
        tc.triton(interpreted)


def test_a_trace_counts_by_python_line(samples):
    x, out = floats(128), floats(128)
    trace = tc.triton(samples.double).trace[(1,)](x, out)
    np.testing.assert_array_equal(out, 2 * x)
    by_text = {trace.text_of(line): counts for line, counts in trace.lines.items()}
    (load,) = [text for text, counts in by_text.items() if counts.global_loads.requests]
    number = line_of((HERE / "triton_helpers.py").read_text(), "# in the helper")
    assert f"# in the helper  # line {number} of" in load
    reduction = line_of((HERE / "triton_samples.py").read_text(), "# a function of Triton's")
    assert [line for line, counts in trace.lines.items() if counts.barriers] == [reduction]
    assert trace.registers > 0 and "tl.sum" in trace._repr_html_()
    for picture in (plots.sectors, plots.banks, plots.footprint, plots.steps):
        picture(trace)


def test_an_estimate_names_the_costly_line(classics):
    kernel, x, out = tc.triton(classics.softmax), np.zeros((4096, 4096), "f4"), np.zeros((4096, 4096), "f4")
    by_rows = classics.launch_softmax(kernel.estimate, x, out)
    by_columns = tc.estimate(classics.launch_softmax, kernel, x.T, out)
    assert by_rows.limiter == "DRAM bandwidth" and by_columns.seconds > 2 * by_rows.seconds
    load = line_of(Path(classics.__file__).read_text(), "scores = tl.load")
    assert (by_columns.diagnoses[0].kind, by_columns.diagnoses[0].line) == ("uncoalesced", load)
    assert not out.any()


def test_the_listings_go_by_python_line(samples):
    compiled, source = tc.triton(samples.copy).compile(X, X, 128), Path(samples.__file__).read_text()
    load, store = line_of(source, "# the load"), line_of(source, "# the store")
    assert "ld.global" in compiled.ptx[load] and "st.global" in compiled.ptx[store]
    assert "LDG" in compiled.sass[load] and "STG" in compiled.sass[store]


HELPER_CELL = """@triton.jit
def fetch(x):
    return FACTOR * tl.load(x + tl.arange(0, 4)) + {}"""
CELLS = [
    "import numpy as np, tensorcraft as tc, triton, triton.language as tl\nFACTOR = tl.constexpr(2)",
    HELPER_CELL.format(0),
    "@tc.triton\n@triton.jit\ndef scale(x):\n    tl.store(x + tl.arange(0, 4), fetch(x))",
    "x = np.ones(4); scale[(1,)](x); print(x[0])",
    HELPER_CELL.format(1),
    "x = np.ones(4); scale[(1,)](x); print(x[0])",
    "FACTOR = tl.constexpr(5)\nx = np.ones(4); scale[(1,)](x); print(x[0])",
    "print(scale.trace[(1,)](np.ones(3)).findings[0])",
]


def test_kernels_in_the_cells_of_a_notebook():
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in CELLS])
    outputs = [output for cell in NotebookClient(notebook).execute().cells for output in cell.outputs]
    *results, finding = "".join(output.text for output in outputs if output.name == "stdout").splitlines()
    assert results == ["2.0", "3.0", "6.0"]
    assert finding.startswith("line 4: out_of_bounds: In line 3 of the cell of `fetch`:")
