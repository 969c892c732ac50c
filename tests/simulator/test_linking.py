"""PTX that only libraries and separately compiled files have."""

import numpy as np
import pytest

import tensorcraft as tc
from tensorcraft.sim.joining import joined
from tensorcraft.sim.lanes import Geometry
from tensorcraft.sim.launch import simulate
from tensorcraft.sim.memory import Buffer

CALLER = """
.extern .func (.param .b32 r) other(.param .b32 x);
.extern .global .align 4 .u32 common;
.global .align 4 .u32 $own = 1;
.visible .entry k(.param .u64 out) {
    .reg .b32 %r<3>; .reg .b64 %rd; .param .b32 x; .param .b32 r;
    ld.param.u64 %rd, [out];
    ld.global.u32 %r1, [$own]; ld.global.u32 %r2, [common]; add.s32 %r1, %r1, %r2;
    st.param.b32 [x], %r1;
    call (r), other, (x);
    ld.param.b32 %r1, [r];
    st.global.u32 [%rd], %r1;
}"""
CALLED = """
.visible .global .align 4 .u32 common = 20;
.global .align 4 .u32 $own = 300;
.visible .func (.param .b32 r) add_own(.param .b32 x) {
    .reg .b32 %r<3>;
    ld.param.b32 %r1, [x]; ld.global.u32 %r2, [$own]; add.s32 %r1, %r1, %r2;
    st.param.b32 [r], %r1;
}
.visible .func (.param .b32 r) other(.param .b32 x);
.alias other, add_own;"""
WEAK = ".weak .func (.param .b32 r) add_own(.param .b32 x) { st.param.b32 [r], 0; }"


def run(ptx):
    out = np.zeros(1, np.int32)
    return simulate(ptx, "k", Geometry((1, 1, 1), (1, 1, 1)), [Buffer("out", out)]).findings or out[0]


def test_files_share_their_visible_symbols_and_keep_their_private_ones():
    assert run(joined([CALLER, CALLED, WEAK])) == run(joined([WEAK, CALLED, CALLER])) == 321


def test_a_function_of_another_file_is_refused_by_name():
    (finding,) = run(CALLER)
    assert finding.kind == "unsupported"
    assert "`other`" in finding.message


def test_atomics_of_128_bits():
    source = """struct alignas(16) Pair { long long count, sum; };
    __global__ void k(long long* cells, long long* displaced) {
        Pair* pairs = (Pair*)cells;
        Pair guess = {0, 0};
        while (true) {
            Pair seen = atomicCAS(pairs, guess, Pair{guess.count + 1, guess.sum + threadIdx.x});
            if (seen.count == guess.count && seen.sum == guess.sum) break;
            guess = seen;
        }
        Pair old = atomicExch(pairs + 1, Pair{threadIdx.x + 1, 100 * (threadIdx.x + 1)});
        displaced[threadIdx.x] = old.count + old.sum;
    }"""
    cells, displaced = np.array([0, 7, 0, 0], np.int64), np.zeros(40, np.int64)
    assert tc.Kernel(source, "k").trace(1, 40, cells, displaced).findings == []
    assert cells[:2].tolist() == [40, 7 + sum(range(40))]
    assert sorted([*displaced, cells[2:].sum()]) == [101 * t for t in range(41)]


@pytest.mark.parametrize("operation", ["and", "or"])
@pytest.mark.parametrize("known", [0, 1])
def test_one_predicate_may_decide_although_the_other_is_uninitialized(operation, known):
    ptx = f""".entry k(.param .u64 out) {{
        .reg .pred %p<4>; .reg .b32 %unset; .reg .b64 %rd;
        ld.param.u64 %rd, [out];
        setp.ne.u32 %p1, {known}, 0; setp.ne.u32 %p2, %unset, 0; {operation}.pred %p3, %p1, %p2;
        @%p3 st.global.u32 [%rd], 1;
    }}"""
    if known == (operation == "or"):
        assert run(ptx) == known
    else:
        assert [finding.kind for finding in run(ptx)] == ["uninitialized"]
