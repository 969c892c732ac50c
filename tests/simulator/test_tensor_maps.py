"""Tensor maps that a program makes on the host, and clusters that it asks for at the launch."""

import numpy as np
import pytest
from support import kinds

from tensorcraft.runtime.compiling.compiler import compile_kernels
from tensorcraft.sim.heap import Heap
from tensorcraft.sim.lanes import Geometry
from tensorcraft.sim.launch import simulate
from tensorcraft.sim.loaded_module import LoadedModule
from tensorcraft.sim.memory import Buffer
from tensorcraft.sim.tensor_maps import encode_tiled

# Each block moves 4 rows of 32 bytes, and shows what it has loaded.
COPY = """#include "async_copy.cuh"
__constant__ tc::TensorMap in_constant;
__global__ void k(const __grid_constant__ tc::TensorMap in_parameter, const tc::TensorMap* in_global, int* seen) {
    __shared__ __align__(128) int tile[32];
    __shared__ tc::Barrier landed;
    landed.init(1);
    tc::publish_barriers<1>();
    landed.arrive_expecting(sizeof(tile));
    const int row = 4 * blockIdx.x;
    tc::load_tile(tile, PLACE, {row, 0}, landed);
    landed.wait(0);
    tc::store_tile(in_global[1], {row, 0}, tile);
    for (int i = 0; i < 32; ++i) seen[32 * blockIdx.x + i] = tile[i];
    tc::wait_for_stored_tiles<0>();
}"""
ROWS, SOURCE_PITCH, TARGET_PITCH = 7, 48, 64


@pytest.mark.parametrize("place", ["in_parameter", "in_global[0]", "in_constant"])
@pytest.mark.parametrize(("item_size", "columns"), [(4, 8), (4, 5), (2, 9), (1, 3)])
def test_a_copy_follows_the_pitch_and_ends_with_the_row(place, item_size, columns):
    kernel = compile_kernels(COPY.replace("PLACE", place), ["k"], "sm_90a").kernels["k"]
    heap = Heap()
    module = LoadedModule(kernel.ptx, heap)
    source = heap.allocate("source", ROWS * SOURCE_PITCH, initialized=True)
    target = heap.allocate("target", ROWS * TARGET_PITCH, initialized=True)
    source.data[:] = np.arange(source.size) % 199 + 1
    target.data[:] = 255
    maps = [
        encode_tiled(array.base, item_size, (columns, ROWS), [pitch], (32 // item_size, 4))
        for array, pitch in ((source, SOURCE_PITCH), (target, TARGET_PITCH))
    ]
    in_global = np.frombuffer(b"".join(maps), np.uint8).copy()
    for variable in module.variables.values():
        if variable.name == "in_constant":
            variable.data[:] = in_global[:128]
    seen = np.ones((8, 32), np.uint8)
    arguments = [maps[0], Buffer("maps", in_global), Buffer("seen", seen)]
    outcome = simulate(kernel.ptx, kernel.symbol, Geometry((2, 1, 1), (1, 1, 1)), arguments, module=module)

    assert outcome.findings == []
    rows = source.data.reshape(ROWS, -1)[:, : item_size * columns]
    expected_seen, expected_target = np.zeros_like(seen), np.full((ROWS, TARGET_PITCH), 255)
    expected_seen[:ROWS, : rows.shape[1]] = expected_target[:, : rows.shape[1]] = rows
    np.testing.assert_array_equal(seen, expected_seen)
    np.testing.assert_array_equal(target.data.reshape(ROWS, -1), expected_target)


def test_a_map_needs_a_stride_for_each_outer_axis():
    with pytest.raises(ValueError, match="a stride for each"):
        encode_tiled(0, 4, (8, 8), [], (8, 8))


NEIGHBOURS = """#include <cooperative_groups.h>
__global__ void k(int* out) {
    __shared__ int mine;
    auto cluster = cooperative_groups::this_cluster();
    mine = blockIdx.x;
    cluster.sync();  // all have written
    out[blockIdx.x] = *cluster.map_shared_rank(&mine, (cluster.block_rank() + 1) % cluster.num_blocks());
    cluster.sync();
}"""


def neighbours(source, size, is_cooperative=False):
    kernel = compile_kernels(source, ["k"], "sm_90a").kernels["k"]
    out = np.zeros(12, np.int32)
    geometry = Geometry((12, 1, 1), (1, 1, 1), cluster=(size, 1, 1), is_cooperative=is_cooperative)
    return simulate(kernel.ptx, kernel.symbol, geometry, [Buffer("out", out)]), out.tolist()


@pytest.mark.parametrize("size", [1, 2, 4])
def test_a_launch_may_choose_the_size_of_its_clusters(size):
    outcome, out = neighbours(NEIGHBOURS, size)
    assert (outcome.findings, out) == ([], [block - block % size + (block + 1) % size for block in range(12)])


def test_a_race_within_such_a_cluster():
    outcome, _ = neighbours(NEIGHBOURS.replace("cluster.sync();  //", "//"), 2)
    assert kinds(outcome) == {"race"}


def test_clusters_may_wait_for_one_another():
    source = NEIGHBOURS.replace("    cluster.sync();\n", "    cooperative_groups::this_grid().sync();\n")
    outcome, out = neighbours(source, 2, is_cooperative=True)
    assert (outcome.findings, out) == ([], [block ^ 1 for block in range(12)])
