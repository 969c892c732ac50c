"""Functions that the kernels of another file call."""

import triton
import triton.language as tl


@triton.jit
def doubled(x, offsets):
    return 2 * tl.load(x + offsets)  # in the helper


@triton.jit
def negated(x, offsets):
    return -tl.load(x + offsets)


@triton.jit
def misspelled(x):
    return tl.lode(x)  # no such function
