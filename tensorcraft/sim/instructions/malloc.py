"""`malloc` and `free` in a kernel, and `checkblock`, which the linker puts before each access that may use a block."""

from collections.abc import Callable

import numpy as np

from tensorcraft.common.arrays import Array
from tensorcraft.findings import Finding
from tensorcraft.sim.instructions.decoding import address_reader
from tensorcraft.sim.linked import Instruction
from tensorcraft.sim.malloc_pool import ALIGNMENT
from tensorcraft.sim.state import Operands, State, Step

_COST_OF_A_CALL = 5000  # for each thread, against the budget
_COST_OF_A_BYTE = 100  # of a block, for its shadow memory


def allocate(state: State, line: int, sizes: Array, alignments: Array | None = None) -> Array:
    """A thread gets a null pointer if its block would take the pool over its limit."""
    pool, limit = state.memory.heap.malloc_pool, state.memory.heap.limits.malloc
    addresses = np.zeros(len(sizes), np.uint64)
    for position, size in enumerate(sizes.tolist()):
        alignment = ALIGNMENT if alignments is None else max(ALIGNMENT, int(alignments[position]))
        if max(pool.bytes_in_use + size, alignment) <= limit:
            addresses[position] = pool.allocate(size, alignment)
            state.spent += _COST_OF_A_BYTE * size
    state.spent += _COST_OF_A_CALL * len(sizes)
    return addresses


def free(state: State, line: int, addresses: Array) -> None:
    pool = state.memory.heap.malloc_pool
    for lane, address, number in zip(state.lanes.ids, addresses, pool.find(addresses.view(np.int64)), strict=True):
        block = pool.blocks[number]
        if address != block["base"]:
            message = f"{_who(state, lane)} frees {address:#x}, which no kernel got from `malloc` or `new`."
            advice = "Free the same pointer that was returned. Memory from `cudaMalloc` needs `cudaFree`, on the host."
            raise state.halt(Finding("invalid_pointer", line, message, advice))
        if block["is_freed"]:
            message = f"{_who(state, lane)} frees a block of {block['size']:,} bytes that has been freed already."
            raise state.halt(Finding("use_after_free", line, message, "Only one thread must free a block, and once."))
        if address:
            pool.free(number)
    state.spent += _COST_OF_A_CALL * len(addresses)


def _who(state: State, lane: int) -> str:
    return state.name_lane(lane).capitalize()


def _check(instruction: Instruction, operands: Operands) -> Step:
    """`checkblock.verb [address], width`"""
    place, width_operand = instruction.operands
    (verb,), line = instruction.modifiers, instruction.line
    read_address, read_width = address_reader(place, operands, line), operands.reader(width_operand, "s64")

    def step(state: State) -> None:
        pool, addresses = state.memory.heap.malloc_pool, state.lanes.pick(read_address(state))
        numbers = pool.find(addresses)
        if not numbers.any():
            return
        blocks, width = pool.blocks[numbers], read_width(state).item()
        offsets = addresses - blocks["base"]
        is_faulty = (numbers > 0) & ((offsets < 0) | (offsets + width > blocks["size"]) | (blocks["is_freed"] != 0))
        if is_faulty.any():
            first = int(is_faulty.argmax())
            action = (
                f"{_who(state, state.lanes.ids[first])} {verb} {width} {'byte' if width == 1 else 'bytes'} at offset "
                f"{offsets[first]} of a block from `malloc` or `new`"
            )
            if blocks["is_freed"][first]:
                advice = "Free memory only after its last use."
                raise state.halt(Finding("use_after_free", line, f"{action}, which has been freed.", advice))
            message = f"{action}, which has {blocks['size'][first]:,} bytes."
            raise state.halt(Finding("out_of_bounds", line, message, "`malloc` counts bytes, and not elements."))

    return step


DECODERS: dict[str, Callable[[Instruction, Operands], Step]] = {"checkblock": _check}
