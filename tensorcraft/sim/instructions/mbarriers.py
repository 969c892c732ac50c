"""The `mbarrier` instructions: barriers in shared memory that count arrivals and bytes.

The state of a barrier is a `PhasedBarrier` in `state.pending`. Its bytes in shared memory serve only to check the
address, and to find races with the initialization. An arrival is a release, and a successful wait is an acquire.
"""

from collections.abc import Callable
from itertools import compress

import numpy as np

from tensorcraft.common.arrays import Array
from tensorcraft.findings import Finding
from tensorcraft.sim import access, transfer
from tensorcraft.sim.clocks import AGENTS, View, join
from tensorcraft.sim.instructions.decoding import address_reader, refusal
from tensorcraft.sim.lane_groups import LaneGroups
from tensorcraft.sim.lanes import Lanes
from tensorcraft.sim.linked import Instruction
from tensorcraft.sim.memory import SHARED_ADDRESS_LIMIT, Access
from tensorcraft.sim.order import Strength
from tensorcraft.sim.pending import PhasedBarrier, Transfer
from tensorcraft.sim.state import Halt, Operands, State, Step
from tensorcraft.sim.values import uniform

_MBARRIER_BYTES = 8


def _resolve(state: State, lanes: Lanes, addresses: Array, line: int) -> list[Access]:
    targets = access.resolve_for(state, lanes, addresses, _MBARRIER_BYTES, 1, line, "uses as an mbarrier")
    if sum(target.lanes.count for target in targets if target.region.space == "shared") != lanes.count:
        raise state.halt(Finding("out_of_bounds", line, "An mbarrier must lie in shared memory."))
    return targets


def _by_barrier(targets: list[Access]) -> tuple[LaneGroups, list[tuple[int, int]]]:
    """The lanes that use each distinct barrier, and its key: its block and its address."""
    ids = np.concatenate([target.lanes.ids for target in targets])
    keys = np.concatenate(
        [target.blocks * SHARED_ADDRESS_LIMIT + (target.offsets + target.region.base) for target in targets]
    )
    users = LaneGroups(ids, keys)
    return users, [divmod(key, SHARED_ADDRESS_LIMIT) for key in users.firsts(keys)]


def barriers_at(state: State, lanes: Lanes, addresses: Array, line: int) -> tuple[LaneGroups, list[PhasedBarrier]]:
    """The lanes that use each distinct barrier, and the barriers. An uninitialized one halts the launch."""
    targets = _resolve(state, lanes, addresses, line)
    for target in targets:
        access.check_read(state, target, Strength.DEVICE)  # the initialization must happen before this use
    users, keys = _by_barrier(targets)
    for group, key in enumerate(keys):
        if key not in state.pending.mbarriers:
            raise _not_initialized(state, int(users[group][0]), line)
    return users, [state.pending.mbarriers[key] for key in keys]


def _not_initialized(state: State, lane: int, line: int) -> Halt:
    message = f"{state.name_lane(lane).capitalize()} uses an mbarrier that has not been initialized."
    return state.halt(Finding("barrier", line, message, "One thread initializes it; a barrier then tells the rest."))


def require_published(state: State, barrier: PhasedBarrier, line: int) -> None:
    """TMA is about to use the barrier, and is no part of the thread that initialized it."""
    if barrier in state.pending.unpublished:
        _, init_line = state.pending.unpublished[barrier]
        message = (
            f"This copy signals an mbarrier that line {init_line} initializes, and nothing has published it since."
        )
        advice = "TMA may not see the initialization yet. Call `tc::publish_barriers` after `init`, in every thread."
        state.report(Finding("race", line, message, advice, init_line))


def _initialize(instruction: Instruction, operands: Operands) -> Step:
    address_operand, count_operand = instruction.operands
    read_address = address_reader(address_operand, operands, instruction.line)
    read_count = operands.reader(count_operand, "u32")

    def step(state: State) -> None:
        lanes = state.lanes
        pending = state.pending
        address = read_address(state)
        counts = lanes.expand(read_count(state))
        # Several threads may initialize one barrier, like any variable, if they give it the same value.
        access.store(state, address, counts[:, :, None].astype(np.uint64), None, instruction.line)
        users, keys = _by_barrier(_resolve(state, lanes, lanes.pick(address), instruction.line))
        for (block, place), lane in zip(keys, users.first_ids.tolist(), strict=True):
            cluster = block // state.cluster_size
            barrier = PhasedBarrier(block, expected=int(counts.flat[lane]), agent=pending.agents[cluster] % AGENTS)
            pending.agents[cluster] += 1
            pending.mbarriers[block, place] = barrier
            pending.unpublished[barrier] = (lane, instruction.line)

    return step


def _signal(instruction: Instruction, operands: Operands) -> Step:
    """`arrive`, `arrive_drop`, `expect_tx`, `complete_tx` and `arrive.expect_tx`.

    The optional last operand is an amount: of bytes in the `_tx` forms, and of arrivals in the others.
    """
    arrives = instruction.modifiers[0].startswith("arrive")
    relaxed = "relaxed" in instruction.modifiers
    drops = instruction.modifiers[0] == "arrive_drop"
    # An arrival has a result as its first operand: a token for the present phase.
    address_operand, *amount = instruction.operands[1:] if arrives else instruction.operands
    bytes_sign = {"expect_tx": 1, "complete_tx": -1, None: 0}[instruction.choice("expect_tx", "complete_tx")]
    read_address = address_reader(address_operand, operands, instruction.line)
    read_amount = operands.reader(amount[0], "u32") if amount else lambda state: uniform(1, np.dtype(np.uint32))
    write_token = operands.writer(instruction.operands[0])

    def step(state: State) -> None:
        lanes = state.lanes
        users, barriers = barriers_at(state, lanes, lanes.pick(read_address(state)), instruction.line)
        amounts = lanes.expand(read_amount(state)).reshape(-1)
        totals = np.add.reduceat(amounts[users.ids], users.starts, dtype=np.int64).tolist()
        if arrives:
            tokens = np.zeros(lanes.mask.size, np.uint64)
            tokens[users.ids] = users.for_each_lane([barrier.phase for barrier in barriers])
            write_token(state, tokens.reshape(lanes.mask.shape), None)
            state.pending.has_unordered_arrivals |= relaxed
            views = state.races.clocks.release(users, relaxed)
        for group, (barrier, total) in enumerate(zip(barriers, totals, strict=True)):
            ids = users[group]
            arrivals = 0
            if arrives:
                arrivals = len(ids) if bytes_sign else total
            if barrier.arrivals + arrivals > barrier.expected:
                raise state.halt(_too_many_arrivals(state, barrier, ids, arrivals, instruction.line))
            if arrives:
                _require_a_wait_first(state, barrier, int(ids[0]), views[group], arrivals, instruction.line)
                barrier.view = join(barrier.view, views[group])
            if drops:  # this phase and all later ones expect fewer arrivals
                barrier.expected -= arrivals
                arrivals = 0
            barrier.update(arrivals, bytes_due=bytes_sign * total)
        state.progress += 1

    return step


def _require_a_wait_first(
    state: State, barrier: PhasedBarrier, lane: int, view: View, arrivals: int, line: int
) -> None:
    """A parity names only the last completed phase. A thread that comes to its wait a phase late waits for ever."""
    if not barrier.waits or barrier.has_later_arrival or state.pending.has_unordered_arrivals:
        return
    barrier.has_later_arrival = any(state.races.clocks.has_seen_any(view, lane, wait) for wait in barrier.waits)
    completes = barrier.arrivals + arrivals >= barrier.expected and not barrier.incoming
    if completes and not barrier.has_later_arrival:
        message = (
            f"{state.name_lane(lane).capitalize()} completes phase {barrier.phase} of an mbarrier, and nothing makes "
            "the wait for the phase before come first. If that wait is late, it never ends."
        )
        advice = "Arrive only when the waiting side has had its turn. In a ring, check which stage is being released."
        state.report(Finding("barrier", line, message, advice))


def _too_many_arrivals(state: State, barrier: PhasedBarrier, ids: Array, arrivals: int, line: int) -> Finding:
    who = state.name_lane(ids[0]).capitalize() + (f" and {len(ids) - 1} more arrive" if len(ids) > 1 else " arrives")
    message = (
        f"{who} at an mbarrier. That makes {barrier.arrivals + arrivals} arrivals in phase {barrier.phase}, "
        f"which expects {barrier.expected}."
    )
    advice = (
        "Every call counts as an arrival, whether from another lane or again from the same one. "
        "Let only the chosen lanes call, once in each phase, or give `init` the number of calls."
    )
    return Finding("barrier", line, message, advice)


def _wait(instruction: Instruction, operands: Operands) -> Step:
    """`try_wait` and `test_wait`. Neither blocks: the result says whether the awaited phase is complete."""
    result, address_operand, awaited = instruction.operands[:3]
    line = instruction.line
    read_address = address_reader(address_operand, operands, line)
    write_result = operands.writer(result)
    read_awaited = operands.reader(awaited, "u32")  # a parity or a token; the simulator's token is the phase's number

    def step(state: State) -> None:
        lanes = state.lanes
        users, barriers = barriers_at(state, lanes, lanes.pick(read_address(state)), line)
        parities = lanes.expand(read_awaited(state) & 1).reshape(-1)[users.ids]
        # A copy completes as late as it may, which is when a wait needs it. That exposes every missing wait.
        while True:
            fails = parities == users.for_each_lane([barrier.phase % 2 for barrier in barriers])
            has_failed = np.logical_or.reduceat(fails, users.starts).tolist()
            needed = [barrier for barrier in compress(barriers, has_failed) if barrier.incoming]
            if not needed:
                break
            _complete_oldest_copies(state, needed)
        if not fails.all():
            _pass(state, users, barriers, ~fails, line)
        if any(has_failed):
            state.polled = True
            if line not in state.failed_waits:
                barrier = barriers[has_failed.index(True)]
                state.failed_waits[line] = _endless_wait(state, barrier, users.ids[fails], line)
        completed = np.zeros(lanes.mask.size, bool)
        completed[users.ids] = ~fails
        write_result(state, completed.reshape(lanes.mask.shape), None)

    return step


def _pass(state: State, users: LaneGroups, barriers: list[PhasedBarrier], passes: Array, line: int) -> None:
    """The waits of some of the barriers' users have succeeded."""
    if not passes.all():
        groups = users.for_each_lane(np.arange(len(users)))[passes]
        users = LaneGroups(users.ids[passes], groups)
        barriers = [barriers[group] for group in users.firsts(groups)]
    clocks = state.races.clocks
    for barrier, first, moments in zip(barriers, users.first_ids.tolist(), clocks.moments(users), strict=True):
        if barrier.phase == 0 or first in barrier.waiters:
            barrier.repeated_wait = line
        barrier.waiters.add(first)
        barrier.waits.append(moments)
    clocks.acquire(users, [barrier.published for barrier in barriers])


def _complete_oldest_copies(state: State, barriers: list[PhasedBarrier]) -> None:
    """One copy of each barrier. The parts of a transfer that signals several of them are finished together."""
    parts: dict[tuple[Transfer, int], list[Array]] = {}  # by the transfer and its agent's stamp
    for barrier in barriers:
        copy = barrier.incoming.pop(0)
        stamp, barrier.view = state.races.clocks.release_agent(barrier.block, barrier.agent, barrier.view)
        for whole, lanes in copy.parts:
            if lanes is None:
                transfer.finish(state, [whole], stamp)
            else:
                parts.setdefault((whole, stamp), []).append(lanes)
        barrier.update(copy.arrivals, bytes_due=-copy.size)
    for (whole, stamp), ids in parts.items():
        transfer.finish(state, [whole.of_lanes(np.concatenate(ids))], stamp)
    transfer.recount_copies(state)


def _endless_wait(state: State, barrier: PhasedBarrier, ids: Array, line: int) -> Finding:
    """The finding that the scheduler reports if this wait keeps failing while nothing else changes."""
    due = f"{abs(barrier.bytes_due):,} bytes {'fewer' if barrier.bytes_due > 0 else 'more'} than expected"
    had = f"{barrier.arrivals} of its {barrier.expected} arrivals"
    if barrier.bytes_due:
        had += f" and {due}"
    who = state.name_lane(ids[0]).capitalize()
    message = f"{who} waits for ever on phase {barrier.phase} of an mbarrier, which has had {had}."
    if barrier.bytes_due:
        advice = "The bytes that the barrier is told to expect must equal those of all the copies that signal it."
    elif barrier.arrivals:
        advice = "Compare the count given to `init` with the number of threads that arrive in each phase."
    else:
        advice = (
            "Nothing has arrived in this phase. Either an arrival is missing, or the parity names a phase too late: "
            "a new barrier is in phase 0, and a wait for parity 1 returns at once."
        )
    return Finding("barrier", line, message, advice)


def _decode(instruction: Instruction, operands: Operands) -> Step:
    operation = instruction.modifiers[0]
    if operation == "init":
        return _initialize(instruction, operands)
    if operation in ("arrive", "arrive_drop", "expect_tx", "complete_tx"):
        return _signal(instruction, operands)
    if operation in ("try_wait", "test_wait"):
        return _wait(instruction, operands)
    if operation == "inval":
        return lambda state: None
    raise refusal(instruction)


DECODERS: dict[str, Callable[[Instruction, Operands], Step]] = {"mbarrier": _decode}
