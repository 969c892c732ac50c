"""The instruction tables: each module maps opcodes to functions that decode an instruction into a step."""

from collections.abc import Callable

from tensorcraft.sim.instructions import (
    arithmetic,
    calls,
    collectives,
    copies,
    flags,
    loads_and_stores,
    logic,
    malloc,
    matrices,
    mbarriers,
    signals,
    stack,
    surfaces,
    texture_fetches,
    warpgroups,
    wide_atomics,
)
from tensorcraft.sim.linked import Instruction
from tensorcraft.sim.state import Operands, Step

DECODERS: dict[str, Callable[[Instruction, Operands], Step]] = {
    **arithmetic.DECODERS,
    **logic.DECODERS,  # it passes all but predicates on to arithmetic
    **loads_and_stores.DECODERS,
    **wide_atomics.DECODERS,  # it passes the other atomics on to loads_and_stores
    **flags.DECODERS,
    **collectives.DECODERS,
    **calls.DECODERS,
    **stack.DECODERS,
    **malloc.DECODERS,
    **signals.DECODERS,
    **mbarriers.DECODERS,
    **copies.DECODERS,
    **matrices.DECODERS,
    **warpgroups.DECODERS,
    **texture_fetches.DECODERS,
    **surfaces.DECODERS,
}
