"""Kernels that come with host code, which nvcc compiles for a user and never for the grader."""

import numpy as np
import pytest
from support import kinds

import tensorcraft as tc
from autograde.catalog import EXERCISES
from autograde.grading.checker import check
from tensorcraft.runtime.compiling import host_code
from tensorcraft.runtime.compiling.declarations import defines_main
from tensorcraft.runtime.compiling.nvrtc import CompilerMissing

PASTED = r"""#include <iostream>
#include <vector>
#define CUDA_CHECK(call) do { if (cudaError_t e = call) { std::cerr << cudaGetErrorString(e); exit(1); } } while (0)
namespace demo {
constexpr int twice(int n) { return 2 * n; }
template <class T, int FACTOR>
static __global__ void __launch_bounds__(64) scale(const T* x, T* y, uint32_t n) {
    __shared__ T tile[twice(32)];
    tile[threadIdx.x] = std::max(x[threadIdx.x], T(0));
    __syncthreads();
    y[threadIdx.x] = FACTOR * tile[n - 1 - threadIdx.x];
}
}
std::vector<float> scaled(const std::vector<float>& x) {
    float* device;
    CUDA_CHECK(cudaMalloc(&device, x.size() * sizeof(float)));
    demo::scale<float, 2><<<1, x.size()>>>(device, device, x.size());
    return x;
}
"""
KERNEL = "\n__global__ void k(float* x) { *x = 1; }\n"


@pytest.fixture(scope="module")
def scale():
    return tc.Kernel(PASTED, "scale<int, 3>")


def test_a_kernel_among_host_code_runs(scale):
    x, y = np.arange(-2, 6, dtype=np.int32), np.zeros(8, np.int32)
    scale.launch(1, 8, x, y, 8)
    assert y.tolist() == (3 * x.clip(0))[::-1].tolist()
    assert repr(scale).startswith("scale<int, 3>(const int* x, int* y, unsigned n)")
    assert "256 bytes of shared memory" in repr(scale)


def test_its_findings_listings_and_estimate_have_the_sources_lines(scale):
    x = np.ones(8, np.int32)
    (finding,) = scale.trace(1, 8, x, np.zeros(7, np.int32), 8).findings
    assert (finding.kind, finding.line) == ("out_of_bounds", 11)
    assert "bar.sync" in scale.ptx[10]
    assert "BAR" in scale.sass[10]
    assert scale.estimate(1, 8, x, x.copy(), 8).seconds > 0


@pytest.mark.parametrize(
    ("source", "kind", "line", "words"),
    [
        ("void f() {}\n__global__ void k(float* x) { *x = y; }", "compile", 2, '"y" is undefined'),
        ("float f() { return 1; }\n__global__ void k(float* x) { *x = f(); }", "compile", 2, "`__device__`"),
        ('\n#include "my_helpers.h"' + KERNEL, "compile", 2, "my_helpers.h.*Paste"),
        ('#include <vector>\n#include "../gemm/02_tiled.cu"' + KERNEL, "refused", 2, "allowed header"),
        ("void f() {}\n__global__ void other() {}", "compile", None, "defines no `k`"),
    ],
)
def test_its_errors_are_findings(source, kind, line, words):
    with pytest.raises(tc.KernelError, match=words) as caught:
        tc.Kernel(source, "k")
    assert {(finding.kind, finding.line) for finding in caught.value.findings} == {(kind, line)}


def test_a_kernel_may_use_the_drivers_types():
    kernel = tc.Kernel("#include <cuda.h>\n__global__ void k(int* size) { *size = sizeof(CUtensorMap); }", "k")
    size = np.zeros(1, np.int32)
    kernel.launch(1, 1, size)
    assert size[0] == 128


def test_without_nvcc_the_error_says_what_to_install(monkeypatch):
    def find_nvcc():
        raise CompilerMissing("Install it.")

    monkeypatch.setattr(host_code, "find_nvcc", find_nvcc)
    with pytest.raises(tc.KernelError, match=r"(?s)line 1: .*host function.*only with nvcc\. Install it\."):
        tc.Kernel("void no_nvcc() {}" + KERNEL, "k")


@pytest.mark.parametrize(
    ("addition", "kind"),
    [("void helper() {}", "compile"), ("#include <vector>", "refused"), ("#include <curand_kernel.h>", "refused")],
)
def test_a_graded_answer_may_have_no_host_code(addition, kind, simulator_only):
    exercise = EXERCISES["add.naive"]
    report = check(exercise, f"{addition}\n{exercise.model_answer}")
    assert kinds(report) == {kind}
    assert report.findings[0].line == 1


@pytest.mark.exhaustive
def test_a_kernel_may_use_curands_device_functions():
    source = """#include <curand_kernel.h>
    __global__ void k(unsigned* x) {
        curandStatePhilox4_32_10_t state;
        curand_init(0, 0, 0, &state);
        *reinterpret_cast<uint4*>(x) = curand4(&state);
    }"""
    x = np.zeros(4, np.uint32)
    tc.Kernel(source, "k").launch(1, 1, x)
    counter, key = [0, 0, 0, 0], [0, 0]
    for _ in range(10):  # the rounds of Philox4x32-10
        first, second = divmod(0xD2511F53 * counter[0], 2**32), divmod(0xCD9E8D57 * counter[2], 2**32)
        counter = [second[0] ^ counter[1] ^ key[0], second[1], first[0] ^ counter[3] ^ key[1], first[1]]
        key = [(key[0] + 0x9E3779B9) % 2**32, (key[1] + 0xBB67AE85) % 2**32]
    assert x.tolist() == counter


@pytest.mark.parametrize(
    "source",
    [
        "int main() {}",
        "int\nmain (int argc, char* argv[])\n// why\n{ return 0; }",
        "auto main() -> int {}",
        "int main(void) try {} catch (...) {}",
        '#define OPEN {\nconst char* brace = "{";\nnamespace a {}\nint main() {}',
        "#ifndef LIBRARY\nint main() {}\n#endif",
    ],
)
def test_a_source_with_main_is_a_program(source):
    assert defines_main(KERNEL + source)


@pytest.mark.parametrize(
    "source",
    [
        "// int main() {}",
        "/*\nint main() {}\n*/",
        'const char* text = "int main() {}";',
        "#if 0\nint main() {}\n#endif",
        "#define PROGRAM int main() {}",
        "int main();",
        "int main_loop() {} int domain() {}",
        "namespace demo { int main() {} }",
        "struct Demo { int main() {} };",
    ],
)
def test_a_source_without_main_is_not_a_program(source):
    assert not defines_main(source + KERNEL)
