import os
import pickle
import signal
import threading

import numpy as np
import pytest
from support import command, floats, kinds

import tensorcraft as tc
from tensorcraft.runtime import selection
from tensorcraft.runtime.isolation import worker

SCALE = """
__global__ void scale(const float* __restrict__ x, /* , */ float* y, float factor, int n) {
    if (threadIdx.x < n) y[threadIdx.x] = factor * x[threadIdx.x];
}"""


@pytest.fixture(scope="module")
def scale():
    return tc.Kernel(SCALE, "scale")


def test_python_numbers_take_the_parameters_types(scale):
    x, y = floats(8), floats(8, seed=1)
    scale.launch(1, 32, x, y, 2, np.int64(8))
    assert (y == 2 * x).all()


def test_one_array_for_two_parameters(scale):
    x = floats(8)
    scale.launch(1, 32, x, x, 3.0, 8)
    assert (x == 3 * floats(8)).all()


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((floats(8), floats(8), 2.0), TypeError, "takes 4 arguments, not 3"),
        (
            (np.zeros(8), floats(8), 2.0, 8),
            TypeError,
            r"`const float\* x` needs an array of float32, .* float64",
        ),
        (([1.0], floats(8), 2.0, 8), TypeError, r"float\* x"),
        ((floats(8), floats(16)[::2], 2.0, 8), ValueError, r"float\* y` needs a C-contiguous"),
        ((floats(8), np.frombuffer(bytes(32), np.float32), 2.0, 8), ValueError, "read-only"),
        ((floats(8), floats(8), floats(1), 8), TypeError, "float factor"),
        ((floats(8), floats(8), 2.0, 8.0), TypeError, "`int n` needs an integer"),
        ((floats(8), floats(8), 2.0, 2**31), ValueError, "`int n` cannot hold"),
    ],
)
def test_wrong_arguments_are_named(scale, arguments, error, message):
    with pytest.raises(error, match=message):
        scale.launch(1, 32, *arguments)


@pytest.mark.parametrize(
    ("grid", "block", "shared", "message"),
    [
        (0, 32, 0, "empty"),
        (1.5, 32, 0, "integers"),
        ((1, 70000), 32, 0, "limits"),
        (1, (64, 32), 0, "2048 threads"),
        (1, 32, 2**20, "shared memory"),
    ],
)
def test_impossible_launches_are_refused(scale, grid, block, shared, message):
    with pytest.raises(tc.KernelError, match=message):
        scale.launch(grid, block, floats(8), floats(8), 2.0, 8, shared=shared)


def test_templates_and_struct_parameters():
    source = "struct P { int a; float b; }; template <int N> __global__ void k(float* x, P p) { x[0] = N * p.a + p.b; }"
    x = floats(1)
    tc.Kernel(source, "k<3>").launch(1, 1, x, np.array((2, 0.5), "i4,f4"))
    assert x[0] == 6.5


@pytest.mark.parametrize(("name", "value"), [("k", 1), ("a::k", 2), ("b::k", 3), ("fill<N>", 4), ("b::fill<5>", 5)])
def test_kernels_in_namespaces(name, value):
    source = """
    __global__ void k(float* x) { x[0] = 1; }
    namespace a { __global__ void k(float* x) { x[0] = 2; } }
    namespace b {
    constexpr int N = 4;
    __global__ void k(float* x) { x[0] = 3; }
    template <int VALUE> __global__ void fill(float* x) { x[0] = VALUE; }
    }"""
    x = floats(1)
    tc.Kernel(source, name).launch(1, 1, x)
    assert x[0] == value


def test_a_compile_error_has_its_line():
    with pytest.raises(tc.KernelError) as caught:
        tc.Kernel("#include <cuda_fp16.h>\n__global__ void k(float* x) {\n  x[0] = missing;\n}", "k")
    assert [(finding.kind, finding.line) for finding in caught.value.findings] == [("compile", 3)]


def test_a_missing_kernel_is_named():
    with pytest.raises(tc.KernelError, match="defines no `other`"):
        tc.Kernel(SCALE, "other")


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ("x[1 << 30] = 1;", "out_of_bounds"),
        ("x[8] = 1;", "out_of_bounds"),
        ("while (((volatile float*)x)[0] < 99) {}", "timeout"),
    ],
)
def test_a_kernels_bug_is_reported_and_the_next_launch_works(scale, body, kind):
    with pytest.raises(tc.KernelError) as caught, tc.simulation_budget(0.02):
        tc.Kernel(f"__global__ void k(float* x) {{ {body} }}", "k").launch(1, 1, floats(8))
    assert kinds(caught.value) == {kind}
    test_python_numbers_take_the_parameters_types(scale)


def test_a_compile_that_runs_away_is_refused(monkeypatch):
    monkeypatch.setattr(worker, "COMPILE_SECONDS", 1)
    macros = "".join(f"#define M{i + 1} M{i} M{i}\n" for i in range(40))
    with pytest.raises(tc.KernelError) as caught:
        tc.Kernel(f"#define M0 x[0] += 1;\n{macros}__global__ void k(float* x) {{ M40 }}", "k")
    assert kinds(caught.value) == {"refused"}
    assert tc.Kernel(SCALE, "scale").name == "scale"


def press_ctrl_c_after(seconds):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs start out ignoring it
    threading.Timer(seconds, signal.pthread_kill, (threading.get_ident(), signal.SIGINT)).start()


def test_the_worker_survives_an_interrupt_and_its_own_death():
    helper = worker.Worker()
    press_ctrl_c_after(0.3)
    with pytest.raises(KeyboardInterrupt):
        helper.call(signal.pause)
    with pytest.raises(worker.WorkerFault, match="status 7"):
        helper.call(os._exit, 7)
    assert helper.call(os.getpid) == helper.call(os.getpid) != os.getpid()
    helper.stop()


def test_a_worker_whose_parent_has_gone_ends_quietly(capfd):
    helper = worker.Worker()
    process = helper.start()
    process.stdout.close()
    pickle.dump(pickle.dumps((int, ())), process.stdin)
    process.stdin.flush()
    assert process.wait() == 1
    assert capfd.readouterr().err == ""


def test_a_large_request_that_the_worker_cannot_load_is_an_error():
    class Unloadable:
        def __reduce__(self):
            return int, ("no number",)

    with pytest.raises(worker.WorkerFault, match="no number"):
        worker.Worker().call(print, Unloadable(), b"\xff" * 2**22)


def test_modules_beside_a_notebook_do_not_reach_the_worker(tmp_path, monkeypatch):
    (tmp_path / "psutil.py").write_text("raise SystemExit(9)")
    monkeypatch.chdir(tmp_path)
    helper = worker.Worker()
    assert helper.call(abs, -1) == 1
    helper.stop()


def test_a_gpu_that_cannot_be_used_gives_a_warning(monkeypatch):
    monkeypatch.setattr(selection, "nvidia_gpu_is_present", lambda: True)
    monkeypatch.setattr(selection, "find_spec", lambda name: None)
    with pytest.warns(UserWarning, match=r"CuPy is not installed.*pip install"):
        assert selection._choose.__wrapped__("").device.backend == "sim"
    with pytest.raises(selection.BackendError, match="CuPy is not installed"):
        selection._choose.__wrapped__("gpu")


def test_a_misspelt_backend_is_an_error():
    result = command("tensorcraft", "doctor", env=os.environ | {"TENSORCRAFT_BACKEND": "cpu"})
    assert result.returncode == 1
    assert "must be gpu or sim" in result.stdout


@pytest.mark.gpu
def test_device_arrays_are_used_in_place(scale):
    import cupy

    x, y = cupy.arange(8, dtype=np.float32), cupy.zeros(8, np.float32)
    scale.launch(1, 32, x, y, 2.0, 8)
    assert (y == 2 * x).all()
    assert scale.trace(1, 32, x, y, 3.0, 8).total.flops == 8


def test_an_interrupt_stops_a_simulation_and_the_next_one_works(scale):
    kernel = tc.Kernel("__global__ void k(volatile float* x) { while (x[0] < clock64() + 1) {} }", "k")
    press_ctrl_c_after(0.2)
    with pytest.raises(KeyboardInterrupt), tc.simulation_budget(100):
        kernel.trace(1, 1, floats(1))
    assert scale.trace(1, 32, floats(8), floats(8), 2.0, 8).findings == []


def test_tensor_maps_as_arguments():
    source = """#include "async_copy.cuh"
    __global__ void move(const __grid_constant__ tc::TensorMap from, const __grid_constant__ tc::TensorMap to) {
        __shared__ __align__(128) float tile[4][8];
        __shared__ tc::Barrier full;
        full.init(1);
        tc::publish_barriers<1>();
        full.arrive_expecting(sizeof(tile));
        tc::load_tile(tile, from, {2, 4}, full);
        full.wait(0);
        tc::store_tile(to, {0, 0}, tile);
        tc::wait_for_stored_tiles<0>();
    }"""
    if not selection.choose().device.has("TMA"):
        pytest.skip("this GPU has no TMA")
    kernel, x, y = tc.Kernel(source, "move"), floats(8, 16), floats(4, 8, seed=1)
    kernel.launch(1, 1, tc.TensorMap(x, (4, 8)), tc.TensorMap(y, (4, 8)))
    assert (y == x[2:6, 4:12]).all()
    with pytest.raises(ValueError, match="multiples of 16 bytes"):
        kernel.launch(1, 1, tc.TensorMap(x, (4, 6)), tc.TensorMap(y, (4, 8)))


def test_kernels_of_one_module_share_their_device_variables():
    source = "__device__ int kept; __global__ void put(int v) { kept = v; } __global__ void get(int* x) { *x = kept; }"
    put, get = (tc.Kernel(source, name, module=["put", "get"]) for name in ("put", "get"))
    x = np.zeros(1, np.int32)
    put.launch(1, 1, 7)
    get.launch(1, 1, x)
    assert x[0] == 7
