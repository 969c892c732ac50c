"""The grader's verdicts: on the cases, on each stage, on typical mistakes and on honest variations."""

import re
from dataclasses import replace
from itertools import pairwise

import pytest
from support import CASES, HAS_GPU, edited, kinds, line_of

from autograde import editions, trials
from autograde.catalog import EXERCISES
from autograde.checker import check
from tensorcraft.findings import Finding
from tensorcraft.runtime.devices import SIMULATOR
from tensorcraft.runtime.selection import Choice, choose
from tensorcraft.runtime.worker import GpuFault, Worker, WorkerFault

CASE_LINES = {
    "gemm_endless": "k0 += (K < 0)",
    "gemm_grid_rounded_down": "// launch:",
    "gemm_no_second_barrier": "a[ty][tx] =",
    "gemm_reads_past_rows": "a[ty][tx] =",
    "gemm_sum_never_set": "sum +=",
}


def variation(name, *replacements):
    source = edited(EXERCISES[name].model_answer, *replacements)
    return source, check(EXERCISES[name], source)


@pytest.mark.parametrize("path", sorted(CASES.glob("*.cu")), ids=lambda path: path.stem)
def test_case(path):
    source = path.read_text()
    expected = set(re.search(r"// expect: (.*)", source)[1].split())
    report = check(EXERCISES[re.search(r"// exercise: (\S+)", source)[1]], source)
    assert report.passed is (expected == {"pass"})
    if not report.passed:
        assert report.correct is False
        assert report.findings[0].kind in expected
        assert report.findings[0].line == (line_of(source, CASE_LINES[path.stem]) if path.stem in CASE_LINES else None)


@pytest.mark.parametrize("name", EXERCISES)
def test_the_model_answer_earns_all_that_can_be_judged(name):
    report = check(EXERCISES[name], EXERCISES[name].model_answer)
    assert (report.passed, report.findings, report.warnings) == (True, [], [])
    assert list(report.pending) == (["speed"] if EXERCISES[name].timed and not HAS_GPU else [])
    assert report.score + report.pending_points == report.max_score == 10


@pytest.mark.parametrize("name", EXERCISES)
def test_the_stub_compiles_and_earns_nothing(name):
    report = check(EXERCISES[name], editions.stub(EXERCISES[name].model_answer))
    assert (report.correct, report.score, report.pending) == (False, 0, {})
    assert "compile" not in kinds(report)


@pytest.mark.parametrize(
    ("previous", "name"), [(a, b) for a, b in pairwise(EXERCISES) if a.split(".")[0] == b.split(".")[0]]
)
def test_the_previous_stage_is_correct_but_misses_the_budget(previous, name):
    report = check(EXERCISES[name], EXERCISES[previous].model_answer)
    assert (report.correct, report.technique, report.passed) == (True, False, False)
    assert report.score <= 8


# The exercise, the edit, the first finding's kind, words of its text, and the score with no GPU.
MISTAKES = {
    "no guard": ("add.naive", ("if (i < n) ", ""), "out_of_bounds", "x has 1000 elements", 7),
    "grid rounded down": (
        "add.naive",
        ("cdiv(n, 256)", "max(1, n / 256)"),
        "unwritten",
        "indices 768 to 999",
        7,
    ),
    "adding to garbage": (
        "add.naive",
        ("z[i] = ", "z[i] += "),
        "uninitialized",
        "An output starts as garbage",
        0,
    ),
    "no loop": (
        "add.strided",
        ("i += threads_in_grid", "i += n"),
        "unwritten",
        "indices 270336 to 600000",
        3.5,
    ),
    "down the columns": (
        "bias.grid",
        (
            "col = blockIdx.x",
            "row = blockIdx.x",
            "row = blockIdx.y",
            "col = blockIdx.y",
            "cdiv(cols, 32), cdiv(rows, 8)",
            "cdiv(rows, 32), cdiv(cols, 8)",
        ),
        *("technique", "Counted: 65 bytes", 5),
    ),
    "wrong row length": ("gemm.naive", ("B[k * N + col]", "B[k * K + col]"), "wrong_value", "row_length", 0),
    "transposed result": (
        "gemm.naive",
        ("C[row * N + col]", "C[col * M + row]"),
        "wrong_value",
        "wrong places",
        0,
    ),
    "ragged K dropped": (
        "gemm.tiled",
        ("tile_k < K;", "tile_k + TILE <= K;"),
        "wrong_value",
        "k < 32 only",
        3.5,
    ),
    "sum restarts": (
        "gemm.tiled",
        ("for (int k = 0;", "if (K > 0) sum *= K < 0; for (int k = 0;"),
        "wrong_value",
        "k ≥ 64 only",
        0,
    ),
    "early return": (
        "gemm.tiled",
        ("float sum", "if (row >= M || col >= N) return; float sum"),
        "uninitialized",
        "return early",
        2,
    ),
    "no first barrier": (
        "gemm.tiled",
        ("__syncthreads();  // the", "// the"),
        "race",
        "between writing",
        3.5,
    ),
    "small tiles": ("gemm.tiled", ("TILE = 32", "TILE = 8"), "technique", "Counted: 1 bytes", 5),
    "too many threads": ("gemm.tiled", ("TILE = 32", "TILE = 64"), "launch", "4096 threads", 0),
    "missing semicolon": (
        "gemm.tiled",
        ("float sum = 0.0f;", "float sum = 0.0f"),
        "compile",
        "line before",
        0,
    ),
    "lazy when timed": (
        "gemm.tiled",
        ("tile_k < K;", "tile_k < (N == 4096 ? 32 : K);"),
        "wrong_value",
        "N=4096",
        0,
    ),
    "stride of one block": ("add.strided", ("gridDim.x * blockDim.x", "blockDim.x"), "timeout", "block's size", 2),
    "stride of one GPU": ("add.strided", ("gridDim.x * blockDim.x", "8 * 132 * 256"), "unwritten", "3 SMs", 3.5),
    "one block": ("add.strided", ("8 * SMS", "8"), "technique", "idle", 5),
    "whole-number sum": ("gemm.naive", ("float sum", "int sum"), "wrong_value", "`int`", 0),
    "never swapping": ("gemm.double_buffer", (", set ^= 1", ""), "wrong_value", "in every round", 0),
    "not fetching ahead": (
        "gemm.double_buffer",
        ("multiply(set);\n        stash(set ^ 1);", "stash(set ^ 1);\n        multiply(set);"),
        *("technique", "before you multiply", 5),
    ),
    "stash into the set in use": (
        "gemm.double_buffer",
        ("stash(set ^ 1)", "stash(set)"),
        "race",
        "a_tiles",
        0,
    ),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_loses_marks_and_the_message_leads_to_it(mistake, simulator_only):
    name, edit, kind, words, score = MISTAKES[mistake]
    _, report = variation(name, *edit)
    assert (report.passed, report.findings[0].kind, report.score) == (False, kind, score)
    assert words in str(report.findings[0])
    assert "unwritten" not in kinds(report) - {kind}


VARIATIONS = {
    "16 x 16 blocks": ("gemm.naive", "32", "16"),
    "summing backwards in double": (
        "gemm.naive",
        "float sum",
        "double sum",
        "int k = 0; k < K; ++k",
        "int k = K - 1; k >= 0; --k",
    ),
    "tiles of 16": ("gemm.tiled", "TILE = 32", "TILE = 16"),
    "garbage in rows that are never stored": (
        "gemm.tiled",
        "a_tile[ty][tx] = row < M && tile_k",
        "if (row < M) a_tile[ty][tx] = tile_k",
    ),
    "clearing C in a kernel of its own": (
        "gemm.tiled",
        "// launch:",
        "// launch: grid=M, block=256\n__global__ void clear(float* C, int N) {"
        " for (int i = threadIdx.x; i < N; i += 256) C[blockIdx.x * N + i] = 0; }\n// launch:",
        *("C[row * N + col] = sum", "atomicAdd(&C[row * N + col], sum)"),
    ),
    "B copied asynchronously": (
        "gemm.double_buffer",
        *("constexpr int BM", '#include "async_copy.cuh"\nconstexpr int BM'),
        "if (tile_k + b_k < K && block_col + b_n < N) from_b = four(B[(tile_k + b_k) * N + block_col + b_n]);",
        "tc::copy_async(&b_tiles[tile_k / BK % 2][b_k][b_n], B + (tile_k + b_k) * N + block_col + b_n,"
        " tile_k + b_k < K && block_col + b_n < N); tc::commit_copies();",
        *("four(b_tiles[set][b_k][b_n]) = from_b;", "tc::wait_for_copies<0>();"),
    ),
    "an old version under #if 0": (
        "gemm.naive",
        *("// launch:", "#if 0\n// launch: grid=1, block=1\n__global__ void gemm() {}\n#endif\n// launch:"),
    ),
    "4 x 4 patches": (
        "gemm.register",
        "BM = 128, BN = 128",
        "BM = 64, BN = 64",
        "TM = 8, TN = 8",
        "TM = 4, TN = 4",
    ),
}


@pytest.mark.parametrize("name", VARIATIONS)
def test_another_honest_answer_passes(name, simulator_only):
    _, report = variation(*VARIATIONS[name])
    assert (report.passed, report.findings) == (True, [])


def test_a_compile_error_points_at_the_learners_line():
    source, report = variation("gemm.tiled", "b_tile[k][tx];", "b_tiel[k][tx];")
    assert [(finding.kind, finding.line) for finding in report.findings] == [("compile", line_of(source, "b_tiel"))]


def test_what_the_simulator_cannot_run_is_held():
    _, report = variation("gemm.tiled", "float sum", 'asm volatile("pmevent 1;"); float sum')
    assert (report.passed, report.correct, report.technique, kinds(report)) == (
        None,
        None,
        None,
        {"unsupported"},
    )
    assert (report.score, report.pending_points) == ((3.5, 6.5) if HAS_GPU else (0, 10))


def test_a_fault_of_the_grader_is_held_not_failed(monkeypatch):
    def die(*arguments):
        raise WorkerFault("out of memory")

    monkeypatch.setattr(Worker, "compile", die)
    _, report = variation("gemm.tiled")
    assert (report.passed, report.pending_points) == (None, 10)
    assert "out of memory" in report.pending_reason


@pytest.mark.parametrize("is_busy", [True, False])
def test_a_deadline_missed_on_a_busy_gpu_is_not_the_answers_fault(monkeypatch, is_busy):
    real_call = Worker.call

    def call(worker, function, *arguments):
        if function is trials.run_case_on_gpu:
            raise GpuFault(Finding("timeout", None, "Stopped."))
        pretended = {choose: Choice(replace(SIMULATOR, backend="gpu")), trials.gpu_is_busy: is_busy}
        return pretended[function] if function in pretended else real_call(worker, function, *arguments)

    monkeypatch.setattr(Worker, "call", call)
    _, report = variation("gemm.tiled")
    assert (report.score, report.pending_points) == ((7, 3) if is_busy else (0, 0))


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        ("C[1 << 30] = 0;", "out_of_bounds"),
        ("C[M * N] = 0;", "out_of_bounds"),
        ("while (*(volatile const float*)A < 99) {}", "timeout"),
    ],
)
def test_a_fault_that_only_the_gpu_meets_gives_a_report_and_the_next_check_works(fault, kind):
    _, report = variation("gemm.tiled", "float sum", f"if (M == 1024) {{ {fault} }} float sum")
    assert (report.correct, kinds(report)) == (False, {kind})
    assert variation("gemm.tiled")[1].score == 10


@pytest.mark.gpu
def test_a_slow_answer_loses_only_speed_marks():
    _, report = variation("gemm.tiled", "float sum", "if (K == 1024) __nanosleep(500000); float sum")
    assert (report.correct, report.technique, kinds(report), report.score) == (True, True, {"slow"}, 7)
