"""Which headers a kernel may include.

NVRTC opens any file that a directive names, and quotes the file in its errors. We do not try to guess how NVRTC will
split the text into comments and strings. Instead we rename everything that could begin such a directive, unless it is
a plain `#include` of an allowed header. Inside a comment the new name is harmless. In a real directive it causes an
error on that line.
"""

import re
from collections.abc import Callable

from tensorcraft.paths import INCLUDE

# NVRTC gets an empty file for each of these, since prelude.cuh already declares what a kernel needs from them.
EMPTY_HEADERS = (
    *("algorithm", "cassert", "cfloat", "climits", "cmath", "cstddef", "cstdint", "cstdio", "cstdlib"),
    *("assert.h", "float.h", "limits.h", "math.h", "stddef.h", "stdint.h", "stdio.h", "stdlib.h"),
    *("cuda.h", "cuda_runtime.h", "device_launch_parameters.h"),
)
CUDA_HEADERS = (
    *("cuda_fp16.h", "cuda_bf16.h", "cuda_fp8.h", "mma.h", "cuda_pipeline.h", "math_constants.h"),
    *("cooperative_groups.h", "cooperative_groups/reduce.h", "cooperative_groups/scan.h"),
    "cooperative_groups/memcpy_async.h",
)
# These lists are fixed, and not read from the disk, so that CUDA 12 and CUDA 13 accept the same answers.
_LIBCUDACXX = "annotated_ptr atomic barrier cmath discard_memory functional latch pipeline ptx semaphore type_traits"
_LIBCUDACXX_STD = (
    "array atomic barrier bit bitset cassert ccomplex cfloat chrono climits cmath complex concepts cstddef cstdint "
    "cstdlib ctime expected functional initializer_list inplace_vector iterator latch limits mdspan memory numeric "
    "optional ranges ratio semaphore source_location span tuple type_traits utility variant version"
)
LIBCUDACXX_HEADERS = (
    *(f"cuda/{name}" for name in [*_LIBCUDACXX.split(), "version"]),
    *(f"cuda/std/{name}" for name in _LIBCUDACXX_STD.split()),
)
_CUB_LEVELS = {
    "block": "adjacent_difference discontinuity exchange histogram load merge_sort radix_rank radix_sort "
    "raking_layout reduce scan shuffle store",
    "warp": "exchange load merge_sort reduce scan store",
    "thread": "load operators reduce scan sort store",
}
CUB_HEADERS = (
    *(f"cub/{level}/{level}_{name}.cuh" for level, names in _CUB_LEVELS.items() for name in names.split()),
    *("cub/util_ptx.cuh", "cub/util_type.cuh", "cub/version.cuh"),
)
_THRUST_TAG = """#pragma once
#include <thrust/system/{system}/detail/execution_policy.h>
THRUST_NAMESPACE_BEGIN
using {side}_system_tag = system::{system}::tag;
THRUST_NAMESPACE_END
"""
# What NVRTC gets in place of these files.
REPLACED_HEADERS = dict.fromkeys(EMPTY_HEADERS, "") | {
    # The real one also has the device-wide algorithms, which are host code.
    "cub/cub.cuh": "".join(f"#include <{name}>\n" for name in CUB_HEADERS),
    # CUB includes these two. The real ones include a file that macros name, so a source could choose that file.
    "thrust/iterator/detail/device_system_tag.h": _THRUST_TAG.format(side="device", system="cuda"),
    "thrust/iterator/detail/host_system_tag.h": _THRUST_TAG.format(side="host", system="cpp"),
}
COURSE_HEADERS = tuple(sorted(path.name for path in INCLUDE.glob("*.cuh")))
# The headers of the tuned kernels. They change from release to release, so nothing points a learner to them.
INTERNAL_HEADERS = tuple(sorted(path.relative_to(INCLUDE).as_posix() for path in INCLUDE.glob("internal/*/*.cuh")))
ALLOWED = frozenset(
    (
        *EMPTY_HEADERS,
        *CUDA_HEADERS,
        *LIBCUDACXX_HEADERS,
        *CUB_HEADERS,
        "cub/cub.cuh",
        *COURSE_HEADERS,
        *INTERNAL_HEADERS,
    )
)
MARKER = "tensorcraft_refused_"  # put in front of the name of a refused directive

# A backslash, or its trigraph, at the end of a line joins two lines, even in the middle of a word.
_SPLICE = r"(?:(?:\\|\?\?/)[^\S\n]*\n)*+"
# What may come between `#` and the directive's name: white space, unprintable characters and joined lines.
_GAP = rf"(?:{_SPLICE}(?:[^\S\n]|[^\x20-\x7e\n]))*+{_SPLICE}"


def _spellings(*words: str) -> str:
    """A pattern for any of the words, however it is split over lines."""
    return "|".join(_SPLICE.join(map(re.escape, word)) for word in words)


# A directive's name follows `#`, its digraph or its trigraph, or else the end of a comment.
_DIRECTIVE = re.compile(
    rf"(?:{_spellings('#', '%:', '??=', '*/')}){_GAP}"
    rf"(?=(?:{_spellings('include', 'include_next', 'import', 'embed')})\b)"
)
_PLAIN = re.compile(r'include[ \t]*(?:<([\w./+-]+)>|"([\w./+-]+)")')


def is_installed_header(name: str) -> bool:
    """Whether the name stays within the compiler's own folders. nvcc may read those for a user's own source."""
    return not name.startswith("/") and ".." not in name


def disarm(source: str, is_allowed: Callable[[str], bool] = ALLOWED.__contains__) -> str:
    """The source, with every directive renamed that could open a file that is not allowed."""

    def rename(match: re.Match[str]) -> str:
        plain = _PLAIN.match(source, match.end())
        return match[0] if plain and is_allowed(plain[1] or plain[2]) else match[0] + MARKER

    return _DIRECTIVE.sub(rename, source)


def refused_lines(disarmed: str) -> set[int]:
    return {number for number, text in enumerate(disarmed.split("\n"), start=1) if MARKER in text}
