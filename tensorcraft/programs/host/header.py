"""The types and functions of the CUDA runtime, read from NVIDIA's own header so that none is written down twice."""

import re
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from cffi import FFI

from tensorcraft.runtime.compiling.nvcc import MAJOR_VERSION, toolkit_folder

_C_HEADERS = ("limits.h", "stddef.h", "stdint.h", "stdlib.h")  # cffi knows their types already
# The header lacks these. nvcc's generated code calls the first ones, and the last is the driver's.
# A function that has no result gets an `int` here, which its caller ignores.
_OTHER_FUNCTIONS = {
    "__cudaRegisterFatBinary": "void *(*)(void *)",
    "__cudaRegisterFatBinaryEnd": "int (*)(void *)",
    "__cudaUnregisterFatBinary": "int (*)(void *)",
    "__cudaRegisterFunction": "int (*)(void *, void *, char *)",
    "__cudaRegisterVar": "int (*)(void *, void *, char *)",
    "__cudaRegisterManagedVar": "int (*)(void *, void **, char *)",
    "__cudaInitModule": "int (*)(void *)",
    "__cudaGetKernel": "cudaError_t (*)(void **, void *)",
    "__cudaPushCallConfiguration": "int (*)(dim3, dim3, size_t, void *)",
    "__cudaPopCallConfiguration": "cudaError_t (*)(dim3 *, dim3 *, size_t *, void **)",
    "__cudaLaunchKernel": "cudaError_t (*)(void *, dim3, dim3, void **, size_t, void *)",
    "cudaProfilerStart": "cudaError_t (*)(void)",
    "cudaProfilerStop": "cudaError_t (*)(void)",
    "cuTensorMapEncodeTiled": (
        "int (*)(void *, int, uint32_t, void *, uint64_t *, uint64_t *, uint32_t *, uint32_t *, int, int, int, int)"
    ),
}


@dataclass(frozen=True)
class Header:
    ffi: FFI
    library: Any  # NVIDIA's runtime. It needs no GPU to give the values of enums and the texts of errors.
    functions: dict[str, Any]  # their C types, by name


@cache
def runtime_header() -> Header:
    ffi = FFI()
    ffi.cdef(_declarations())
    library = ffi.dlopen(str(next(toolkit_folder().glob(f"lib*/libcudart.so.{MAJOR_VERSION}"))))
    members = {name: getattr(library, name) for name in dir(library)}
    functions = {name: ffi.typeof(member) for name, member in members.items() if callable(member)}
    return Header(ffi, library, functions | {name: ffi.typeof(text) for name, text in _OTHER_FUNCTIONS.items()})


def _declarations() -> str:
    """The header as plain C, which is what cffi can read."""
    include = toolkit_folder() / "include"
    with TemporaryDirectory() as empty_headers:
        for name in _C_HEADERS:
            Path(empty_headers, name).touch()
        command = ["g++", "-x", "c", "-E", "-P", "-nostdinc", "-D__attribute__(x)=", "-I", empty_headers]
        text = subprocess.check_output([*command, "-I", include, include / "cuda_runtime_api.h"], text=True)
    return re.sub(r"#pragma.*", "", text).replace("sizeof(cudaLaunchAttributeID)", "4")
