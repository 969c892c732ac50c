"""Find the instructions whose values decide no address and no branch. A run that only records can leave them out.

That is most of a kernel: its arithmetic, and the data of its loads and stores. Such a run is many times faster, and
takes the same paths and the same addresses as a whole one.
"""

from collections import defaultdict

from tensorcraft.common.hardware import WARP
from tensorcraft.sim import access, flow
from tensorcraft.sim.instructions.decoding import address_reader
from tensorcraft.sim.linked import COLLECTIVES, Address, Instruction, items, registers_in
from tensorcraft.sim.order import Strength
from tensorcraft.sim.state import Operands, State, Step
from tensorcraft.sim.values import TYPES

_LOADS, _STORES = ("ld", "ldu", "ldmatrix"), ("st", "stmatrix")
_SPACES = ("global", "shared", "local")
_HAVE_EFFECTS = {"atom", "mbarrier", "call", "callee", "wmma", "tex", "tld4", *COLLECTIVES} - {"shfl"}
_MATRIX_ROWS, _MATRIX_ROW_BYTES = 8, 16  # of `ldmatrix` and `stmatrix`


def without_influence(code: list[Instruction]) -> set[int]:
    """The `id`s of those instructions."""
    writers = defaultdict(list)
    for instruction in code:
        for slot in flow.writes(instruction):
            writers[slot].append(instruction)
    optional = {id(instruction) for instruction in code if _only_makes_values(instruction)}
    needed = [instruction for instruction in code if id(instruction) not in optional]
    slots = [slot for instruction in code if _is_access(instruction) for slot in _deciding_slots(instruction)]
    spaces_read: set[str] = set()
    while needed or slots:
        if slots:
            sources = writers.pop(slots.pop(), [])
        else:
            instruction = needed.pop()
            slots += flow.reads(instruction)
            # A value that matters may have come through memory, from any store to the same state space.
            is_reader = instruction.name in (*_LOADS, "atom")
            spaces = _spaces_of(instruction) - spaces_read if is_reader else set()
            spaces_read |= spaces
            sources = [item for item in code if item.name in _STORES and _spaces_of(item) & spaces] if spaces else []
        needed += [source for source in sources if id(source) in optional]
        optional -= set(map(id, sources))
    return optional


def step_without_values(instruction: Instruction, operands: Operands) -> Step | None:
    """An access still has its addresses checked and recorded. Any other instruction needs no step."""
    if not _is_access(instruction) or instruction.choice("param", "const"):
        return None
    is_store = instruction.name in _STORES
    data, place = instruction.operands[1::-1] if is_store else instruction.operands[:2]
    read_address = address_reader(place, operands, instruction.line)
    if instruction.name.endswith("matrix"):
        item_size, count, lanes_with_addresses = _MATRIX_ROW_BYTES, 1, _MATRIX_ROWS * len(items(data))
    else:
        item_size, count, lanes_with_addresses = TYPES[instruction.types[0]].itemsize, len(items(data)), WARP
    verb = "writes" if is_store else "reads"

    def step(state: State) -> None:
        lanes = state.lanes
        if state.recording is None or state.recording.counted_without_addresses(lanes):
            return
        if lanes_with_addresses < WARP:
            lanes = lanes.where(state.special["%laneid"] < lanes_with_addresses) or lanes
        addresses = lanes.pick(read_address(state))
        for part in access.resolve_for(state, lanes, addresses, item_size, count, instruction.line, verb):
            state.count_access(part, is_store)

    return step


def _only_makes_values(instruction: Instruction) -> bool:
    if _is_access(instruction):  # but a flag or a lock is seen by other threads
        return instruction.strength == Strength.WEAK and not instruction.choice("volatile", "async")
    if instruction.opcode.startswith("wmma.mma"):
        return True
    return bool(flow.writes(instruction)) and instruction.name not in _HAVE_EFFECTS


def _is_access(instruction: Instruction) -> bool:
    return instruction.name in (*_LOADS, *_STORES)


def _deciding_slots(instruction: Instruction) -> list[int]:
    """Of an access: the registers of its address and of its guard."""
    places = [operand for operand in instruction.operands if isinstance(operand, Address)]
    return [slot for operand in (*places, instruction.guard) for slot in registers_in(operand)]


def _spaces_of(instruction: Instruction) -> set[str]:
    """A generic address may be in any state space."""
    named = {word.partition("::")[0] for word in instruction.modifiers}
    return named & {"param", "const", *_SPACES} or set(_SPACES)
