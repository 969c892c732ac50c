"""Measure the constants of the performance model on this GPU, and print each beside its value in perf/h100.py.

Run it as `python -m benchmarks.device` on an H100. Chapter 1 measures the latencies of L1 and of shared memory.
"""

import math
import statistics
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import click
import numpy as np

import tensorcraft as tc
from tensorcraft.common.hardware import SECTOR, WARP
from tensorcraft.perf import h100
from tensorcraft.perf.sass import machine_code
from tensorcraft.runtime.compiling.compiler import compile_kernels
from tensorcraft.runtime.isolation.timing import time_once
from tensorcraft.runtime.selection import gpu_backend

SOURCE = Path(__file__).with_name("kernels.cu").read_text(encoding="utf-8")
Constants = Iterator[tuple[str, float]]

_REPEATS = 5
_IN_FLIGHT = 8  # as in kernels.cu
_BUSY_WARPS = 48  # on an SM. With one load each, they keep DRAM about two thirds busy.
# Sizes in floats, as powers of two.
_MEMORY_BITS = 29
_L2_BITS = 21
_LINE_BITS = 5


@cache
def kernel(name: str) -> tc.Kernel:
    return tc.Kernel(SOURCE, name)


@cache
def zeros() -> Any:
    return gpu_backend(0).xp.zeros(1 << _MEMORY_BITS, np.float32)


def seconds(run: Callable[[], object], before: Callable[[], object] = lambda: None) -> float:
    run()
    times = []
    for _ in range(_REPEATS):
        before()
        times.append(time_once(gpu_backend(0), run))
    return statistics.median(times)


def round_cycles(name: str, grid: int, block: int, *arguments: Any, rounds: int, **options: Any) -> float:
    """At the top clock. The difference between two runs leaves out the launch."""
    launch = partial(kernel(name).launch, grid, block, *arguments)
    short, long = (seconds(partial(launch, count), **options) for count in (rounds, 2 * rounds))
    return (long - short) / rounds * h100.CLOCK_HZ


def stalls(name: str, per: str) -> float:
    """The cycles that the compiler has written into the kernel's main loop, for each of its instructions `per`."""
    compiled = compile_kernels(SOURCE, [name], gpu_backend(0).device.architecture).kernels[name]
    code = machine_code(compiled.cubin, compiled.symbol)
    loop = max((block.instructions for at, block in enumerate(code) if at in block.successors), key=len)
    return sum(instruction.stall for instruction in loop) / sum(instruction.name == per for instruction in loop)


def empty_l2() -> None:
    zeros()[-(1 << 26) :].max()


def launches() -> Constants:
    def nothing(grid: int, block: int, count: int = 1, shared: int = 0) -> float:
        return seconds(lambda: [kernel("nothing").launch(grid, block, zeros(), shared=shared) for _ in range(count)])

    def wave_cycles(block: int, shared: int) -> float:
        waves = 200
        short, long = (nothing(h100.SMS * count, block, shared=shared) for count in (waves, 2 * waves))
        return (long - short) / waves * h100.CLOCK_HZ

    yield "FIRST_LAUNCH_SECONDS", nothing(1, WARP)
    yield "NEXT_LAUNCH_SECONDS", (nothing(1, WARP, count=11) - nothing(1, WARP)) / 10
    yield "BLOCK_DISPATCH_CYCLES", wave_cycles(WARP, shared=0) / h100.SMS
    one_warp, all_warps = (wave_cycles(block, shared=200_000) for block in (WARP, 32 * WARP))  # one block fits an SM
    yield "BLOCK_START_CYCLES", one_warp
    yield "BLOCK_START_CYCLES_PER_WARP", (all_warps - one_warp) / 31


def instructions() -> Constants:
    def chain(operation: str, warps: int = 1) -> float:
        return round_cycles(f"chain<{operation}>", 1, warps * WARP, zeros()[:1024].copy(), rounds=6400)

    yield "BRANCH_LATENCY", chain("BRANCH") - stalls("chain<BRANCH>", per="BRA")
    per_warp = (chain("BARRIER", warps=32) - chain("BARRIER")) / 31
    yield "BARRIER_LATENCY", chain("BARRIER") - per_warp - stalls("chain<BARRIER>", per="BAR")
    yield "BARRIER_CYCLES_PER_WARP", per_warp
    yield "SHORT_LATENCY", chain("SPECIAL_FUNCTION")
    yield "SPECIAL_FUNCTION_LANES", 32 * WARP / chain("SPECIAL_FUNCTION", warps=32)
    yield "SHUFFLE_LATENCY", chain("SHUFFLE")


def tensor_cores() -> Constants:
    cupy = gpu_backend(0).xp
    operands = cupy.random.default_rng(0).standard_normal(1 << 16).astype(np.float16)  # zeros would draw less power
    out = cupy.zeros(1024, np.float32)
    mma = round_cycles("multiply_with_mma", h100.SMS, 256, operands, out, rounds=5000)
    cycles_of_the_sm = float(out[0]) / 10_000
    slowdown = mma / cycles_of_the_sm
    yield "TENSOR_CLOCK_HZ", h100.CLOCK_HZ / slowdown
    yield "MMA_SYNC_FLOPS", 8 * 8 * (2 * 16 * 8 * 16) / cycles_of_the_sm  # eight warps, each with eight in a round
    wgmma = round_cycles("multiply_with_wgmma<256, 64, 1>", h100.SMS, 256, operands, out, rounds=2000)
    yield "WGMMA_FLOPS", 2 * (2 * 64 * 256 * 64) / (wgmma / slowdown)  # two warpgroups
    smallest = round_cycles("multiply_with_wgmma<32, 16, 0>", 1, 128, operands, out, rounds=1000)
    yield "WGMMA_LATENCY", smallest - 2 * 64 * 32 * 16 / h100.WGMMA_FLOPS


def latencies() -> Constants:
    def gather(threads: int, line_bits: int, before: Callable[[], object]) -> float:
        cycles = round_cycles("gather", 1, threads, zeros(), line_bits, rounds=200, before=before)
        return cycles - stalls("gather", per="LDG")

    def write_into_l2() -> None:
        empty_l2()
        zeros()[: 1 << 22] = 0

    def stream(warps: int, is_copy: int) -> float:
        arguments = zeros(), zeros()[1 << 28 :], is_copy
        return round_cycles("stream", 2 * h100.SMS, warps // 2 * WARP, *arguments, rounds=500, before=empty_l2)

    l2 = gather(1, 22 - _LINE_BITS, write_into_l2)
    one, many = (gather(threads, _MEMORY_BITS - 1 - _LINE_BITS, empty_l2) for threads in (1, h100.MOST_PAGES))
    yield "L2_LATENCY", l2
    yield "DRAM_LATENCY", one
    yield "LATENCY_SPREAD", (many / one - 1) / math.log2(h100.MOST_PAGES)
    tile = tc.TensorMap(zeros()[:1024].reshape(32, 32), (1, 32))
    yield "TMA_LATENCY", round_cycles("load_with_tma", 1, 1, tile, rounds=1000) - gather(1, 0, write_into_l2)
    for name, is_copy in (("DRAM_READ_QUEUEING", 0), ("DRAM_COPY_QUEUEING", 1)):
        idle, busy = stream(2, is_copy), stream(_BUSY_WARPS, is_copy)
        utilization = h100.SMS * _BUSY_WARPS * (1 + is_copy) * h100.LINE_BYTES / busy / h100.DRAM_BANDWIDTH
        yield name, (busy - idle) * (1 - utilization) / utilization


def request_cycles(access: str, element: str, bits: int, stride_bits: int, rounds: int = 32) -> float:
    """The whole GPU's time for each request of a warp."""
    cycles = round_cycles(f"walk<{access}, {element}>", h100.SMS, 1024, zeros(), bits, stride_bits, rounds=rounds)
    return cycles / (h100.SMS * 32 * _IN_FLIGHT)


def bandwidths() -> Constants:
    loads = partial(request_cycles, "LOAD_FROM_L2", "float")
    yield "L2_BANDWIDTH", h100.LINE_BYTES / loads(_L2_BITS, 0)
    yield "L2_PACKETS", WARP / loads(_L2_BITS, _LINE_BITS)
    in_a_stream = loads(_MEMORY_BITS, 4, rounds=8)  # each lane asks for the next burst
    yield "DRAM_BANDWIDTH", WARP * h100.DRAM_BURST_BYTES / in_a_stream
    yield "SCATTERED_BURST_COST", loads(_MEMORY_BITS, 6, rounds=3) / in_a_stream
    yield "PARTIAL_BURST_COST", request_cycles("STORE", "float", _MEMORY_BITS, 6, rounds=3) / in_a_stream


def copies() -> Constants:
    runtime = gpu_backend(0).xp.cuda.runtime
    size = 1 << 26
    pinned, pageable = runtime.hostAlloc(size, 0), np.ones(size, np.uint8)

    def copy_seconds(address: int, size: int) -> float:
        """The mean of the two directions. The device's zeros go to the host first, so that they stay zeros."""
        device, stream = zeros().data.ptr, gpu_backend(0).xp.cuda.get_current_stream().ptr
        ends = ((address, device), (device, address))
        copy = [partial(runtime.memcpyAsync, *pair, size, runtime.memcpyDefault, stream) for pair in ends]
        return statistics.mean(map(seconds, copy))

    yield "COPY_SECONDS", copy_seconds(pinned, 4)
    yield "PINNED_BYTES_PER_SECOND", size / copy_seconds(pinned, size)
    yield "PAGEABLE_BYTES_PER_SECOND", size / copy_seconds(pageable.ctypes.data, size)


def atomics() -> Constants:
    """These leave the memory changed, so they come last."""
    yield "INTEGER_ATOMIC_CYCLES", request_cycles("ATOMIC", "int", 0, 0, rounds=1) / WARP
    yield "FLOAT_ATOMIC_CYCLES", request_cycles("ATOMIC", "float", 0, 0, rounds=1) / WARP
    # Each lane has a sector of its own, and together they fill two slices.
    sectors_of_a_slice = h100.L2_SLICE_BYTES / SECTOR
    yield "L2_SLICE_SECTOR_CYCLES", request_cycles("ATOMIC", "float", 8, 3, rounds=1) / sectors_of_a_slice
    yield "SHARED_FLOAT_ATOMIC_CYCLES", round_cycles("shared_atomics", 1, 256, zeros(), rounds=20) / 256


@click.command(help=__doc__)
def main() -> None:
    print(f"{gpu_backend(0).device.name:30}{'measured':>12}{'the model':>12}")
    for group in (launches, instructions, tensor_cores, latencies, bandwidths, copies, atomics):
        for name, measured in group():
            print(f"{name:30}{measured:12.4g}{getattr(h100, name):12.4g}", flush=True)


if __name__ == "__main__":
    main()
