"""`tensorcraft run`: its options, its errors, and what passes through it."""

import re
import textwrap

import pytest
from click.testing import CliRunner
from hardware.whole_programs import RIGHT, run_command
from manual import PAGES, blocks, files_in

from tensorcraft.cli import main
from tensorcraft.runtime.compiling import nvcc


@pytest.fixture
def run(tmp_path):
    def run_source(source, *arguments, name="program.cu", **options):
        (tmp_path / name).write_text(textwrap.dedent(source))
        return run_command([name, *arguments], tmp_path, **options)

    return run_source


def test_arguments_input_macros_and_headers_reach_the_program_and_an_edit_is_noticed(run, tmp_path):
    (tmp_path / "my headers").mkdir()
    header = tmp_path / "my headers" / "factor.h"
    header.write_text("#define FACTOR 3\n")
    source = """
        #include <cstdio>
        #include "factor.h"
        __managed__ int value;
        __global__ void scale() { value = value * FACTOR + OFFSET; }
        int main(int argc, char** argv) {
            int given;
            scanf("%d", &given);
            value = given;
            scale<<<1, 1>>>();
            cudaDeviceSynchronize();
            printf("%d %s|%s\\n", value, argv[1], argv[2]);
            return 7;
        }
    """
    arguments = ["-I", "my headers", "-DOFFSET=100", "--", "--trace", "two words"]
    first = run(source, *arguments, input="5")
    assert (first.stdout, first.stderr, first.returncode) == ("115 --trace|two words\n", "", 7)
    header.write_text("#define FACTOR 4\n")
    assert run(source, *arguments, input="5").stdout.startswith("120 ")


def test_trace_names_the_costly_line_and_an_event_gives_the_same_estimate(run):
    source = """
        #include <cstdio>
        __global__ void gather(const float* x, float* y) {
            const int i = blockIdx.x * blockDim.x + threadIdx.x;
            y[i] = x[32 * i];
        }
        int main() {
            const size_t n = 1 << 20;
            float *x, *y, milliseconds;
            cudaMalloc(&x, 32 * n * sizeof(float));
            cudaMalloc(&y, n * sizeof(float));
            cudaMemset(x, 0, 32 * n * sizeof(float));
            cudaEvent_t start, stop;
            cudaEventCreate(&start);
            cudaEventCreate(&stop);
            cudaEventRecord(start);
            gather<<<n / 256, 256>>>(x, y);
            cudaEventRecord(stop);
            cudaEventSynchronize(stop);
            cudaEventElapsedTime(&milliseconds, start, stop);
            printf("%f", 1000 * milliseconds);
        }
    """
    result = run(source, "--trace")
    assert result.returncode == 0, result.stderr
    assert "program.cu:17: trace: gather<<<4096, 256>>>" in result.stderr
    assert re.search(r"program.cu:5: .*\n +5 \| y\[i\] = x\[32 \* i\];", result.stderr)
    assert "Times between CUDA events are estimates" in result.stderr
    estimated = float(re.search(r"About ([\d.]+) µs on an H100 \(estimated, not measured\)", result.stderr)[1])
    assert float(result.stdout) == pytest.approx(estimated, rel=0.01)


@pytest.mark.exhaustive
def test_a_compile_error_is_shown_as_nvcc_words_it(run):
    result = run("int main() { return missing; }")
    assert result.returncode == 1
    assert 'program.cu(1): error: identifier "missing" is undefined' in result.stderr


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("call", "refusal"),
    [
        ("cudaIpcMemHandle_t handle; cudaIpcGetMemHandle(&handle, nullptr);", "not model `cudaIpcGetMemHandle`"),
        ("cuInit(0);", "`cuInit` belongs to the driver API"),
        ("curandGenerator_t made; curandCreateGenerator(&made, CURAND_RNG_TEST);", "belongs to cuRAND's host API"),
    ],
)
def test_a_missing_call_is_refused_by_name(run, call, refusal):
    result = run(f'#include <cstdio>\n#include <cuda.h>\n#include <curand.h>\nint main() {{ {call} puts("after"); }}')
    assert (result.stdout, result.returncode) == ("", 1)
    assert re.search(rf"^program.cu:4: unsupported: .*{refusal}", result.stderr, re.M), result.stderr


@pytest.mark.exhaustive
def test_a_crash_keeps_the_output_and_names_its_line(run):
    result = run('#include <cstdio>\nint main() {\n    puts("before");\n    *(volatile int*)nullptr = 1;\n}')
    assert (result.stdout, result.returncode) == ("before\n", 139)
    assert "program.cu:4: out_of_bounds: Host code crashes on an access through a null pointer." in result.stderr


@pytest.mark.exhaustive
def test_a_kernels_output_is_lost_without_a_wait_and_the_run_says_why(run):
    result = run('#include <cstdio>\n__global__ void k() { printf("hello"); }\nint main() { k<<<1, 1>>>(); }')
    assert (result.stdout, result.returncode) == ("", 0)
    assert "ended before `cudaDeviceSynchronize`" in result.stderr


@pytest.mark.exhaustive
def test_a_file_as_windows_saves_it_keeps_its_lines(tmp_path):
    source = "// Größe\r\n__global__ void k(int* x) {\r\n    x[1] = 0;\r\n}\r\n"
    source += "int main() { int* x; cudaMalloc(&x, 4); k<<<1, 1>>>(x); }"
    (tmp_path / "week 3's task.cu").write_bytes(source.encode("utf-8-sig"))
    result = run_command(["week 3's task.cu"], tmp_path)
    assert result.stderr.startswith("week 3's task.cu:3: out_of_bounds: Thread 0 of block 0 writes x[1]"), result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Name the program's source files"),
        (["none.cu"], "does not exist"),
        ([__file__], "is not a source file"),
        ([str(RIGHT["vector_add"]), "--nvcc=-arch=sm_80"], "Leave out the architecture"),
    ],
)
def test_bad_arguments_are_explained(arguments, message):
    result = CliRunner().invoke(main, ["run", *arguments])
    assert result.exit_code == 2
    assert message in result.output


def test_without_nvcc_it_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setattr("cuda.pathfinder.find_nvidia_binary_utility", lambda name: None)
    nvcc.find_nvcc.cache_clear()
    (tmp_path / "a.cu").touch()
    result = CliRunner().invoke(main, ["run", str(tmp_path / "a.cu")])
    assert result.exit_code == 1
    assert 'pip install ".[programs]"' in result.output


@pytest.mark.exhaustive
def test_the_manuals_example(run):
    ((name, source),) = files_in(PAGES["docs/programs.md"]).items()
    (shown,) = blocks("docs/programs.md", "console")
    result = run(source, name=name)
    assert result.stdout == "998001\n"
    assert f"$ tensorcraft run {name}\n{result.stderr}" == shown.replace(result.stdout, "")
