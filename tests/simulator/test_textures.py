"""Textures and surfaces give the values that CUDA's programming guide defines, and the sanitizer sees their memory."""

import numpy as np
import pytest
from loaded_kernels import LoadedKernels
from scipy.ndimage import map_coordinates
from support import floats, kinds

from tensorcraft.sim.textures import AddressMode, Texture

HANDLE = np.uint64(7)
SOURCE = """__global__ void k(cudaTextureObject_t t, const float4* places, float4* out) {
    int i = threadIdx.x;
    float x = places[i].x, y = places[i].y, z = places[i].z, w = places[i].w;
    BODY;
}"""
SCIPY_MODES = {
    AddressMode.WRAP: "grid-wrap",
    AddressMode.CLAMP: "nearest",
    AddressMode.MIRROR: "reflect",
    AddressMode.BORDER: "grid-constant",
}


def run(body, texels, places, prepare=lambda heap, memory: None, **settings):
    """`texels` has the shape (depth, height, width, channels). Gives the outcome, `out` and the texels' memory."""
    program = LoadedKernels(SOURCE.replace("BODY", body), "k")
    memory = program.copy(texels, "texels")
    depth, height, width, channels = texels.shape
    texture = Texture(memory.base, texels.dtype, channels, texels[0, 0].nbytes, width, height, depth, **settings)
    program.heap.textures[int(HANDLE)] = texture
    prepare(program.heap, memory)
    padded = np.zeros((len(places), 4), np.float32)
    padded[:, : len(places[0])] = places
    out = program.copy(np.zeros_like(padded))
    outcome = program.launch("k", 1, len(places), HANDLE, program.copy(padded), out)
    return outcome, out.data.view(np.float32).reshape(-1, 4), memory


def fetched(body, texels, places, **settings):
    outcome, out, _ = run(body, texels, places, **settings)
    assert outcome.findings == []
    return out


def counting(*shape, dtype=np.float32):
    return np.arange(np.prod(shape)).astype(dtype).reshape(shape)


@pytest.mark.parametrize("mode", AddressMode)
@pytest.mark.parametrize("linear", [False, True])
def test_address_modes_and_filters_agree_with_scipy(mode, linear):
    texels = floats(2, 4, 8, 1)
    places = (np.random.default_rng(0).integers(-64, 128, (200, 3)) + 0.5) / 64
    settings = {"address_modes": (mode,) * 3, "normalized_coordinates": True, "border_color": (9.0,) * 4}
    out = fetched("out[i].x = tex3D<float>(t, x, y, z)", texels, places, linear_filter=linear, **settings)
    indices = (places * (8, 4, 2) - 0.5).T[::-1]
    expected = map_coordinates(texels[..., 0], indices, order=int(linear), mode=SCIPY_MODES[mode], cval=9)
    np.testing.assert_allclose(out[:, 0], expected, atol=1e-6)


def test_a_filter_keeps_eight_bits_and_wrapping_needs_normalized_coordinates():
    places = [[0.5 + 1 / 3], [0.501], [7.0], [-np.inf]]
    settings = {"linear_filter": True, "address_modes": (AddressMode.WRAP,) * 3}
    out = fetched("out[i].x = tex1D<float>(t, x)", counting(1, 1, 3, 1), places, **settings)
    assert out[:, 0].tolist() == [85 / 256, 0, 2, 0]


def test_linear_memory_reads_zero_outside():
    texels = -1 - counting(1, 1, 5, 1, dtype=np.int8)
    out = fetched("out[i].x = tex1Dfetch<signed char>(t, x)", texels, [[-1], [0], [3], [4], [5]], is_linear_memory=True)
    assert out[:, 0].tolist() == [0, -1, -4, -5, 0]


def test_integers_read_as_normalized_floats():
    texels = np.array([-128, -127, 0, 127], np.int8).reshape(1, 1, 1, 4)
    out = fetched("out[i] = tex2D<float4>(t, x, y)", texels, [[0, 0]], reads_normalized_float=True)
    assert out.tolist() == [[-1, -1, 0, 1]]


def test_layers_are_clamped_and_never_mixed():
    places = [[1.0, 0.5, 0], [1.0, 1.0, 1], [0.5, 0.5, 9]]
    out = fetched("out[i].x = tex2DLayered<float>(t, x, y, z)", counting(3, 2, 2, 1), places, linear_filter=True)
    assert out[:, 0].tolist() == [0.5, 5.5, 8]
    out = fetched("out[i].x = tex1DLayered<float>(t, x, y)", counting(3, 1, 2, 1), [[1, 2], [0, 1]])
    assert out[:, 0].tolist() == [5, 2]


def test_cubemap_faces():
    # Each direction points at the upper right texel of one face of the second cube.
    places = [[2, 1, -1], [-2, 1, 1], [1, 2, -1], [1, -2, 1], [1, 1, 2], [-1, 1, -2]]
    out = fetched("out[i].x = texCubemapLayered<float>(t, x, y, z, 1)", counting(12, 2, 2, 1), places)
    assert out[:, 0].tolist() == [24 + 4 * face + 1 for face in range(6)]


def test_gather():
    out = fetched("out[i] = tex2Dgather<float4>(t, x, y, 1)", counting(1, 2, 2, 2), [[1, 1]])
    assert out.tolist() == [[5, 7, 3, 1]]


@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
def test_the_sanitizer_sees_a_textures_memory(dtype):
    def leave_unset(heap, memory):
        memory.written = np.arange(memory.size) < memory.size // 2

    def findings(x, prepare):
        settings = {"reads_normalized_float": True, "linear_filter": True}
        outcome, _, memory = run(
            "out[tex1D<float>(t, x) > 2].x = 1", np.ones((1, 1, 8, 1), dtype), [[x]], prepare, **settings
        )
        return kinds(outcome) or outcome.allocations[memory]

    assert findings(3.5, leave_unset) == {"reads"}
    assert findings(3.75, leave_unset) == {"uninitialized"}
    assert findings(1, lambda heap, memory: heap.free(memory)) == {"use_after_free"}
    assert findings(1, lambda heap, memory: heap.textures.clear()) == {"invalid_pointer"}


def test_surfaces_count_bytes_and_have_three_boundary_modes():
    places = [[4, 1], [12, 0], [0, -1]]
    for mode, expected in (("Clamp", [4, 2, 0]), ("Zero", [4, 0, 0])):
        out = fetched(f"out[i].x = surf2Dread<float>(t, x, y, cudaBoundaryMode{mode})", counting(1, 2, 3, 1), places)
        assert out[:, 0].tolist() == expected
    outcome, _, _ = run("out[i].x = surf2Dread<float>(t, x, y)", counting(1, 2, 3, 1), places)
    assert "at (12, 0, 0), but it has 12 bytes × 2 × 1" in str(*outcome.findings)


def test_surface_writes():
    body = "surf2DLayeredwrite(make_uchar2(i + 1, 9), t, x, y, z, cudaBoundaryModeZero)"
    texels = np.zeros((2, 2, 2, 2), np.uint8)
    outcome, _, memory = run(body, texels, [[2, 0, 1], [4, 0, 0]])
    texels[1, 0, 1] = 1, 9
    assert (outcome.findings, memory.data.tobytes()) == ([], texels.tobytes())
    assert kinds(run(body, texels, [[2, 0, 1], [2, 0, 1]])[0]) == {"race"}
    assert kinds(run(body, texels, [[1, 0, 0]])[0]) == {"misaligned"}
