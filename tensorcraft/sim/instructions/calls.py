"""What is left of calls after linking: calls into the CUDA runtime, the choice of a callee, and traps."""

from collections.abc import Callable

import numpy as np

from tensorcraft.common.arrays import Array
from tensorcraft.findings import Finding
from tensorcraft.sim.flow import reads
from tensorcraft.sim.instructions import device_runtime, malloc, printf
from tensorcraft.sim.linked import Instruction, Word, items
from tensorcraft.sim.state import Operands, State, Step
from tensorcraft.sim.values import Unsupported

_MAX_STRING_BYTES = 4096
_COST_OF_A_PRINT = 20_000  # against the budget


def _bytes_at(state: State, lane: int, address: int, size: int) -> bytes:
    region = state.memory.region_at(address)
    if region is None or not 0 <= (offset := address - region.base) < region.size:
        return bytes(size)
    region.uses.add("reads")
    copy = {"local": lane, "shared": lane // state.geometry.width}.get(region.space, 0)
    start = copy * region.stride
    return region.data[start + offset : start + min(offset + size, region.size)].tobytes().ljust(size, b"\0")


def _string_at(state: State, lane: int, address: int) -> bytes:
    return _bytes_at(state, lane, address, _MAX_STRING_BYTES).partition(b"\0")[0]


def _format(state: State, lane: int, template: int, arguments: int) -> str:
    """Format one `printf`, given the addresses of its format string and of its arguments."""
    return printf.formatted(
        _string_at(state, lane, template),
        read_arguments=lambda offset, size: _bytes_at(state, lane, arguments + offset, size),
        string_at=lambda address: _string_at(state, lane, address),
    )


def _print(state: State, line: int, templates: Array, arguments: Array) -> Array:
    """Unlike C's, CUDA's `printf` returns the number of its arguments, or -1 if the format string is null."""
    most, ids = state.memory.heap.limits.prints, state.lanes.ids
    for position, lane in enumerate(ids[: None if most is None else most + 1 - len(state.printed)].tolist()):
        text = _format(state, lane, int(templates[position]), int(arguments[position]))
        too_many = len(state.printed) == most
        state.printed.append(f"(only the first {most} printf calls are shown)\n" if too_many else text)
        state.spent += _COST_OF_A_PRINT
    distinct, firsts, inverse = np.unique(templates, return_index=True, return_inverse=True)
    counts = [
        printf.argument_count(_string_at(state, lane, template)) if template else -1
        for template, lane in zip(distinct.tolist(), ids[firsts].tolist(), strict=True)
    ]
    return np.array(counts, np.int32)[inverse]


def _fail_assertion(state: State, line: int, claims: Array, *place: Array) -> None:
    lane = int(state.lanes.ids[0])
    claim = _string_at(state, lane, int(claims[0])).decode(errors="replace")
    raise state.halt(Finding("launch", line, f"`assert({claim})` fails in {state.name_lane(lane)}."))


# Each takes the state, the line, and an array for each argument with its values in the running lanes.
_RUNTIME: dict[str, Callable[..., Array | None]] = {
    "vprintf": _print,
    "__assertfail": _fail_assertion,
    "malloc": malloc.allocate,
    "__nv_aligned_device_malloc": malloc.allocate,
    "free": malloc.free,
    **device_runtime.FUNCTIONS,
}


def _call(instruction: Instruction, operands: Operands) -> Step:
    """`call result, name, (arguments)`, as the linker has rewritten it."""
    result, name, arguments = instruction.operands
    assert isinstance(name, Word)
    if name.text not in _RUNTIME:
        raise Unsupported(f"the call of `{name.text}`, which this file does not define")
    function, write = _RUNTIME[name.text], operands.writer(result)
    readers = [operands.reader(argument, "u64") for argument in items(arguments)]
    slots, line = reads(instruction), instruction.line

    def step(state: State) -> None:
        state.require_defined(slots, line)
        values = function(state, line, *(state.lanes.pick(read(state)) for read in readers))
        if values is not None:
            write(state, state.lanes.spread(values), None)

    return step


def _choose_callee(instruction: Instruction, operands: Operands) -> Step:
    """`callee position, pointer, (addresses)` finds a pointer among the functions that a call may reach."""
    result, pointer, addresses = instruction.operands
    write, read_pointer = operands.writer(result), operands.reader(pointer, "u64")
    readers = [operands.reader(address, "u64") for address in items(addresses)]
    slots, line = reads(instruction), instruction.line

    def step(state: State) -> None:
        state.require_defined(slots, line)
        pointers = read_pointer(state)
        positions = np.full(pointers.shape, -1, np.int32)
        for position, read in enumerate(readers):
            positions[pointers == read(state)] = position
        if lost := state.lanes.where(positions < 0):
            who, address = state.name_lane(lost.ids[0]).capitalize(), lost.pick(pointers)[0]
            message = f"{who} calls address {address:#x}, where there is no `__device__` function of this type."
            advice = (
                "Take a function's address in device code, and construct an object with virtual functions there too. "
                "The host's addresses of functions mean nothing on a GPU."
            )
            raise state.halt(Finding("invalid_pointer", line, message, advice))
        write(state, positions, None)

    return step


def _trap(instruction: Instruction, operands: Operands) -> Step:
    def trap(state: State) -> None:
        message = f"{state.name_lane(state.lanes.ids[0]).capitalize()} reaches a trap, which aborts the launch."
        raise state.halt(Finding("launch", instruction.line, message))

    return trap


DECODERS: dict[str, Callable[[Instruction, Operands], Step]] = {"call": _call, "callee": _choose_callee, "trap": _trap}
