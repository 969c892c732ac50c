"""The memory-bound operators, in every stage and dtype, against float64. In the simulator any finding raises."""

from contextlib import nullcontext
from functools import partial

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import HAS_GPU, floats

import tensorcraft as tc
from tensorcraft.ops import OPERATORS, elementwise, rows_tuned, transpose
from tensorcraft.ops.rows_tuned import Split
from tensorcraft.runtime.exclusive import exclusive_use
from tensorcraft.runtime.interop import to_host
from tensorcraft.runtime.selection import current_backend
from tensorcraft.runtime.simulated import SimulatedBackend

DTYPES = [np.float32, np.float16, ml_dtypes.bfloat16]
STATES = {"softmax": "Softmax", "layernorm": "LayerNorm", "rmsnorm": "RmsNorm"}
BY_ROWS = ["transpose", *STATES]
PATHS = [(name, None, dtype) for name in BY_ROWS for dtype in DTYPES]
PATHS += [(name, stage, np.float32) for name in (*BY_ROWS, "add", "gelu") for stage in tc.stages(name)]


@pytest.fixture(autouse=True)
def not_during_a_timing(request):
    with exclusive_use(current_backend()) if HAS_GPU and "compile" not in request.node.name else nullcontext():
        yield


def function(name):
    return partial(tc.gelu, approximate="tanh") if name == "gelu_tanh" else getattr(tc, name)


def inputs_for(name, *shape, values="ordinary", dtype=np.float32):
    operator = OPERATORS[name]
    return operator.make_inputs(dict(zip(operator.sizes, shape, strict=False)), np.random.default_rng(0), values, dtype)


def assert_right(name, inputs, result):
    (expected,) = OPERATORS[name].reference(inputs, slice(None)).values()
    assert result.dtype == next(iter(inputs.values())).dtype
    assert not expected.misses(result.astype(np.float64)).any()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", elementwise.ELEMENTWISE)
def test_elementwise(name, dtype):
    inputs = inputs_for(name, 5003, dtype=dtype)
    inputs["x"][:200] *= 30
    assert_right(name, inputs, function(name)(*inputs.values()))


def test_elementwise_limits_and_nan():
    x = np.array([-np.inf, -1e30, np.inf, np.nan], np.float32)
    lowest = {"relu": 0, "elu": -1, "gelu": 0, "gelu_tanh": 0, "silu": 0, "softplus": 0, "sigmoid": 0, "tanh": -1}
    for name, low in lowest.items():
        np.testing.assert_array_equal(
            function(name)(x), [low, low, 1 if name in ("sigmoid", "tanh") else np.inf, np.nan]
        )
    for name in ("minimum", "maximum"):
        np.testing.assert_array_equal(function(name)(x, x[::-1]), getattr(np, name)(x, x[::-1]))


def test_constants_and_broadcasting():
    x, y = floats(3, 1, 5), floats(4, 1, seed=1)
    np.testing.assert_array_equal(tc.multiply(x, y), x * y)
    np.testing.assert_array_equal(tc.leaky_relu(x, 0.25), np.maximum(x, x / 4))
    np.testing.assert_allclose(tc.elu(x, 2), np.where(x < 0, 2 * np.expm1(x), x), rtol=1e-6)
    np.testing.assert_allclose(
        tc.rmsnorm(x, np.ones(5, "f"), eps=3), x / np.sqrt((x * x).mean(-1, keepdims=True) + 3), rtol=1e-6
    )
    assert tc.relu(np.array(2, np.float32)) == 2


@pytest.mark.parametrize(("name", "stage", "dtype"), PATHS)
@settings(max_examples=4, deadline=None, derandomize=True, database=None)
@given(rows=st.integers(1, 80), cols=st.integers(1, 150), multiple=st.sampled_from([1, 8]))
def test_any_shape(name, stage, dtype, rows, cols, multiple):
    multiple = 4 if (name, stage) == ("rmsnorm", "vectorized") else multiple
    inputs = inputs_for(name, rows * multiple, cols * multiple, dtype=dtype)
    assert_right(name, inputs, function(name)(*inputs.values(), stage=stage))


@pytest.mark.parametrize("name", STATES)
@pytest.mark.parametrize("cols", [1, 4099, 20000, 140001])
def test_rows_of_a_lane_a_block_a_cluster_and_more(name, cols):
    inputs = inputs_for(name, 2, cols)
    assert_right(name, inputs, function(name)(*inputs.values()))


@pytest.mark.parametrize("name", STATES)
def test_a_row_read_twice_without_clusters(name):
    inputs, out = inputs_for(name, 3, 5001, dtype=np.float16), np.empty((3, 5001), np.float16)
    eps = OPERATORS[name].scalars.get("eps", 0)
    sizes = {"rows": 3, "cols": 5001}
    rows_tuned.run(STATES[name], eps, SimulatedBackend(), sizes, list(inputs.values()), out, Split(64, 1, 2, True))
    assert_right(name, inputs, out)


def test_every_split_holds_its_row_or_reads_it_twice():
    for vectors in (*range(1, 3000), *range(3000, 70000, 97)):
        for has_clusters in (False, True):
            split = rows_tuned.choose_split(vectors, has_clusters)
            assert split.is_read_twice or split.row_threads * split.cluster * split.vectors >= vectors
            assert has_clusters or split.cluster == 1


@pytest.mark.parametrize(("name", "stage"), [(name, stage) for name in STATES for stage in (None, *tc.stages(name))])
@pytest.mark.parametrize("values", ["far from zero", "huge and tiny"])
def test_hard_values(name, stage, values):
    inputs = inputs_for(name, 9, 1000, values=values)
    if name == "softmax":
        inputs["x"][:, :700] = -np.inf
    assert_right(name, inputs, function(name)(*inputs.values(), stage=stage))


def test_the_tolerance_refuses_a_variance_that_cancels():
    inputs = inputs_for("layernorm", 9, 1000)
    x, mean = inputs["x"].__iadd__(1000), inputs["x"].mean(1, keepdims=True)
    cancelled = (x - mean) / np.sqrt((x * x).mean(1, keepdims=True) - mean * mean) * inputs["gamma"] + inputs["beta"]
    with pytest.raises(AssertionError):
        assert_right("layernorm", inputs, cancelled)


@pytest.mark.parametrize("name", [*BY_ROWS, "gelu"])
def test_empty_strided_misaligned_and_overlapping(name):
    xp, call = current_backend().xp, function(name)
    x, *weights = (xp.asarray(array) for array in inputs_for(name, 1600 if name == "gelu" else 40, 40).values())
    x = x.reshape(40, 40)
    expected = to_host(call(x, *weights))
    shifted = xp.empty(1601, np.float32)[1:].reshape(40, 40)
    shifted[...] = x
    for result in (
        call(x.T.copy().T, *weights),
        call(x, *weights, out=xp.empty_like(x).T),
        call(shifted, *weights, out=shifted),
    ):
        np.testing.assert_array_equal(to_host(result), expected)
    assert call(x[:0], *weights).size == 0
    np.testing.assert_array_equal(to_host(call(x, *weights, out=x)), expected)


X = floats(3, 6)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: tc.softmax(X.astype(float)), TypeError, "x must be float32, float16 or bfloat16"),
        (lambda: tc.softmax([1.0]), TypeError, "x must be a NumPy, CuPy or PyTorch array"),
        (lambda: tc.layernorm(X, X[0], None), TypeError, "beta must be a NumPy"),
        (lambda: tc.layernorm(X, X[0].astype("e"), X[0]), TypeError, "gamma is float16, but x is float32"),
        (lambda: tc.rmsnorm(X, X[0, :5]), ValueError, r"weight must have the shape \(6,\)"),
        (lambda: tc.rmsnorm(X, X[0], eps=-1), ValueError, "eps"),
        (lambda: tc.add(X, X.T), ValueError, "y has the shape"),
        (lambda: tc.transpose(X[0]), ValueError, "x must be a matrix"),
        (lambda: tc.transpose(X, out=X.copy()), ValueError, r"out must have the shape \(6, 3\)"),
        (lambda: tc.gelu(X, approximate="fast"), ValueError, "approximate"),
        (lambda: tc.softmax(floats(1, 4097), stage="register"), ValueError, "cols of at most 4096; use stage=None"),
        (lambda: tc.rmsnorm(X, X[0], stage="vectorized"), ValueError, "cols in multiples of 4"),
        (lambda: tc.softmax(X.astype("e"), stage="block"), ValueError, "only float32"),
    ],
)
def test_wrong_calls_name_the_argument(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("architecture", ["sm_75", "sm_80", "sm_120"])
def test_they_compile_for_other_gpus(architecture):
    dtype, split = np.dtype(ml_dtypes.bfloat16), rows_tuned.choose_split(8192, architecture == "sm_120")
    kernels = [elementwise.compile_map("gelu", dtype, architecture), transpose.compile_transpose(2, 8, architecture)]
    kernels += [rows_tuned.compile_split(state, dtype, split, True, architecture) for state in STATES.values()]
    assert all(kernel.cubin for kernel in kernels)


@pytest.mark.gpu
@pytest.mark.parametrize("name", [*BY_ROWS, "gelu"])
def test_more_than_2_to_the_31_elements(name):
    xp = current_backend().xp
    inputs = inputs_for(name, 64 * 4096 if name == "gelu" else 64, 4096, dtype=np.float16)
    x, *weights = map(xp.asarray, inputs.values())
    result = function(name)(xp.tile(x.reshape(64, 4096), (8200, 1)), *weights)
    last = result[:, -64:] if name == "transpose" else result[-64:].reshape(x.shape)
    assert_right(name, inputs, last.get())
    del result, last
    xp.get_default_memory_pool().free_all_blocks()


@pytest.mark.gpu
def test_torch_bfloat16_on_the_callers_stream():
    torch = pytest.importorskip("torch", reason="PyTorch is optional")
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**7)
        x = torch.randn(7, 300, 50, device="cuda", dtype=torch.bfloat16).transpose(1, 2)
        torch.testing.assert_close(tc.softmax(x), x.softmax(-1))
