"""The 128-bit exchange and compare-and-swap. Their operands are pairs of 64-bit registers: see lowering.py."""

from collections.abc import Callable

import numpy as np

from tensorcraft.sim import access
from tensorcraft.sim.flow import reads
from tensorcraft.sim.instructions import flags, loads_and_stores
from tensorcraft.sim.instructions.decoding import address_reader
from tensorcraft.sim.linked import Instruction
from tensorcraft.sim.matrix import Registers
from tensorcraft.sim.state import Operands, State, Step

_HALF_BYTES = 8
_COST_OF_A_LANE = 3000  # against the budget; the lanes go one after another


def _atomic(instruction: Instruction, operands: Operands) -> Step:
    is_wide = instruction.choice("exch", "cas") and instruction.choice("v2")
    return (_swap if is_wide else loads_and_stores.DECODERS["atom"])(instruction, operands)


def _swap(instruction: Instruction, operands: Operands) -> Step:
    result, place, *sources = instruction.operands
    slots, line = reads(instruction), instruction.line
    read_address = address_reader(place, operands, line)
    results, *arguments = (Registers(pair, operands, _HALF_BYTES) for pair in (result, *sources))
    compares = "cas" in instruction.modifiers

    def step(state: State) -> None:
        if state.counters:
            state.counters.lines[line].atomics += state.lanes.count
        state.require_defined(slots, line)
        values = [argument.read(state, line)[0].reshape(-1, 2) for argument in arguments]
        previous = np.zeros_like(values[0])
        for target in access.resolve(state, read_address(state), _HALF_BYTES, 2, line, "updates"):
            target.region.uses.add("reads")
            if (origins := state.origins.load(target)) is not None:
                for finding in state.origins.findings(origins):
                    state.report(finding)
            rows, indices = target.region.rows(_HALF_BYTES, 2), target.index.tolist()
            cells = {index: rows[index] for index in indices}
            for lane, index in zip(target.lanes.ids, indices, strict=True):
                previous[lane] = cells[index]
                if not compares or (cells[index] == values[0][lane]).all():
                    cells[index] = values[-1][lane]
            access.write(state, target, np.array([cells[index] for index in indices]), None, instruction.strength)
            flags.synchronize_through(state, target, instruction, reads=True)
        state.spent += _COST_OF_A_LANE * state.lanes.count
        results.write(state, previous.reshape(*state.lanes.mask.shape, 2), None)
        state.polled = True

    return step


DECODERS: dict[str, Callable[[Instruction, Operands], Step]] = {"atom": _atomic}
