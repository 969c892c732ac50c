"""Add, softmax, GEMM and attention agree with NumPy, and on a GPU with Triton itself. A finding would raise."""

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn
from scipy.special import softmax
from support import floats

import tensorcraft as tc
from tensorcraft.runtime.backends.interop import to_cupy, to_host, to_torch

pytestmark = pytest.mark.exhaustive


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16, bfloat16, np.int8, np.uint16, np.int64])
@pytest.mark.parametrize("n", [1, 1000, 1024])
def test_add(classics, dtype, n):
    x, y = abs(9 * floats(2, n)).astype(dtype)
    out = np.zeros_like(x)
    classics.launch_add(tc.triton(classics.add), x, y, out)
    np.testing.assert_array_equal(out, x + y)


@pytest.mark.parametrize("shape", [(3, 1), (5, 20), (4, 781), (2, 4096)])
def test_softmax(classics, shape):
    x, out = floats(*shape), np.zeros(shape, np.float32)
    classics.launch_softmax(tc.triton(classics.softmax), x, out)
    np.testing.assert_allclose(out, softmax(x, axis=1), rtol=1e-5)


@pytest.mark.parametrize(
    ("dtype", "shape", "order", "options", "instructions"),
    [
        (np.float16, (70, 50, 45), "C", {}, ["wgmma"]),
        (np.float16, (80, 96, 144), "C", {}, ["wgmma", "cp.async"]),
        (np.float16, (80, 96, 144), "F", {"BM": 32, "BN": 32}, ["mma.sync", "ldmatrix", "cp.async"]),
        (
            bfloat16,
            (144, 272, 208),
            "F",
            {"BM": 128, "BN": 128, "num_warps": 8, "num_stages": 4},
            ["wgmma", "cp.async"],
        ),
        (np.float32, (70, 50, 45), "C", {}, ["tf32"]),
        (float8_e4m3fn, (80, 96, 144), "C", {}, ["e4m3"]),
        (np.int8, (70, 50, 45), "F", {}, ["s8"]),
    ],
)
def test_gemm(classics, simulator_only, dtype, shape, order, options, instructions):
    m, n, k = shape
    # Small integers are exact in every format, and so are their sums.
    a, b = (
        (2 * floats(*extents, seed=seed)).round().astype(dtype, order) for seed, extents in enumerate([(m, k), (k, n)])
    )
    c = np.zeros((m, n), np.float32)
    kernel = tc.triton(classics.gemm)
    classics.launch_gemm(kernel, a, b, c, **options)
    np.testing.assert_array_equal(c, a.astype(float) @ b.astype(float))

    options = {"BM": 64, "BN": 64, "BK": 32} | options
    ptx = kernel.compile(a, b, c, m, n, k, *classics.strides(a), *classics.strides(b), **options).ptx
    assert all(instruction in ptx for instruction in instructions)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(
    ("dtype", "block", "tolerance"), [(np.float16, 64, 2e-3), (np.float16, 32, 2e-3), (bfloat16, 64, 2e-2)]
)
def test_attention(classics, dtype, block, tolerance, causal):
    q, k, v = floats(3, 2, 150, 64).astype(dtype)
    out = np.zeros_like(q)
    classics.launch_attention(tc.triton(classics.attention), q, k, v, out, causal, block)
    scores = q.astype(float) @ k.astype(float).mT / 8
    if causal:
        scores = np.where(np.tri(150, dtype=bool), scores, -np.inf)
    np.testing.assert_allclose(out.astype(float), softmax(scores, axis=-1) @ v.astype(float), rtol=0, atol=tolerance)


def problems():
    """Each has the kernel's name, its inputs, its output, its other arguments, and the largest error allowed."""
    yield "add", [*floats(2, 1000)], np.zeros(1000, np.float32), [], 0
    yield "softmax", [floats(7, 781)], np.zeros((7, 781), np.float32), [], 1e-6
    for m, n, k in [(70, 50, 45), (144, 96, 208)]:
        yield "gemm", [floats(m, k).astype("f2"), floats(k, n, seed=1).astype("f2")], np.zeros((m, n), "f4"), [], 1e-3
    for causal in (False, True):
        yield "attention", [*floats(3, 2, 150, 64).astype("f2")], np.zeros((2, 150, 64), "f2"), [causal], 4e-3


@pytest.mark.gpu
@pytest.mark.parametrize(("name", "inputs", "out", "others", "tolerance"), list(problems()))
def test_the_simulator_agrees_with_triton_on_a_gpu(classics, name, inputs, out, others, tolerance):
    function, launch = getattr(classics, name), getattr(classics, f"launch_{name}")
    kernel = tc.triton(function)

    def result(kernel, convert):
        arrays = [convert(array.copy()) for array in (*inputs, out)]
        launch(kernel, *arrays, *others)
        return to_host(arrays[-1])

    def as_tensor(array):
        return to_torch(to_cupy(array))

    by_triton = result(function, as_tensor)
    assert by_triton.any()
    np.testing.assert_allclose(result(kernel.trace, np.asarray), by_triton, rtol=0, atol=tolerance)
    for convert in (np.asarray, to_cupy, as_tensor):
        np.testing.assert_array_equal(result(kernel, convert), by_triton)


@pytest.mark.gpu
def test_the_code_is_that_which_triton_runs(classics):
    arrays = [np.zeros(shape, "f2") for shape in [(80, 144), (144, 96), (80, 96)]]
    by_triton = classics.launch_gemm(classics.gemm, *(to_torch(to_cupy(array)) for array in arrays))
    ours = tc.triton(classics.gemm).compile(*arrays, 80, 96, 144, 144, 1, 96, 1, BM=64, BN=64, BK=32)
    assert f"{by_triton.n_regs} registers, {by_triton.metadata.shared} bytes of shared memory" in repr(ours)
    for opcode in ("wgmma.mma_async", "cp.async.cg", "st.global"):
        assert ours.ptx.count(opcode) == by_triton.asm["ptx"].count(opcode) > 0


@pytest.mark.gpu
@pytest.mark.parametrize("convert", [to_cupy, lambda array: to_torch(to_cupy(array))])
def test_a_view_on_a_gpu_is_launched_traced_and_estimated(classics, convert):
    x, kernel = floats(40, 30), tc.triton(classics.softmax)
    view, out = convert(x).T[::2, 3:], convert(np.zeros((15, 37), np.float32))
    traced = classics.launch_softmax(kernel.trace, view, out).arrays["out"]
    assert classics.launch_softmax(kernel.estimate, view, out).seconds > 0
    assert not to_host(out).any()
    classics.launch_softmax(kernel, view, out)
    for result in (traced, to_host(out)):
        np.testing.assert_allclose(result, softmax(x.T[::2, 3:], axis=1), rtol=1e-5)
