import pytest

import tensorcraft as tc
from tensorcraft.listing import ptx_listing, sass_listing
from tensorcraft.runtime.compiling.compiler import compile_kernels

SOURCE = """#include <cuda_fp16.h>
__device__ __noinline__ float thrice(float x) { return 3 * x; }
__global__ void other(int* x) { atomicAdd(x, 1); }
__global__ void k(const float4* x, float* y, int n) {
    if (threadIdx.x >= n) return;  // not ld.shared, <b>really</b>
    const float4 v = x[threadIdx.x];
    const float sum = __shfl_xor_sync(~0u, __float2half(v.x + v.y + v.z), 1);
    y[threadIdx.x] = thrice(sum) / v.w;
}"""
# The load, the shuffle, the product, the store and the other kernel's atomic.
OPCODES = {
    "ptx": ("ld.global.v4", "shfl.sync", "mul.f32", "st.global", "atom."),
    "sass": ("LDG.E.128", "SHFL", "FMUL", "STG", "RED"),
}


@pytest.fixture(scope="module")
def kernel():
    return tc.Kernel(SOURCE, "k")


@pytest.mark.parametrize("language", OPCODES)
def test_each_instruction_is_under_its_line(kernel, language):
    listing = getattr(kernel, language)
    load, shuffle, product, store, _ = OPCODES[language]
    assert listing[6].count(load) == listing.count(load) == 1
    assert listing[7].count(shuffle) == listing.count(shuffle) >= 1  # inlined from a header
    assert product in listing[2]  # a function that is not inlined
    assert listing[8].count(store) == 1
    assert not listing[1]


@pytest.mark.parametrize("language", OPCODES)
def test_only_this_kernels_instructions_are_listed(kernel, language):
    listing, atomic = getattr(kernel, language), OPCODES[language][-1]
    assert atomic in getattr(tc.Kernel(SOURCE, "other"), language)
    assert atomic not in listing
    assert 3 not in listing.lines
    assert not any(noise in str(listing) for noise in (".loc", ".reg", ".file", "NOP", "/*"))
    assert len(listing.text.split("\n")) == len(listing)


def test_a_search_does_not_see_the_source(kernel):
    assert "ld.shared" in str(kernel.ptx)
    assert "ld.shared" not in kernel.ptx


def test_the_source_is_shown_beside_its_instructions(kernel):
    assert "   6 | const float4 v = x[threadIdx.x];\n           " in str(kernel.sass)
    page = kernel.ptx._repr_html_()
    assert "&lt;b&gt;really" in page
    assert page.index("const float4 v") < page.index("ld.global.v4") < page.index("__shfl_xor")


def test_a_branch_has_its_label(kernel):
    branch = next(instruction for instruction in kernel.ptx[5] if instruction.opcode == "bra")
    assert branch.guard.startswith("@")
    assert f"{branch.operands}:" in str(kernel.ptx)


def test_the_assemblers_own_subroutines_have_no_line(kernel):
    (first,) = (instruction for instruction in kernel.sass if "slowpath" in "".join(instruction.labels))
    assert first.line is None


def test_a_function_of_the_math_library_is_listed_as_it_was_compiled():
    listing = tc.Kernel("__global__ void k(double* x) {\n    *x = sin(*x);\n}", "k").ptx
    (first,) = (instruction for instruction in listing if "__internal_trig_reduction_slowpathd" in instruction.labels)
    assert first.line is None
    assert "add.cc" in listing or "mad.lo.cc" in listing
    assert "carry" not in listing


@pytest.mark.parametrize("make", [ptx_listing, sass_listing])
def test_a_source_that_is_withheld_is_not_shown(make):
    listing = make(compile_kernels(SOURCE, ["k"], "sm_90a").kernels["k"], "")
    assert 6 in listing.lines
    assert "threadIdx" not in str(listing) + listing._repr_html_()


def test_a_listing_is_not_sliced(kernel):
    with pytest.raises(TypeError, match="`text`"):
        kernel.ptx[:100]
