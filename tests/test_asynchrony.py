"""Faults of asynchronous code, made as small edits of the library's own tensor-core kernels."""

import numpy as np
import pytest
from support import edited, floats

import tensorcraft as tc
from tensorcraft.paths import KERNELS

M, N, K = 128, 128, 900  # twice round the ring of stages
A, B = floats(M, 960).astype(np.float16), floats(K, N, seed=1).astype(np.float16)
A[:, K:] = 0


def trace(file, *edit):
    source, out = edited((KERNELS / "gemm" / f"{file}.cu").read_text(), *edit), np.zeros((M, N), np.float16)
    rest = out, None, None, 1.0, 0.0, M, N, K
    if file == "hopper":
        maps = (tc.TensorMap(array, (rows, 64), 128) for array, rows in ((A, 64), (B, 64), (out, 16)))
        kernel = tc.Kernel(source, "gemm<Tiling<64, 128, 2>, tc::Finish::plain, true>")
        return kernel.trace(2, 256, *maps, *rest, shared=213120), out
    kernel = tc.Kernel(source, "gemm<Tiling<128, 128>, tc::Finish::plain>")
    return kernel.trace(1, 128, np.ascontiguousarray(A[:, :904]), B, *rest, shared=56832), out


@pytest.mark.parametrize("file", ["hopper", "tensor_cores"])
def test_unedited_they_are_clean_and_their_work_is_counted(file):
    found, out = trace(file)
    assert found.findings == []
    np.testing.assert_allclose(out, A[:, :K].astype(float) @ B, rtol=1e-3, atol=1e-3)
    assert found.total.flops == 2 * M * N * {"hopper": 960, "tensor_cores": 928}[file]  # K in whole tiles


FAULTS = {
    "no wait for the tile": ("hopper", "shared.filled[ring.stage].wait(ring.parity);", "", "race", "still writing"),
    "stage released while it is read": (
        "hopper",
        "if (k > 0) release(previous);",
        "release(ring.stage);",
        "race",
        "nothing orders",
    ),
    "sums used before their wait": ("hopper", "wgmma_wait<0>();", "", "uninitialized", "still being computed"),
    "too many bytes expected": ("hopper", "(sizeof(stage))", "(sizeof(stage) + 16)", "barrier", "16 bytes fewer"),
    "wrong parity": (
        "hopper",
        "wait(ring.parity ^ 1);\n            filled",
        "wait(ring.parity);\n            filled",
        "barrier",
        "for ever",
    ),
    "barriers not published to the cluster": (
        "hopper",
        "publish_barriers<T::CLUSTER>",
        "publish_barriers<1>",
        "race",
        "block 1",
    ),
    "outbox reused while it is sent": ("hopper", "[sent % 2]", "[0]", "race", "still reading"),
    "outbox sent before the warp has filled it": (
        "hopper",
        "fence_for_async_reads();\n                __syncwarp();",
        *("fence_for_async_reads();", "race", "nothing orders"),
    ),
    "one group too many in flight": ("tensor_cores", "<STAGES - 2>", "<STAGES - 1>", "race", "still writing"),
    "no barrier after the wait": ("tensor_cores", "__syncthreads();  // this", "// this", "race", "nothing orders"),
    "rows that WMMA cannot take": ("tensor_cores", "[k], BK + PAD)", "[k], BK + 2)", "misaligned", "not aligned"),
    "a lane that leaves": (
        "tensor_cores",
        "    auto request",
        "    if (lane == 31) return;\n    auto request",
        "barrier",
        "needs all 32",
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_fault(name):
    file, old, new, kind, words = FAULTS[name]
    assert [f for f in trace(file, old, new)[0].findings if f.kind == kind and words in f.message and f.line]
