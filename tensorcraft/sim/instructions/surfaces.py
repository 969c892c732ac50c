"""`surface`, the simulator's own instruction, finds the address for the load or store that `suld` or `sust` becomes."""

from collections.abc import Callable

import numpy as np

from tensorcraft.findings import Finding
from tensorcraft.sim.flow import reads
from tensorcraft.sim.instructions.decoding import refusal
from tensorcraft.sim.instructions.texture_fetches import AXES, textures_of_lanes
from tensorcraft.sim.linked import Instruction, items
from tensorcraft.sim.state import Operands, State, Step


def _locate(instruction: Instruction, operands: Operands) -> Step:
    """`surface address|is_inside, [handle, coordinates], width`. The x coordinate counts bytes."""
    results, place, width_operand = instruction.operands
    shape = instruction.choice(*AXES)
    if shape is None:
        raise refusal(instruction)
    handle, vector = items(place)
    write_address, write_is_inside = map(operands.writer, items(results))
    read_handle, read_width = operands.reader(handle, "u64"), operands.reader(width_operand, "s64")
    axes = [2] * shape.startswith("a") + list(range(AXES[shape]))  # a layer comes first, and counts as z
    readers = {axis: operands.reader(item, "s32") for axis, item in zip(axes, items(vector), strict=False)}
    mode, slots, line = instruction.choice("clamp", "zero") or "trap", reads(instruction), instruction.line

    def step(state: State) -> None:
        state.require_defined(slots, line)
        lanes, width = state.lanes, read_width(state).item()
        coordinates = np.zeros((lanes.count, 3), np.int64)
        for axis, read in readers.items():
            coordinates[:, axis] = lanes.pick(read(state))
        addresses, is_inside = np.zeros(lanes.count, np.int64), np.ones(lanes.count, bool)
        for surface, chosen in textures_of_lanes(state, read_handle(state), line):
            row_bytes = surface.width * surface.texel_size
            clamped = coordinates[chosen].clip(0, (row_bytes - width, surface.height - 1, surface.depth - 1))
            addresses[chosen] = surface.address_of(*clamped.T)
            if mode != "clamp":
                is_inside[chosen] = (clamped == coordinates[chosen]).all(axis=1)
            if mode == "trap" and not is_inside.all():
                first = int(is_inside.argmin())
                x, y, z = coordinates[first]
                message = (
                    f"{state.name_lane(lanes.ids[first]).capitalize()} accesses a surface at ({x}, {y}, {z}), "
                    f"but it has {row_bytes} bytes × {surface.height} × {surface.depth}."
                )
                advice = "A surface's x coordinate counts bytes. Threads at the edge of the grid need a guard."
                raise state.halt(Finding("out_of_bounds", line, message, advice))
        write_address(state, lanes.spread(addresses), None)
        write_is_inside(state, lanes.spread(is_inside), None)

    return step


DECODERS: dict[str, Callable[[Instruction, Operands], Step]] = {"surface": _locate}
