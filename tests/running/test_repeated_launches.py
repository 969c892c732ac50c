"""A launch with the same code and inputs is replayed, and any other is simulated."""

import pytest

from tensorcraft.programs import report, run_cell
from tensorcraft.programs.device import launches

PROGRAM = r"""
#include <cstdio>
#include <cstring>
__constant__ int factor;
__global__ void scale(const int* x, int* y) { y[threadIdx.x] = factor * x[threadIdx.x]; }
__global__ void scale_half(const int* x, int* y) { if (threadIdx.x < 16) y[threadIdx.x] = x[threadIdx.x]; }
__global__ void increment(int* y) { y[threadIdx.x] += 1; }
__global__ void count(int* y) { atomicAdd(y, 1); }
__global__ void greet() { printf("hi "); }

int main(int argc, char** argv) {
    int *x, *y, host[32];
    cudaMallocManaged(&x, sizeof host);
    cudaMalloc(&y, sizeof host);
    cudaMemset(y, 0, sizeof host);
    for (int i = 0; i < 32; ++i) x[i] = 1;
    auto is = [&](const char* name) { return strcmp(argv[1], name) == 0; };

    // Each launch of this graph has new memory, at the same address.
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    int* scratch;
    cudaStreamBeginCapture(cudaStreamPerThread, cudaStreamCaptureModeGlobal);
    cudaMallocAsync(&scratch, sizeof host, cudaStreamPerThread);
    scale<<<1, 32, 0, cudaStreamPerThread>>>(x, scratch);
    cudaMemcpyAsync(y, scratch, sizeof host, cudaMemcpyDefault, cudaStreamPerThread);
    cudaFreeAsync(scratch, cudaStreamPerThread);
    cudaStreamEndCapture(cudaStreamPerThread, &graph);
    cudaGraphInstantiate(&executable, graph);

    for (int round = 0; round < 6; ++round) {
        const int given = is("constant") ? round : 2;
        cudaMemcpyToSymbol(factor, &given, sizeof given);
        if (is("managed")) x[0] = round;
        if (is("cleared")) cudaMemset(y, 0, sizeof host);
        if (is("half")) cudaMemset(y, round, sizeof host);

        if (is("update")) increment<<<1, 32>>>(y);
        else if (is("atomic")) count<<<1, 32>>>(y);
        else if (is("half")) scale_half<<<1, 32>>>(x, y);
        else if (is("print")) greet<<<1, 1>>>();
        else if (is("graph")) cudaGraphLaunch(executable, 0);
        else scale<<<1, 32>>>(x, y);
        if (is("cycle")) increment<<<1, 32>>>(y);

        cudaMemcpy(host, y, sizeof host, cudaMemcpyDeviceToHost);
        printf("%d ", is("half") ? host[31] % 256 : host[0]);
    }
}
"""


@pytest.mark.parametrize(
    ("case", "printed", "simulated"),
    [
        ("same", "2 2 2 2 2 2 ", 1),
        ("cleared", "2 2 2 2 2 2 ", 2),
        ("cycle", "3 3 3 3 3 3 ", 4),
        ("print", "hi 0 " * 6, 1),
        ("constant", "0 1 2 3 4 5 ", 6),
        ("managed", "0 2 4 6 8 10 ", 6),
        ("update", "1 2 3 4 5 6 ", 6),
        ("atomic", "32 64 96 128 160 192 ", 6),
        ("half", "0 1 2 3 4 5 ", 6),
        ("graph", "2 2 2 2 2 2 ", 2),
    ],
)
def test_only_launches_with_new_inputs_are_simulated(case, printed, simulated, simulator_only, monkeypatch, capsys):
    calls, simulate = [], launches.simulate_launch
    monkeypatch.setattr(launches, "simulate_launch", lambda *args, **more: calls.append(1) or simulate(*args, **more))
    run_cell(PROGRAM, f"-- {case}")
    assert (capsys.readouterr().out, len(calls)) == (printed, simulated)


def test_many_short_launches_show_progress(simulator_only, monkeypatch, capsys):
    monkeypatch.setattr(report, "_FIRST_PROGRESS_SECONDS", 0)
    run_cell(PROGRAM, "-- update")
    assert "Still running, at launch 2 after" in capsys.readouterr().err
