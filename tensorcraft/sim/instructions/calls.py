"""What a kernel calls in the CUDA runtime: `printf`, `assert` and traps."""

from collections.abc import Callable

from tensorcraft.findings import Finding
from tensorcraft.sim.instructions import printf
from tensorcraft.sim.linked import Instruction, Word, items
from tensorcraft.sim.ptx import Variable
from tensorcraft.sim.state import Operands, State, Step
from tensorcraft.sim.values import Unsupported

MAX_PRINTS = 1000
_MAX_STRING_BYTES = 4096


def _bytes_at(state: State, lane: int, address: int, size: int) -> bytes:
    region = state.memory.region_at(address)
    if region is None or not 0 <= (offset := address - region.base) < region.size:
        return bytes(size)
    copy = {"local": lane, "shared": lane // state.geometry.width}.get(region.space, 0)
    start = copy * region.stride
    return region.data[start + offset : start + min(offset + size, region.size)].tobytes().ljust(size, b"\0")


def _string_at(state: State, lane: int, address: int) -> bytes:
    return _bytes_at(state, lane, address, _MAX_STRING_BYTES).partition(b"\0")[0]


def _arguments(state: State, instruction: Instruction, lane: int) -> list[int]:
    variables = [item for item in items(instruction.operands[-1]) if isinstance(item, Variable)]
    addresses = [state.memory.addresses[variable.name] for variable in variables]
    return [int.from_bytes(_bytes_at(state, lane, address, 8), "little") for address in addresses]


def _format(state: State, lane: int, template: int, arguments: int) -> str:
    """Format one `printf`, given the addresses of its format string and of its arguments."""
    return printf.formatted(
        _string_at(state, lane, template),
        read_arguments=lambda offset, size: _bytes_at(state, lane, arguments + offset, size),
        string_at=lambda address: _string_at(state, lane, address),
    )


def _call(instruction: Instruction, operands: Operands) -> Step:
    name = next((operand.text for operand in instruction.operands if isinstance(operand, Word)), "")

    def print_lines(state: State) -> None:
        for lane in state.lanes.ids[: MAX_PRINTS + 1 - len(state.printed)].tolist():
            too_many = len(state.printed) == MAX_PRINTS
            text = _format(state, lane, *_arguments(state, instruction, lane))
            state.printed.append(f"(only the first {MAX_PRINTS} printf calls are shown)\n" if too_many else text)

    def fail_assertion(state: State) -> None:
        lane = int(state.lanes.ids[0])
        claim = _string_at(state, lane, _arguments(state, instruction, lane)[0]).decode(errors="replace")
        raise state.halt(Finding("launch", instruction.line, f"`assert({claim})` fails in {state.name_lane(lane)}."))

    if name in ("vprintf", "__assertfail") and not all(
        isinstance(argument, Variable) for argument in items(instruction.operands[-1])
    ):
        raise Unsupported(f"the call of `{name}` with its arguments in registers")
    if name == "vprintf":
        return print_lines
    if name == "__assertfail":
        return fail_assertion
    raise Unsupported(f"the call of `{name}` (recursive, indirect or into the runtime)")


def _trap(instruction: Instruction, operands: Operands) -> Step:
    def trap(state: State) -> None:
        message = f"{state.name_lane(state.lanes.ids[0]).capitalize()} reaches a trap, which aborts the launch."
        raise state.halt(Finding("launch", instruction.line, message))

    return trap


DECODERS: dict[str, Callable[[Instruction, Operands], Step]] = {"call": _call, "trap": _trap}
