"""The magics take pasted text, and kernels in namespaces."""

import json
import re

import numpy as np
import pytest
from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell
from sources import PASTINGS

import tensorcraft as tc
from autograde.catalog import EXERCISES
from autograde.notebook.answers import body
from autograde.notebook.cells import read_cells
from tensorcraft.programs import ProgramFailed

ADD = EXERCISES["add.naive"].model_answer


@pytest.fixture
def shell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    shell = InteractiveShell.instance()
    shell.run_line_magic("load_ext", "tensorcraft")
    shell.run_line_magic("load_ext", "autograde")
    yield shell
    InteractiveShell.clear_instance()


@pytest.mark.parametrize("pasting", PASTINGS)
def test_a_pasted_cell_is_read_alike_in_the_notebook_and_from_its_file(shell, pasting, tmp_path):
    pasted = PASTINGS[pasting](ADD)
    cell = f"%%exercise\N{NO-BREAK SPACE}add.naive\N{ZERO WIDTH SPACE}\n{pasted}"
    shell.run_cell(cell).raise_error()
    report = shell.magics_manager.registry["GradingMagics"].reports["add.naive"]
    assert report.correct

    (tmp_path / "saved.ipynb").write_text(json.dumps({"cells": [{"cell_type": "code", "source": cell}]}))
    (saved,) = read_cells(tmp_path / "saved.ipynb")
    assert saved.source.startswith("%%exercise add.naive\n")
    assert body(saved.source).strip() == report.source.strip()

    shell.run_cell(f"%%cuda\N{NO-BREAK SPACE}\n{pasted}").raise_error()
    x, z = np.ones(3, np.float32), np.zeros(3, np.float32)
    shell.user_ns["add"].launch(1, 32, x, x, z, 3)
    assert z.tolist() == [2, 2, 2]


KERNEL = "__global__ void k(float* x) { x[0] = 1; }"


@pytest.mark.parametrize(
    "source",
    [
        f"namespace mine {{ {KERNEL} }}",
        f"namespace a {{ struct S {{}}; namespace b {{ {KERNEL} }} }}",
        f'namespace a::b {{ extern "C" {{ {KERNEL} }} }}',
        f"namespace {{ inline namespace v1 {{ {KERNEL} }} }}",
        f"namespace other {{}}\nusing namespace other;\n{KERNEL}",
        "namespace mine { __global__ void k(float*); }\n__global__ void mine::k(float* x) { x[0] = 1; }",
    ],
)
def test_a_kernel_in_a_namespace_becomes_a_variable(shell, source):
    shell.run_cell_magic("cuda", "", source)
    x = np.zeros(1, np.float32)
    shell.user_ns["k"].launch(1, 1, x)
    assert x[0] == 1
    assert repr(shell.user_ns["k"]).startswith("k(float* x)")


def test_two_kernels_cannot_share_a_variable(shell):
    with pytest.raises(UsageError, match="different names"):
        shell.run_cell_magic("cuda", "", f"namespace mine {{ {KERNEL} }}\n{KERNEL}")


FILL = "template <class T, int VALUE, bool MINUS = false> __global__ void fill(T* x) { *x = MINUS ? -VALUE : VALUE; }"


@pytest.mark.parametrize("more", ["", "void launch(float* x) { fill<float, 1><<<1, 1>>>(x); }"], ids=["alone", "host"])
def test_a_template_gives_a_kernel_for_its_arguments(shell, more, capsys):
    shell.run_cell_magic("cuda", "", f"namespace mine {{ {FILL} }} using namespace mine;\n{KERNEL}\n{more}")
    assert "fill is a template" in capsys.readouterr().out
    fill, x = shell.user_ns["fill"], np.zeros(1, np.float32)
    fill[np.float32, 3, True].launch(1, 1, x)
    assert x[0] == -3
    assert fill["float", 3, True] is fill[float, np.int64(3), True] is fill[x.dtype, 3, True]
    shell.user_ns["k"].launch(1, 1, x)
    assert x[0] == 1


def test_a_template_is_not_used_without_its_arguments(shell):
    shell.run_cell_magic("cuda", "", FILL)
    fill = shell.user_ns["fill"]
    with pytest.raises(TypeError, match="arguments first"):
        fill.launch(1, 1, np.zeros(1, np.float32))
    with pytest.raises(TypeError, match=r"and not 1\.5"):
        fill[float, 1.5]
    with pytest.raises(tc.KernelError, match="not that of one kernel"):
        fill[3]


def test_an_error_in_or_beside_a_template_has_its_line(shell):
    with pytest.raises(tc.KernelError, match="line 3"):
        shell.run_cell_magic("cuda", "", f"{FILL}\nconstexpr int N = missing;")
    shell.run_cell_magic("cuda", "", FILL.replace("VALUE;", "missing;"))
    with pytest.raises(tc.KernelError, match=r'line 2.*"missing" is undefined'):
        shell.user_ns["fill"][float, 1]


def test_a_templates_kernels_share_the_cells_variables(shell):
    source = """__device__ int total;
    template <int STEP> __global__ void add() { total += STEP; }
    __global__ void read(int* x) { *x = total; }"""
    shell.run_cell_magic("cuda", "", source)
    with pytest.warns(UserWarning, match="start afresh"):
        kernels = [shell.user_ns["add"][step] for step in (1, 10)]
    for kernel in kernels:
        kernel.launch(1, 1)
    x = np.zeros(1, np.int32)
    shell.user_ns["read"].launch(1, 1, x)
    assert x[0] == 11


def test_a_cell_with_main_is_run_with_its_options_and_its_lines(shell, capsys, simulator_only):
    program = """#include <cstdio>
    __global__ void store(int* x) { x[threadIdx.x] = VALUE; }
    int main(int, char** arguments) {
        int* x;
        cudaMallocManaged(&x, sizeof(int));
        store<<<1, atoi(arguments[1])>>>(x);
        cudaDeviceSynchronize();
        printf("stored %d\\n", *x);
    }"""
    shell.run_cell_magic("cuda", "-D VALUE=7 -- 1", program)
    assert "stored 7" in capsys.readouterr().out
    assert "store" not in shell.user_ns
    with pytest.raises(ProgramFailed):
        shell.run_cell_magic("cuda", "-D VALUE=7 -- 2", program)
    assert re.search(r"\b3\b.*x\[threadIdx.x\] = VALUE", "".join(capsys.readouterr()))
