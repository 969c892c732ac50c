"""NVIDIA's template libraries compile, give NumPy's results, and raise no false finding in the simulator."""

import numpy as np
import pytest
from support import kinds

import tensorcraft as tc

THREADS, ITEMS = 128, 4
SOURCE = """#include <cub/cub.cuh>
#include <cuda/functional>
constexpr int THREADS = 128, ITEMS = 4;
__global__ void k(const int* x, int* y, int n) {
    const int t = threadIdx.x;
    BODY
}"""
REDUCE = """using Reduce = cub::BlockReduce<int, THREADS, cub::BLOCK_REDUCE_ALGORITHM>;
    __shared__ Reduce::TempStorage storage;
    const int total = Reduce(storage).Sum(x[t], n);
    if (t == 0) y[0] = total;"""
SCAN = """using Scan = cub::BlockScan<int, THREADS, cub::BLOCK_SCAN_ALGORITHM>;
    __shared__ Scan::TempStorage storage;
    Scan(storage).InclusiveSum(x[t], y[t]);"""
COPY = """using Load = cub::BlockLoad<int, THREADS, ITEMS, cub::BLOCK_LOAD_ALGORITHM>;
    using Store = cub::BlockStore<int, THREADS, ITEMS, cub::BLOCK_STORE_ALGORITHM>;
    __shared__ union { Load::TempStorage load; Store::TempStorage store; } storage;
    int items[ITEMS];
    Load(storage.load).Load(x, items, n);
    __syncthreads();
    Store(storage.store).Store(y, items, n);"""
SORT = """using Sort = cub::BlockALGORITHM;
    __shared__ Sort::TempStorage storage;
    int items[ITEMS];
    cub::LoadDirectBlocked(t, x, items);
    Sort(storage).Sort(ARGUMENTS);
    cub::StoreDirectBlocked(t, y, items);"""
WARP_REDUCE = """using Reduce = cub::WarpReduce<int, ALGORITHM>;
    __shared__ Reduce::TempStorage storage[THREADS / ALGORITHM];
    const int largest = Reduce(storage[t / ALGORITHM]).Reduce(x[t], cuda::maximum<>{});
    if (t % ALGORITHM == 0) y[t / ALGORITHM] = largest;"""
WARP_SCAN = """using Scan = cub::WarpScan<int>;
    __shared__ Scan::TempStorage storage[THREADS / 32];
    Scan(storage[t / 32]).InclusiveSum(x[t], y[t]);"""
HISTOGRAM = """using Histogram = cub::BlockHistogram<unsigned char, THREADS, 1, 16, cub::BLOCK_HISTO_ALGORITHM>;
    __shared__ Histogram::TempStorage storage;
    __shared__ int counts[16];
    unsigned char items[1] = {(unsigned char)(x[t] & 15)};
    Histogram(storage).Histogram(items, counts);
    __syncthreads();
    if (t < 16) y[t] = counts[t];"""
VALID = 100


def case(name, body, algorithm, expected, *, is_quick=False):
    marks = [] if is_quick else [pytest.mark.exhaustive]
    return pytest.param(body.replace("ALGORITHM", algorithm), expected, id=f"{name} {algorithm}", marks=marks)


CASES = [
    *(
        case("reduce", REDUCE, algorithm, lambda x: [x[:VALID].sum()], is_quick=algorithm == "WARP_REDUCTIONS")
        for algorithm in ("WARP_REDUCTIONS", "RAKING", "RAKING_COMMUTATIVE_ONLY")
    ),
    *(
        case("scan", SCAN, algorithm, lambda x: x[:THREADS].cumsum(), is_quick=algorithm == "RAKING")
        for algorithm in ("RAKING", "RAKING_MEMOIZE", "WARP_SCANS")
    ),
    *(
        case("copy", COPY, algorithm, lambda x: x[:VALID], is_quick=algorithm == "WARP_TRANSPOSE")
        for algorithm in ("DIRECT", "STRIPED", "VECTORIZE", "TRANSPOSE", "WARP_TRANSPOSE", "WARP_TRANSPOSE_TIMESLICED")
    ),
    case("sort", SORT.replace("ARGUMENTS", "items"), "RadixSort<int, THREADS, ITEMS>", np.sort, is_quick=True),
    case("sort", SORT.replace("ARGUMENTS", "items, cuda::std::less<>{}"), "MergeSort<int, THREADS, ITEMS>", np.sort),
    case("warp reduce", WARP_REDUCE, "32", lambda x: x[:THREADS].reshape(-1, 32).max(1), is_quick=True),
    case("warp reduce", WARP_REDUCE, "8", lambda x: x[:THREADS].reshape(-1, 8).max(1)),
    case("warp scan", WARP_SCAN, "", lambda x: x[:THREADS].reshape(-1, 32).cumsum(1).ravel()),
    *(
        case("histogram", HISTOGRAM, algorithm, lambda x: np.bincount(x[:THREADS] & 15, minlength=16))
        for algorithm in ("ATOMIC", "SORT")
    ),
]


def integers():
    return np.random.default_rng(0).integers(-1000, 1000, THREADS * ITEMS, np.int32)


@pytest.mark.parametrize(("body", "expected"), CASES)
def test_cubs_algorithms_are_right_and_have_no_findings(body, expected):
    x = integers()
    y = np.zeros(len(expected(x)), np.int32)
    trace = tc.Kernel(SOURCE.replace("BODY", body), "k").trace(1, THREADS, x, y, VALID)
    assert not trace.findings, repr(trace)
    assert y.tolist() == list(expected(x))


def test_storage_that_is_used_again_without_a_barrier_is_a_race_on_the_callers_line():
    body = REDUCE.replace("ALGORITHM", "WARP_REDUCTIONS") + "\n const int next = Reduce(storage).Sum(x[t + 1]);"
    source = SOURCE.replace("BODY", body + " if (t == 0) y[1] = next;")
    trace = tc.Kernel(source, "k").trace(1, THREADS, integers(), np.zeros(2, np.int32), THREADS)
    assert kinds(trace) == {"race"}
    assert {trace.findings[0].line, trace.findings[0].other_line} == {8, 10}


def test_libcudacxx_gives_numpys_results():
    source = """#include <cuda/std/array>
    #include <cuda/std/bit>
    #include <cuda/std/complex>
    #include <cuda/std/optional>
    #include <cuda/std/span>
    #include <cuda/std/tuple>
    using Complex = cuda::std::complex<float>;
    __device__ cuda::std::tuple<int, int> bits(unsigned x) { return {cuda::std::popcount(x), cuda::std::bit_width(x)}; }
    __device__ cuda::std::optional<int> half_of(int x) { if (x % 2) return {}; return x / 2; }
    __global__ void k(float* z, int* y) {
        const int t = threadIdx.x;
        Complex& value = reinterpret_cast<Complex*>(z)[t];
        value = cuda::std::exp(value) * cuda::std::conj(value) / Complex(1, 2);
        const auto [ones, width] = bits(t);
        const cuda::std::array<int, 3> all{ones, width, half_of(t).value_or(-1)};
        cuda::std::span<int>(y, 32)[t] = all[t % 3];
    }"""
    given = np.random.default_rng(0).normal(size=64).astype(np.float32).view(np.complex64)
    z, y = given.copy(), np.zeros(32, np.int32)
    trace = tc.Kernel(source, "k").trace(1, 32, z.view(np.float32), y)
    assert not trace.findings, repr(trace)
    np.testing.assert_allclose(z, np.exp(given) * given.conj() / (1 + 2j), rtol=1e-5)
    assert y.tolist() == [(t.bit_count(), t.bit_length(), -1 if t % 2 else t // 2)[t % 3] for t in range(32)]
