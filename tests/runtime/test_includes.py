import re

import pytest
from sources import SPELLINGS
from support import kinds

import tensorcraft as tc
from tensorcraft.runtime.compiling import confinement, includes, nvrtc

KERNEL = "\n__global__ void k() {}\n"


@pytest.fixture
def secret(tmp_path):
    path = tmp_path / "secret.h"
    path.write_text("hunter2 is no C++\n")
    return path


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_no_spelling_reads_a_file(spelling, secret):
    source = spelling.replace("PATH", str(secret)) + KERNEL
    with pytest.raises(tc.KernelError) as caught:
        tc.Kernel(source, "k")
    assert kinds(caught.value) == {"refused"}
    # The list of allowed headers must be enough by itself, since some systems have no Landlock.
    assert "hunter2" not in nvrtc.run(includes.disarm(source), "sm_90").log


def test_confinement_holds_by_itself(secret):
    def log():
        return nvrtc.run(f'#include "{secret}"', "sm_90").log

    assert "hunter2" in log()
    assert ("hunter2" in confinement.confined(log, nvrtc.header_folders())) != confinement.is_available()


def test_the_model_answers_cannot_be_included():
    with pytest.raises(tc.KernelError, match="refused"):
        tc.Kernel('#include "../gemm/02_tiled.cu"', "gemm")


def test_every_allowed_header_compiles():
    source = "".join(f"#include <{name}>\n" for name in sorted(includes.ALLOWED))
    assert tc.Kernel(source + KERNEL, "k").name == "k"


def test_an_include_in_a_comment_or_a_dead_branch_is_harmless():
    assert tc.Kernel("// #include <iostream>\n#if 0\n#include <vector>\n#endif" + KERNEL, "k").name == "k"


def test_no_header_within_reach_includes_a_file_that_a_macro_names():
    """Whatever `#if` surrounds an `#include`, a source can define the macros that enable it."""
    seen, waiting = set(), [(name, ()) for name in includes.ALLOWED]
    while waiting:
        name, beside = waiting.pop()
        paths = [folder / name for folder in (*beside, *nvrtc.header_folders()) if (folder / name).is_file()]
        path = None if name in includes.REPLACED_HEADERS else next(iter(paths), None)
        if (path or name) not in seen:
            seen.add(path or name)
            text = path.read_text(errors="replace") if path else includes.REPLACED_HEADERS.get(name, "")
            assert not re.findall(r"^\s*#\s*include\s+\w+", text, re.M), path
            found = re.findall(r'^\s*#\s*include\s*[<"]([^>"]+)', text, re.M)
            waiting += [(included, (path.parent,) if path else ()) for included in found]
    assert len(seen) > 700


@pytest.mark.parametrize("name", ["cub/../../../secret.h", "cub/block/../../../secret.h", "cuda/std/../../../secret.h"])
def test_a_path_cannot_leave_a_librarys_folder(name):
    with pytest.raises(tc.KernelError, match="refused"):
        tc.Kernel(f"#include <{name}>" + KERNEL, "k")
