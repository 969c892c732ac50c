"""Begin and finish asynchronous accesses to shared memory. A conflicting access in between is reported as a race."""

from collections.abc import Iterable

import numpy as np

from tensorcraft.common.arrays import Array
from tensorcraft.sim import access
from tensorcraft.sim.memory import Access
from tensorcraft.sim.order import Strength
from tensorcraft.sim.pending import Transfer
from tensorcraft.sim.state import State


def begin_write(state: State, target: Access, items: Array, origins: Array | None, strength: Strength) -> Transfer:
    state.pending.issued.add((target.region, target.line, True))
    access.check_write(state, target, strength, changes=np.ones(len(items), bool))
    state.count_access(target, is_store=True, items=items, origins=origins)
    transfer = Transfer(target, strength, items, origins)
    state.pending.begin(transfer)
    return transfer


def begin_read(state: State, source: Access) -> Transfer:
    state.pending.issued.add((source.region, source.line, False))
    transfer = Transfer(source, Strength.ASYNC)
    state.pending.begin(transfer)
    return transfer


def finish(state: State, transfers: Iterable[Transfer], stamp: int | None = None) -> None:
    """Complete these transfers. For the race detector, their accesses happen at this moment.

    They are attributed to the threads that issued them, unless a write is given the `stamp` of an mbarrier's agent.
    """
    for transfer in transfers:
        target = transfer.access
        state.pending.end(transfer)
        if transfer.items is None:
            state.races.note_reader(target, transfer.strength)
        else:
            target.region.rows(target.item_size, target.count)[target.index] = transfer.items
            state.origins.store(target, transfer.origins)
            state.races.note_writer(target, transfer.strength, stamp)
        state.progress += 1


def recount_copies(state: State) -> None:
    """Call it when copies have started or completed, so that the counters know which arithmetic overlaps one."""
    if state.counters:
        blocks = len(state.blocks)
        multiplying = state.pending.groups["wgmma"].blocks_waiting(blocks)
        state.counters.copies_in_flight(state.pending.blocks_loading(blocks), multiplying)
