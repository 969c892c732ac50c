"""`tex` and `tld4`, by the chapter "Texture Fetching" of CUDA's programming guide. A texture has one mipmap level."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from tensorcraft.common.arrays import Array
from tensorcraft.findings import Finding
from tensorcraft.sim import access
from tensorcraft.sim.flow import reads
from tensorcraft.sim.instructions.decoding import refusal, require_form
from tensorcraft.sim.lanes import Lanes, positions_by_key
from tensorcraft.sim.linked import Group, Instruction, items
from tensorcraft.sim.memory import Access
from tensorcraft.sim.order import Strength
from tensorcraft.sim.state import Operands, State, Step
from tensorcraft.sim.textures import CUBE_FACES, AddressMode, Texture
from tensorcraft.sim.values import TYPES

AXES = {"1d": 1, "2d": 2, "3d": 3, "a1d": 1, "a2d": 2, "cube": 3, "acube": 3}  # an array's layer comes before them
_COMPONENTS = ("r", "g", "b", "a")
_FRACTION_STEPS = 256  # the hardware keeps 8 bits of a position between two texels
_FARTHEST = 2**40  # texels; an infinite coordinate must still become an integer
_COST_OF_A_TEXEL = 24  # against the budget


@dataclass(frozen=True)
class _Tap:
    """For each lane, a position along one axis and its weight in the result."""

    index: Array
    weight: Array


def textures_of_lanes(state: State, handles: Array, line: int) -> list[tuple[Texture, Array]]:
    """Each texture that the running lanes name, with a mask of those lanes in the order of `Lanes.pick`."""
    handles = state.lanes.pick(handles)
    found = []
    for positions in positions_by_key(handles):
        handle = int(handles[positions[0]])
        if handle not in state.memory.heap.textures:
            who = state.name_lane(state.lanes.ids[positions[0]]).capitalize()
            message = f"{who} uses {handle:#x} as a texture or surface object, but there is no such object."
            advice = "Create the object before the launch, check that this succeeded, and destroy it only afterwards."
            raise state.halt(Finding("invalid_pointer", line, message, advice))
        found.append((state.memory.heap.textures[handle], handles == handle))
    return found


def _fetch(instruction: Instruction, operands: Operands) -> Step:
    require_form(instruction, " ".join((*AXES, *_COMPONENTS, "v4", "base", "level", "grad")), types=2)
    results, place, *levels = instruction.operands
    shape = instruction.choice(*AXES)
    has_offset_or_depth = len(levels) > {"level": 1, "grad": 2, None: 0}[instruction.choice("level", "grad")]
    if shape is None or has_offset_or_depth or len(items(place)) != 2 or isinstance(items(results)[0], Group):
        raise refusal(instruction)
    handle, vector = items(place)
    result_kind, coordinate_kind = instruction.types
    is_layered = shape.startswith("a")
    kinds = ["u32"] * is_layered + [coordinate_kind] * AXES[shape]
    readers = list(map(operands.reader, items(vector), kinds))
    read_handle = operands.reader(handle, "u64")
    writers = [operands.writer(result) for result in items(results)]
    slots, line = reads(instruction), instruction.line
    component = instruction.choice(*_COMPONENTS)

    def fetch_from(state: State, texture: Texture, chosen: Array) -> tuple[Array, Array]:
        lanes = state.lanes if chosen.all() else state.lanes.part(chosen)
        coordinates = [lanes.pick(read(state)) for read in readers]
        layer = coordinates.pop(0).astype(np.int64) if is_layered else np.zeros(lanes.count, np.int64)
        if shape.endswith("cube"):
            face, *coordinates = _on_a_cube(*coordinates)
            layer = CUBE_FACES * np.minimum(layer, texture.depth // CUBE_FACES - 1) + face
            texture = replace(texture, normalized_coordinates=True)
        taps = [_taps(texture, axis, values, gathers=bool(component)) for axis, values in enumerate(coordinates)]
        one = np.ones(1)
        rest = [[_Tap(np.zeros(1, np.int64), one)], [_Tap(np.minimum(layer, texture.depth - 1), one)]]
        taps += rest[len(taps) - 1 :]
        if component:
            return _gathered(state, lanes, texture, taps, _COMPONENTS.index(component), line)
        return _filtered(state, lanes, texture, taps, line)

    def step(state: State) -> None:
        state.require_defined(slots, line)
        if state.recording:
            state.recording.instruction = instruction
        values = np.zeros((state.lanes.count, len(writers)), TYPES[result_kind])
        origins = np.zeros(values.shape, np.uint16)
        for texture, chosen in textures_of_lanes(state, read_handle(state), line):
            texels, texel_origins = fetch_from(state, texture, chosen)
            values[chosen, : texels.shape[1]] = _as_results(texels, result_kind)
            origins[chosen, : texels.shape[1]] = texel_origins
        for item, write in enumerate(writers):
            item_origins = state.lanes.spread(origins[:, item]) if origins[:, item].any() else None
            write(state, state.lanes.spread(values[:, item].copy()), item_origins)

    return step


def _as_results(texels: Array, kind: str) -> Array:
    """The texture, not the instruction, decides whether the 32 bits are a float or an integer."""
    if kind == "f16":
        return texels.astype(np.float16)
    return texels.astype(np.float32 if texels.dtype.kind == "f" else np.int32).view(TYPES[kind])


def _on_a_cube(x: Array, y: Array, z: Array) -> tuple[Array, Array, Array]:
    """The face that a direction points at, and the normalized coordinates on that face."""
    axis = 2 - np.argmax(np.abs([z, y, x]), axis=0)
    major = np.choose(axis, [x, y, z])
    face = 2 * axis + (major < 0)
    across, down = np.choose(face, [-z, z, x, x, x, -x]), np.choose(face, [-y, -y, z, -z, -y, -y])
    return face, (across / abs(major) + 1) / 2, (down / abs(major) + 1) / 2


def _taps(texture: Texture, axis: int, coordinates: Array, gathers: bool) -> list[_Tap]:
    """The nearest texel, or the two that a linear filter mixes. An index of -1 means the border."""
    extent = (texture.width, texture.height, texture.depth)[axis]
    mode = AddressMode.BORDER if texture.is_linear_memory else texture.address_modes[axis]
    if mode in (AddressMode.WRAP, AddressMode.MIRROR) and not texture.normalized_coordinates:
        mode = AddressMode.CLAMP
    if coordinates.dtype.kind != "f":
        return [_Tap(_addressed(coordinates.astype(np.int64), extent, mode), np.ones(1))]
    position = coordinates.astype(np.float64) * (extent if texture.normalized_coordinates else 1)
    position = np.nan_to_num(position).clip(-_FARTHEST, _FARTHEST)
    if not (texture.linear_filter or gathers):
        return [_Tap(_addressed(np.floor(position).astype(np.int64), extent, mode), np.ones(1))]
    # A texel's centre is at its index + 0.5.
    steps = np.floor((position - 0.5) * _FRACTION_STEPS + 0.5).astype(np.int64)
    index, fraction = steps // _FRACTION_STEPS, (steps % _FRACTION_STEPS) / _FRACTION_STEPS
    return [_Tap(_addressed(index, extent, mode), 1 - fraction), _Tap(_addressed(index + 1, extent, mode), fraction)]


def _addressed(index: Array, extent: int, mode: AddressMode) -> Array:
    if mode == AddressMode.WRAP:
        return index % extent
    if mode == AddressMode.MIRROR:
        in_period = index % (2 * extent)
        return np.minimum(in_period, 2 * extent - 1 - in_period)
    if mode == AddressMode.BORDER:
        return np.where((index >= 0) & (index < extent), index, -1)
    return index.clip(0, extent - 1)


def _filtered(state: State, lanes: Lanes, texture: Texture, taps: list[list[_Tap]], line: int) -> tuple[Array, Array]:
    """The weighted sum of the texels, and its origins. A texel whose weight is 0 is not read."""
    corners = list(product(*taps))
    if len(corners) == 1:
        return _texels(state, lanes, texture, corners[0], np.ones(lanes.count, bool), line)
    total = np.zeros((lanes.count, texture.channels))
    all_origins = np.zeros(total.shape, np.uint16)
    for x, y, z in corners:
        weight = x.weight * y.weight * z.weight
        texels, origins = _texels(state, lanes, texture, (x, y, z), weight > 0, line)
        total += weight[:, None] * texels
        all_origins = np.maximum(all_origins, origins)
    return total, all_origins


def _gathered(
    state: State, lanes: Lanes, texture: Texture, taps: list[list[_Tap]], channel: int, line: int
) -> tuple[Array, Array]:
    """One channel of the four texels that a linear filter would mix, in the order of `tld4`."""
    (left, right), (upper, lower), (layer,) = taps
    corners = [(left, lower, layer), (right, lower, layer), (right, upper, layer), (left, upper, layer)]
    if channel >= texture.channels:
        return np.zeros((lanes.count, len(corners))), np.zeros((lanes.count, len(corners)), np.uint16)
    found = [_texels(state, lanes, texture, corner, np.ones(lanes.count, bool), line) for corner in corners]
    texels, origins = (np.stack(parts, axis=1)[:, :, channel] for parts in zip(*found, strict=True))
    return texels, origins


def _texels(
    state: State, lanes: Lanes, texture: Texture, corner: tuple[_Tap, ...], wanted: Array, line: int
) -> tuple[Array, Array]:
    """One texel for each lane, and its origins, both in the shape (lanes, channels)."""
    x, y, z = (tap.index for tap in corner)
    is_inside = (x >= 0) & (y >= 0) & (z >= 0)
    stored = np.zeros((lanes.count, texture.channels), texture.dtype)
    origins = np.zeros(stored.shape, np.uint16)
    if (is_read := wanted & is_inside).any():
        readers = lanes if is_read.all() else lanes.part(is_read)
        addresses = texture.address_of(x * texture.texel_size, y, z)[is_read]
        state.spent += _COST_OF_A_TEXEL * lanes.mask.size
        for part in access.resolve_for(
            state, readers, addresses, texture.dtype.itemsize, texture.channels, line, "reads"
        ):
            rows = is_read if part.lanes is readers else lanes.pick(part.lanes.mask)
            stored[rows] = part.region.rows(part.item_size, part.count).take(part.index, axis=0).view(texture.dtype)
            origins[rows] = _checked_origins(state, part)
    texels = stored
    if texture.reads_normalized_float and texture.dtype.kind in "iu":
        texels = np.maximum(stored / np.iinfo(texture.dtype).max, -1)
    if not texture.is_linear_memory and not is_inside.all():
        texels[~is_inside] = np.array(texture.border_color[: texture.channels]).astype(texels.dtype)
    return texels, origins


def _checked_origins(state: State, texels: Access) -> Array:
    """Pass a read through the sanitizer, whose cells were sized before the texture's channels were known."""
    cell = state.cell_size
    if texels.item_size >= cell:
        _, origins = access.read(state, texels, Strength.WEAK)
        return np.zeros((1, 1), np.uint16) if origins is None else origins
    found = np.zeros((texels.lanes.count, 1), np.uint16)
    count = max(texels.width // cell, 1)
    cells = replace(texels, offsets=texels.offsets - texels.offsets % cell, item_size=cell, count=count)
    texels.region.uses.add("reads")
    if (is_whole := cells.offsets + cells.width <= cells.region.size).any():
        _, origins = access.read(state, cells.part(is_whole), Strength.WEAK)
        if origins is not None:
            found[is_whole] = origins.min(axis=1, keepdims=True)
    return found


DECODERS: dict[str, Callable[[Instruction, Operands], Step]] = {"tex": _fetch, "tld4": _fetch}
