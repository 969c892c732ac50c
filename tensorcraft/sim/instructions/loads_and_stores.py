"""Loads, stores and atomics."""

from collections.abc import Callable
from dataclasses import replace
from itertools import accumulate

import numpy as np

from tensorcraft.common.arrays import FLOATS, UNSIGNED, Array
from tensorcraft.sim import access
from tensorcraft.sim.instructions import flags
from tensorcraft.sim.instructions.decoding import Function, address_reader, refusal
from tensorcraft.sim.instructions.integers import REDUCTIONS
from tensorcraft.sim.lanes import put_rows
from tensorcraft.sim.linked import Address, Instruction, Register, items, registers_in
from tensorcraft.sim.memory import RANK_BITS, RANK_SHIFT
from tensorcraft.sim.order import Strength
from tensorcraft.sim.ptx import Variable
from tensorcraft.sim.state import Operands, State, Step
from tensorcraft.sim.values import TYPES

ACCESSES = ("ld", "ldu", "st", "atom", "red")


def _item_kind(instruction: Instruction) -> str:
    if not instruction.types or "async" in instruction.modifiers:
        raise refusal(instruction)
    return instruction.types[0]


def _load(instruction: Instruction, operands: Operands) -> Step:
    results, place = instruction.operands[:2]
    dtype, line = TYPES[_item_kind(instruction)], instruction.line
    writers = [operands.writer(result) for result in items(results)]

    if isinstance(place, Address) and isinstance(place.base, Variable) and place.base.space == "param":
        name, offset = place.base.name, place.offset

        def load_parameter(state: State) -> None:
            values = np.frombuffer(state.memory.parameters[name].data.data, dtype, len(writers), offset)
            for write, value in zip(writers, values.reshape(-1, 1, 1), strict=True):
                write(state, value, None)

        return load_parameter

    read_address = address_reader(place, operands, line)
    strength = instruction.strength
    polls = strength >= Strength.BLOCK or (strength == Strength.WEAK and "volatile" in instruction.modifiers)

    def load(state: State) -> None:
        sources = access.resolve(state, read_address(state), dtype.itemsize, len(writers), line, "reads")
        values, origins = access.gather(state, sources, dtype.itemsize, len(writers), strength)
        values = values.view(dtype)
        for item, write in enumerate(writers):
            write(state, values[:, :, item], None if origins is None else origins[:, :, item])
        if polls:
            state.polled = True
            for source in sources:
                flags.synchronize_through(state, source, instruction, reads=True)

    return load


def _store(instruction: Instruction, operands: Operands) -> Step:
    place, sources = instruction.operands[:2]
    kind, line = _item_kind(instruction), instruction.line
    raw = UNSIGNED[TYPES[kind].itemsize]
    read_address = address_reader(place, operands, line)
    readers = [operands.reader(source, kind) for source in items(sources)]
    slots = [list(registers_in(source)) for source in items(sources)]

    def store(state: State) -> None:
        values = np.empty((*state.lanes.mask.shape, len(readers)), raw)
        origins = None
        for item, read in enumerate(readers):
            values[:, :, item] = read(state).view(raw)
            if (found := state.origins.of(slots[item], state.lanes, line)) is not None:
                origins = np.zeros(values.shape, np.uint16) if origins is None else origins
                origins[:, :, item] = found
        for target in access.store(state, read_address(state), values, origins, line, instruction.strength):
            flags.synchronize_through(state, target, instruction, reads=False)

    return store


# These have no branches, so that they take Python's integers as well as arrays.
_ATOMICS: dict[str, Function] = {
    **REDUCTIONS,
    "exch": lambda old, new: new,
    "cas": lambda old, expected, new: (old == expected) * new + (old != expected) * old,
    "inc": lambda old, limit: (old < limit) * (old + 1),
    "dec": lambda old, limit: limit - ((old > 0) & (old <= limit)) * (limit - old + 1),
}
_COST_OF_A_SERIAL_STEP = 5000  # against the budget


def _atomic(instruction: Instruction, operands: Operands) -> Step:
    has_result = instruction.name == "atom"
    place, *sources = instruction.operands[1:] if has_result else instruction.operands
    kind, line = _item_kind(instruction), instruction.line
    operation = instruction.choice(*_ATOMICS)
    if operation is None:
        raise refusal(instruction)
    if vector := instruction.choice("v2", "v4", "v8"):
        return _atomic_by_element(instruction, operands, vector)
    dtype = FLOATS.get(kind.removesuffix("x2")) or TYPES[kind]
    size = TYPES[kind].itemsize
    read_address = address_reader(place, operands, line)
    readers = [operands.reader(source, kind) for source in sources[: 2 if operation == "cas" else 1]]
    slots = [slot for source in sources for slot in registers_in(source)]
    result = instruction.operands[0]
    write = operands.writer(result) if isinstance(result, Register) and result.slot in operands.needed else None
    is_reduction = write is None and not instruction.choice("exch", "cas", "acquire", "release", "acq_rel")

    def step(state: State) -> None:
        if state.counters:
            state.counters.lines[instruction.line].atomics += state.lanes.count
        state.require_defined(slots, line)
        previous = np.zeros(state.lanes.mask.shape, UNSIGNED[size])
        for target in access.resolve(state, read_address(state), size, 1, line, "updates"):
            target.region.uses.add("reads")
            current = target.take(target.region.rows(size, 1))
            origins = state.origins.load(target)
            for finding in [] if origins is None else state.origins.findings(origins):
                state.report(finding)
            arguments = [target.lanes.pick(read(state))[:, None].view(dtype) for read in readers]
            seen, final, serial_steps = _serialize(_ATOMICS[operation], target.index, current.view(dtype), arguments)
            state.spent += serial_steps * _COST_OF_A_SERIAL_STEP
            access.write(state, target, final.view(current.dtype), None, instruction.strength, is_reduction)
            flags.synchronize_through(state, target, instruction, reads=has_result)
            if write:
                previous[target.lanes.mask] = seen.view(current.dtype)[:, 0]
        if write:
            write(state, previous, None)
            state.polled = True

    return step


def _atomic_by_element(instruction: Instruction, operands: Operands, vector: str) -> Step:
    """A vector atomic is one scalar atomic for each element."""
    *results, place, sources = instruction.operands
    assert isinstance(place, Address)
    opcode, size = instruction.opcode.replace(f".{vector}", ""), TYPES[instruction.types[0]].itemsize
    steps = []
    for number, source in enumerate(items(sources)):
        parts = [
            *(items(group)[number] for group in results),
            Address(place.base, place.offset + number * size),
            source,
        ]
        steps.append(_atomic(replace(instruction, opcode=opcode, operands=parts, guard=None), operands))

    def step(state: State) -> None:
        for update in steps:
            update(state)

    return step


def _serialize(function: Function, index: Array, current: Array, arguments: list[Array]) -> tuple[Array, Array, int]:
    """Apply an atomic operation so that lanes with the same address go one after another.

    Return the old value that each lane saw, the final value at each lane's address, and the number of serial steps.
    """
    keys = index - index.min()
    order = np.argsort(keys.astype(np.min_scalar_type(keys.max())), kind="stable")  # narrow keys get a radix sort
    ordered = keys[order]
    starts = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1]]))
    sizes = np.diff(starts, append=len(order))
    cells = current.take(order[starts], axis=0)
    seen = np.empty_like(current)
    if isinstance(function, np.ufunc) and len(starts) < sizes.max():
        # Few addresses with many lanes each: one step for each address.
        for group, lanes in enumerate(np.split(order, starts[1:])):
            running = function.accumulate(np.vstack([cells[group], arguments[0][lanes]]), dtype=cells.dtype)
            seen[lanes] = running[:-1]
            cells[group] = running[-1]
        serial_steps = len(starts)
    elif len(starts) == 1 and not isinstance(function, np.ufunc):
        # One address, such as a lock or a counter. Python is faster than NumPy with one number at a time.
        lanes_arguments = zip(*(argument[:, 0].tolist() for argument in arguments), strict=True)
        values = list(accumulate(lanes_arguments, lambda old, new: function(old, *new), initial=cells.item()))
        seen[:, 0], cells[0] = values[:-1], values[-1]
        serial_steps = len(order)
    else:
        # Step i applies the i-th lane of every address.
        serial_steps = int(sizes.max())
        busy = np.arange(len(starts))
        for position in range(serial_steps):
            busy = busy[sizes[busy] > position]
            lanes = order[starts[busy] + position]
            old = cells.take(busy, axis=0)
            put_rows(seen, lanes, old)
            put_rows(cells, busy, function(old, *(argument.take(lanes, axis=0) for argument in arguments)))
    final = np.empty_like(current)
    put_rows(final, order, cells.repeat(sizes, axis=0))
    return seen, final, serial_steps


def _nothing(instruction: Instruction, operands: Operands) -> Step:
    return lambda state: None


def _cache_policy(instruction: Instruction, operands: Operands) -> Step:
    """There are no caches here, so any value will do."""
    write = operands.writer(instruction.operands[0])
    return lambda state: write(state, np.zeros((1, 1), np.int64), None)


def _test_space(instruction: Instruction, operands: Operands) -> Step:
    write, read = operands.writer(instruction.operands[0]), operands.reader(instruction.operands[1], "s64")
    space = instruction.modifiers[0].partition("::")[0]

    def test(state: State) -> None:
        write(state, state.memory.claims(read(state), space), None)

    return test


def _map_to_block(instruction: Instruction, operands: Operands) -> Step:
    """`mapa`: the address of the same shared variable in another block of the cluster."""
    result, address, rank = instruction.operands
    write = operands.writer(result)
    read_address = operands.reader(address, "s64")
    read_rank = operands.reader(rank, "s32")

    def step(state: State) -> None:
        rank_field = (read_rank(state).astype(np.int64) + 1) << RANK_SHIFT if state.cluster_size > 1 else 0
        write(state, (read_address(state) & ~RANK_BITS) | rank_field, None)

    return step


DECODERS: dict[str, Callable[[Instruction, Operands], Step]] = {
    "ld": _load,
    "ldu": _load,
    "st": _store,
    "atom": _atomic,
    "red": _atomic,
    "isspacep": _test_space,
    "createpolicy": _cache_policy,
    "mapa": _map_to_block,
    **dict.fromkeys(("prefetch", "prefetchu", "nanosleep", "setmaxnreg", "griddepcontrol"), _nothing),
}
