"""Every entry point of TensorCraft, as the statements that a user would run. `interfaces.py` times them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import tensorcraft as tc
from tensorcraft.bench import CASES, Case
from tensorcraft.ops.catalog import OPERATORS
from tensorcraft.paths import COURSE

SMALL, LARGE = SIZES = "small", "large"
_SMALL_WORK = 2**12  # in bytes moved
_LARGE_WORK = {"sim": 2**20, "gpu": 2**26}
_FLOPS_A_BYTE = {"sim": 16, "gpu": 1024}  # that take about as long
_SHORTEST_CUT = 2
_FORMATS = {"group_size", "dim", "head_dim"}  # sizes that choose a kernel, and are never cut


@dataclass(frozen=True)
class Step:
    name: str
    call: str
    setup: str = ""  # not timed
    imports: str = ""  # what the setup would import first, but the first call should pay for


@dataclass(frozen=True)
class Session:
    """The steps of one process. Several share one only where the later need the earlier."""

    size: str
    steps: tuple[Step, ...]
    times_kernels: bool = False  # on a GPU, which other processes would disturb
    needs: str = "numpy"  # a package that must be installed


def sessions(backend: str) -> list[Session]:
    return [
        *_commands(backend),
        *_magics(),
        *_operators(backend),
        *_kernels(),
        *_programs(),
        *_triton(),
        *_plots(),
        *_course(),
    ]


def _each_size(name: str, call: str, small: object, large: object, setup: str = "") -> Iterator[Session]:
    """The statements know the input as `given`."""
    for size, given in zip(SIZES, (small, large), strict=True):
        yield Session(size, (Step(name, call, f"given = {given!r}\n{setup}"),))


def _once(name: str, call: str, setup: str = "") -> Session:
    """For an entry point whose input has no size."""
    return Session(SMALL, (Step(name, call, setup),))


_EXERCISES = {SMALL: "add.naive", LARGE: "gemm.double_buffer"}
_ANSWER = "from autograde.catalog import EXERCISES; answer = EXERCISES[{!r}].model_answer"


def _commands(backend: str) -> Iterator[Session]:
    yield _once("import tensorcraft", "python('-c', 'import tensorcraft')")
    yield replace(_once("tensorcraft --version", "command('tensorcraft --version')"), needs="tensorcraft")
    start = "server('tensorcraft start work --no-browser --port=0', 'is running at')"
    yield replace(_once("tensorcraft start", start), needs="jupyterlab")
    for line in ("tensorcraft --help", "tensorcraft doctor", "autograde --help", "autograde list"):
        yield _once(line, f"command({line!r})")
    yield _once("autograde init", "command(f'autograde init class{next(numbers)}')", "numbers = iter(range(99))")
    benches = {SMALL: "sum float32 1048576 tuned", LARGE: "gemm bfloat16 8192x8192x8192 tuned"}
    for size in SIZES if backend == "gpu" else [SMALL]:  # with no GPU, the time to say so
        call = f"command('tensorcraft bench {benches[size]}', status={int(backend != 'gpu')})"
        yield Session(size, (Step("tensorcraft bench", call),), times_kernels=True)
    for size, exercise in _EXERCISES.items():
        setup = f"{_ANSWER.format(exercise)}; import pathlib; pathlib.Path('answer.cu').write_text(answer)"
        step = Step("autograde check", f"command('autograde check {exercise} answer.cu')", setup)
        yield Session(size, (step,), times_kernels=True)


_SHELL = """from IPython import InteractiveShell
shell = InteractiveShell.instance()
def cell(text): shell.run_cell(text).raise_error()
"""
_TWICE = 'extern "C" __global__ void twice{}(float* x) {{ x[blockIdx.x * blockDim.x + threadIdx.x] *= 2; }}\n'
_SOURCES = {SMALL: _TWICE.format(""), LARGE: "".join(map(_TWICE.format, ["", *range(49)]))}


def _magics() -> Iterator[Session]:
    for size, exercise in _EXERCISES.items():
        yield Session(
            size,
            (
                Step("%load_ext tensorcraft", "cell('%reload_ext tensorcraft')", _SHELL),
                Step("%%cuda", f"cell({'%%cuda' + chr(10) + _SOURCES[size]!r})"),
                Step("%%gpu", r"cell('%%gpu\npass')"),
            ),
        )
        graded = f"cell('%%exercise {exercise}\\n' + answer)"
        edited = f"answer += f'constexpr int EDIT_{{len(answer)}} = 0;'; {graded}"
        yield Session(
            size,
            (
                Step("%load_ext autograde", "cell('%reload_ext autograde')", _SHELL),
                Step("%%predict", r"cell('%%predict add.rounds\n4 * 32 / 8')"),
                Step("%%exercise", graded, _ANSWER.format(exercise)),
                Step("%%exercise, edited", edited),
                Step("%check", f"cell('%check {exercise}')"),
                Step("%compare", f"cell('%compare {exercise}')"),
            ),
            times_kernels=True,
        )


def _cut(case: Case, work: int, backend: str) -> dict[str, int]:
    """A benchmark's sizes, with the longest halved until there is no more than this much work."""
    operator, longest = OPERATORS[case.operator], 2**31
    while True:
        sizes = {name: size if name in _FORMATS else min(size, longest) for name, size in case.sizes.items()}
        flops = operator.flops(operator.all_sizes(sizes))
        if max(operator.bytes(sizes, case.dtype), flops / _FLOPS_A_BYTE[backend]) <= work or longest == _SHORTEST_CUT:
            return sizes
        longest //= 2


def _operators(backend: str) -> Iterator[Session]:
    """Each public function that the catalog declares, on the first of its tuned benchmarks if it has any."""
    cases: dict[str, Case] = {}
    unmeasured = [Case(name, each.dtypes[0].name, (4096,) * len(each.sizes)) for name, each in OPERATORS.items()]
    for case in CASES + unmeasured:
        if (name := OPERATORS[case.operator].function or case.operator) in tc.__all__ and case.stage is None:
            cases.setdefault(name, case)
    for name, case in cases.items():
        for size, work in zip(SIZES, (_SMALL_WORK, _LARGE_WORK[backend]), strict=True):
            imports = "import numpy as np; from tensorcraft.ops.catalog import OPERATORS"
            setup = f"operator, sizes = OPERATORS[{case.operator!r}], {_cut(case, work, backend)}\n"
            setup += f"inputs = operator.make_inputs(sizes, np.random.default_rng(0), dtype=np.dtype({case.dtype!r}))"
            yield Session(size, (Step(f"tc.{name}", "operator.run(inputs, sizes)", setup, imports),))


_TC = "import numpy as np, tensorcraft as tc\n"


def _kernels() -> Iterator[Session]:
    for size, blocks in zip(SIZES, (1, 4096), strict=True):
        steps = (
            Step("tc.Kernel", f"kernel = tc.Kernel({_SOURCES[size]!r}, 'twice')", imports=_TC),
            Step("kernel.launch", f"kernel.launch({blocks}, 256, x)", f"x = np.ones({blocks} * 256, np.float32)"),
            Step("kernel.trace", f"trace = kernel.trace({blocks}, 256, x); trace._repr_html_()"),
            Step("kernel.estimate", f"repr(kernel.estimate({blocks}, 256, x))"),
            Step("kernel.ptx", "kernel.ptx._repr_html_()"),
            Step("kernel.sass", "kernel.sass._repr_html_()"),
            Step("trace.beside", "trace.beside(trace)._repr_html_()"),
            Step("plots.steps", "from tensorcraft import plots; plots.steps(trace)"),
        )
        yield Session(size, steps)
    with_host_code = f"#include <vector>\n{_SOURCES[SMALL]}void launch(float* x) {{ twice<<<1, 32>>>(x); }}"
    yield replace(
        _once("tc.Kernel, with host code", f"tc.Kernel({with_host_code!r}, 'twice')", _TC), needs="nvidia-cuda-nvcc"
    )
    refused = "try: tc.gemm(a, a)\nexcept tc.KernelError as error: assert error.findings[0].kind == 'timeout'"
    yield Session(LARGE, (Step("tc.gemm at 4096³", refused, _TC + "a = np.ones((4096, 4096), np.float32)"),))
    yield from _each_size("tc.trace_stage", "tc.trace_stage('gemm', 'tiled', M=given, N=given, K=given)", 32, 192, _TC)
    stage = "repr(tc.estimate_stage('gemm', 'tiled', M=given, N=given, K=given))"
    yield from _each_size("tc.estimate_stage", stage, 32, 4096, _TC)
    square = _TC + "x = np.zeros((given, given), np.float32)"
    yield from _each_size("tc.estimate", "repr(tc.estimate(tc.softmax, x))", 32, 4096, square)
    tensor_map = "tc.TensorMap(x, (32, 32))"
    yield from _each_size("tc.TensorMap", tensor_map, 32, 4096, square)
    yield _once("tc.stages", "tc.stages('gemm')", _TC)
    yield _once("tc.get_include", "tc.get_include()", _TC)
    yield _once("tc.simulation_budget", "with tc.simulation_budget(2): pass", _TC)
    yield _once("tc.KernelError", "tc.KernelError([])", _TC)


_PROGRAM = (
    _SOURCES[SMALL]
    + """int main() {
    float* x;
    cudaMalloc(&x, BLOCKS * 256 * sizeof(float));
    cudaMemset(x, 0, BLOCKS * 256 * sizeof(float));
    twice<<<BLOCKS, 256>>>(x);
    return cudaDeviceSynchronize();
}
"""
)


def _programs() -> Iterator[Session]:
    setup = f"import pathlib; pathlib.Path('twice.cu').write_text({_PROGRAM!r})"
    for size, blocks in zip(SIZES, (1, 65536), strict=True):
        steps = (
            Step("tensorcraft run", f"command('tensorcraft run twice.cu -DBLOCKS={blocks}')", setup),
            Step("tensorcraft run --trace", f"command('tensorcraft run twice.cu -DBLOCKS={blocks} --trace')"),
            Step(
                "%%cuda, with main()",
                f"shell.run_cell_magic('cuda', '-DBLOCKS={blocks}', {_PROGRAM!r})",
                _SHELL + "cell('%load_ext tensorcraft')",
            ),
        )
        yield Session(size, steps, needs="nvidia-cuda-nvcc")


_TRITON = """import triton, triton.language as tl
@triton.jit
def twice(x):
    offsets = tl.program_id(0) * 256 + tl.arange(0, 256)
    tl.store(x + offsets, 2 * tl.load(x + offsets))
"""


def _triton() -> Iterator[Session]:
    setup = f"import pathlib, runpy; pathlib.Path('twice.py').write_text({_TRITON!r})"  # Triton reads a kernel's file
    for size, blocks in zip(SIZES, (1, 4096), strict=True):
        steps = (
            Step("tc.triton", "kernel = tc.triton(runpy.run_path('twice.py')['twice'])", setup, imports=_TC),
            Step("kernel[grid]", f"kernel[({blocks},)](x)", f"x = np.ones({blocks} * 256, np.float32)"),
        )
        yield Session(size, steps, needs="triton")


def _plots() -> Iterator[Session]:
    def drawn(name: str, arguments: str, small: object, large: object, setup: str = "") -> Iterator[Session]:
        call = f"from tensorcraft import plots; plots.{name}({arguments}).png()"
        return _each_size(f"plots.{name}", call, small, large, setup)

    traced = _TC + "trace = tc.trace_stage('gemm', 'tiled', M=32, N=32, K=given)"
    for name in ("sectors", "banks", "footprint", "threads", "timeline", "load_mix"):
        yield from drawn(name, "trace", 32, 768, traced)
    yield from drawn("side_by_side", "{'one': trace, 'other': trace}", 32, 768, traced)
    yield from drawn("stage_times", "'gemm', 'naive', 'tiled', M=given, N=given, K=given", 32, 4096)
    yield from drawn("fragments", "given", "m16n8k8", "m64n64k16")
    yield from drawn("wrong_outputs", "x, x + np.eye(given)", 32, 4096, _TC + "x = np.ones((given, given), np.float32)")
    yield from drawn("curves", "'', 'x', 'y', {'': points}", 10, 10_000, "points = [(x, x % 7) for x in range(given)]")
    yield from drawn("ladder", "'gemm', given, {given: plots.Mine(1, 0.5)}", "naive", "double_buffer")
    yield from drawn("roofline", "'gemm', given", "naive", "double_buffer")


_FOLDER = """import pathlib, shutil
for path in sorted(pathlib.Path({course!r}).glob('[0-9]*.ipynb'))[:given]: shutil.copy(path, '.')
"""


def _course() -> Iterator[Session]:
    folder = _FOLDER.format(course=str(COURSE))
    yield from _each_size(
        "progress", "from autograde.progress import progress; progress()._repr_html_()", 1, 99, folder
    )
    yield from _each_size(
        "saved_answers", "from autograde.saved import saved_answers; saved_answers('.')", 1, 99, folder
    )
    for size, count in zip(SIZES, (1, 4), strict=True):
        steps = (
            Step("capstone.load", "from autograde import capstone; model = capstone.load()"),
            Step("capstone.model_answers", "answers = capstone.model_answers()"),
            Step("capstone.generate", f"run = capstone.generate(model, 'The GPU', {count}, answers); repr(run)"),
            Step("run.picture", "run.picture('prefill').png()"),
        )
        yield Session(size, steps, times_kernels=True)
