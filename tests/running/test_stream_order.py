"""Which work CUDA orders, and so which uses of memory by two streams, or by a stream and the host, are races."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tensorcraft.programs import ProgramFailed, run_cell
from tensorcraft.programs.device.intervals import Intervals

PROGRAM = r"""
#include <cstring>
#include <fcntl.h>
#include <unistd.h>
__global__ void set(int* x, int step) { x[threadIdx.x * step] = threadIdx.x + 1; }
__global__ void add(int* x) { atomicAdd(x, 1); }

int main(int argc, char** argv) {
    int *device, *managed, *pinned;
    cudaMalloc(&device, 256);
    cudaMemset(device, 0, 256);
    cudaMallocManaged(&managed, 256);
    cudaMallocHost(&pinned, 256);
    cudaStream_t a, b, unblocked;
    cudaStreamCreate(&a);
    cudaStreamCreate(&b);
    cudaStreamCreateWithFlags(&unblocked, cudaStreamNonBlocking);
    float milliseconds;
    cudaEvent_t event, start, stop;
    cudaEventCreate(&start);
    cudaEventCreate(&stop);
    cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
    cudaDeviceSynchronize();
    volatile int seen;
%s
    cudaDeviceSynchronize();
}
"""


def launch(stream, pointer="device", step=1):
    return f"set<<<1, 32, 0, {stream}>>>({pointer}, {step});"


UPLOAD = "cudaMemcpyAsync(device, pinned, 128, cudaMemcpyHostToDevice, a);"
TIMED = "cudaEventRecord(start, a);" + UPLOAD + "cudaEventRecord(stop, a);"
ORDERED = {
    "default_stream": launch("a") + launch("0") + launch("b"),
    "event": launch("a") + "cudaEventRecord(event, a); cudaStreamWaitEvent(b, event);" + launch("b"),
    "host_waits": launch("a") + "cudaStreamSynchronize(a);" + launch("b"),
    "interleaved": launch("a", step=2) + launch("b", "device + 1", step=2),
    "atomics": "add<<<1, 32, 0, a>>>(device); add<<<1, 32, 0, b>>>(device);",
    "host_uses_the_rest": launch("a", "managed") + "managed[40] = 1;",
    "time_read_after_a_wait": TIMED + "cudaStreamSynchronize(a); cudaEventElapsedTime(&milliseconds, start, stop);",
    # A system call cannot fault: it would fail if this page were protected.
    "file_read_beside_a_source": (
        "cudaMallocHost(&pinned, 40000); cudaMalloc(&device, 20000);"
        "cudaMemcpyAsync(device, pinned, 20000, cudaMemcpyHostToDevice, a);"
        'if (read(open("/dev/zero", O_RDONLY), pinned + 5000, 20000) != 20000) return 1;'
    ),
    "relaxed_capture": (
        "cudaGraph_t graph; cudaStreamBeginCapture(a, cudaStreamCaptureModeRelaxed);"
        "if (cudaMalloc(&device, 4) || cudaFree(device) || cudaStreamEndCapture(a, &graph)) return 1;"
    ),
    "host_reads_a_source": UPLOAD + "seen = pinned[0];",
}
RACING = {
    "non_blocking": launch("0") + launch("unblocked"),
    "event_too_early": "cudaEventRecord(event, a);" + launch("a") + "cudaStreamWaitEvent(b, event);" + launch("b"),
    "copy": UPLOAD + launch("b"),
    "atomic_and_store": "add<<<1, 32, 0, a>>>(device);" + launch("b"),
    "waits_for_another": launch("a", "managed") + "cudaStreamSynchronize(b); seen = managed[3];",
    "time_read_early": TIMED + "cudaEventElapsedTime(&milliseconds, start, stop);",
    "host_changes_a_source": UPLOAD + "pinned[0] = 1;",
}
SOURCE = PROGRAM % "\n".join(
    f'if (!strcmp(argv[1], "{name}")) {{ {code} }}' for name, code in (ORDERED | RACING).items()
)


@pytest.mark.parametrize("case", ORDERED)
def test_ordered_work_is_no_race(case, simulator_only, capsys):
    run_cell(SOURCE, f"-- {case}")
    assert ": race: " not in capsys.readouterr().err


@pytest.mark.parametrize("case", RACING)
def test_unordered_work_is_a_race(case, simulator_only, capsys):
    with pytest.raises(ProgramFailed):
        run_cell(SOURCE, f"-- {case}")
    line = next(number for number, text in enumerate(SOURCE.split("\n"), start=1) if f'"{case}"' in text)
    assert f"cell.cu:{line}: race: " in capsys.readouterr().err


masks = st.lists(st.booleans(), min_size=24, max_size=24).map(np.array)


@given(masks, masks, masks)
def test_intervals_agree_with_masks(first, second, other):
    union = Intervals.union([Intervals.of_mask(mask, 100, 4) for mask in (first, second)])
    common = np.flatnonzero((first | second) & other)
    assert union.first_common(Intervals.of_mask(other, 100, 4)) == (100 + 4 * common[0] if common.size else None)
