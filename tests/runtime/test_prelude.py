import shutil
import subprocess

import numpy as np
import pytest

import tensorcraft as tc
from tensorcraft.runtime.compiling.includes import CUDA_HEADERS, LIBCUDACXX_HEADERS

# The integer types of glibc on a 64-bit machine, with the limits of some.
SIGNED = {
    "signed char": ("int8_t", "int_least8_t", "int_fast8_t"),
    "short": ("int16_t", "int_least16_t"),
    "int": ("int32_t", "int_least32_t"),
    "long": ("int64_t", "int_least64_t", "int_fast16_t", "int_fast32_t", "int_fast64_t", "intptr_t", "intmax_t"),
}
TYPES = {name: c_type for c_type, names in SIGNED.items() for name in names}
TYPES |= {f"u{name}": f"unsigned {c_type.removeprefix('signed ')}" for name, c_type in TYPES.items()}
TYPES |= {"size_t": "unsigned long", "ptrdiff_t": "long"}


def claims():
    yield "template <class A, class B> constexpr bool same = false;"
    yield "template <class A> constexpr bool same<A, A> = true;"
    for name, c_type in TYPES.items():
        yield f"static_assert(same<{name}, {c_type}> && same<std::{name}, {c_type}>);"
        if "least" in name:
            continue
        macro = name.removesuffix("_t").upper()
        yield f"static_assert(same<decltype({macro}_MAX), decltype(+{name}())>);"
        if c_type.startswith("unsigned"):
            yield f"static_assert({macro}_MAX == {name}(-1));"
        else:
            yield f"static_assert({macro}_MAX == ~0ull >> (65 - 8 * sizeof({name})) && {macro}_MIN == ~{macro}_MAX);"
    yield "static_assert(same<decltype(INT64_C(1)), long> && same<decltype(UINT64_C(1)), unsigned long>);"


@pytest.mark.parametrize(
    "headers", [(), (*CUDA_HEADERS, *LIBCUDACXX_HEADERS, "cub/cub.cuh")], ids=["alone", "with NVIDIA's headers"]
)
def test_the_integer_types_are_those_of_linux(headers):
    lines = [f"#include <{name}>" for name in headers]
    kernel = """
    __device__ void set(uint64_t* value) { *value = UINT64_MAX; }
    __global__ void k(size_t* out, int64_t a, long b) { set(out); out[1] = min(a, b); }"""
    out = np.zeros(2, np.uint64)
    tc.Kernel("\n".join([*lines, *claims(), kernel]), "k").launch(1, 1, out, 2**40, 2**41)
    assert out.tolist() == [2**64 - 1, 2**40]


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
def test_the_hosts_compiler_agrees():
    source = "\n".join(["#include <cstddef>", "#include <cstdint>", "#include <stddef.h>", *claims()])
    subprocess.run(["g++", "-std=c++17", "-fsyntax-only", "-xc++", "-"], input=source, text=True, check=True)
