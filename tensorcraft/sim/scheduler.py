"""Run one batch of blocks, one basic block at a time.

Basic blocks are numbered by their rank, an order in which only a loop jumps backwards. The scheduler always runs the
basic block of lowest rank that has lanes able to go on. Lanes that are ahead therefore wait for those that are behind,
and lanes that diverged at a branch reconverge where their paths meet.

In this file a `Block` is a basic block, and not a block of threads.
"""

from functools import reduce
from operator import or_

from tensorcraft.findings import Finding
from tensorcraft.sim import race_findings
from tensorcraft.sim.grid_barrier import GridBarrier, branches_on_a_valid_grid, not_cooperative
from tensorcraft.sim.instructions.gates import Gate
from tensorcraft.sim.lanes import Lanes
from tensorcraft.sim.loops import RunningLoop, RunningLoops
from tensorcraft.sim.polling import IdleRounds
from tensorcraft.sim.program import Block, Program
from tensorcraft.sim.restart import Restart
from tensorcraft.sim.skipped_barriers import BARRIER_ADVICE, SkippedBarriers
from tensorcraft.sim.state import Halt, Meeting, State

_COST_OF_A_STEP = 2200  # NumPy's fixed cost for one instruction equals that of this many lanes
_MAX_IDLE_SPINS = 200  # a wait is hopeless after all spinning threads loop this often and nothing changes
_COMPARED_SPINS = 8  # the last of those are compared, for a proof


class OutOfBudget(Exception):
    """The launch has taken more simulated work than its budget allows, or is sure to because it polls for ever."""

    def __init__(self, longest: RunningLoop | None, is_early: bool) -> None:
        self.is_early = is_early  # the budget is not spent yet, but the other batches would need far more
        self.longest = longest  # the unfinished loop with the most rounds


class Scheduler:
    def __init__(self, program: Program, state: State, budget: int, early_budget: int) -> None:
        """`early_budget` limits `typical_cost`, which the launch's other batches are likely to repeat."""
        self._program = program
        self._state = state
        self._budget = budget
        self._early_budget = early_budget
        self.typical_cost = 0  # of the steps that most of the blocks take; a few blocks may do far more
        # Every live lane is in one of these three, under the rank of the basic block that it runs next.
        self._runnable: dict[int, Lanes] = {0: state.live}
        self._waiting: dict[int, Lanes] = {}  # at a gate (see gates.py), for other lanes to arrive
        self._spinning: dict[int, Lanes] = {}  # in a loop that polls memory; these run only when no others can
        self._loops = RunningLoops(program.loops, state)
        self._skipped_barriers = SkippedBarriers(program, state)
        self._idle_spins = 0
        self._last_progress = -1
        self._polls_for_ever = False
        self._idle_rounds: IdleRounds | None = None
        self._grid_barrier = GridBarrier(state) if state.geometry.is_cooperative else None
        self._trapping_branches = frozenset() if self._grid_barrier else branches_on_a_valid_grid(program)

    @property
    def is_stuck(self) -> bool:
        """Whether threads keep polling while nothing changes. A loop may still give up by itself."""
        return self._polls_for_ever or self._idle_spins > _MAX_IDLE_SPINS

    def run(self) -> None:
        state = self._state
        while self._runnable or self._wake():
            rank = min(self._runnable)
            block = self._program.blocks[rank]
            lanes = self._runnable.pop(rank)
            if block.gate:
                lanes = self._pass_gate(rank, block.gate, lanes)
                if not lanes.count:
                    continue
            if self._waiting:
                self._skipped_barriers.check(rank, lanes, self._waiting)
            spent_before = state.spent
            self._execute(rank, block, lanes)
            state.spent += state.races.take_cost()
            if 2 * lanes.count > lanes.mask.size or 2 * lanes.blocks.sum() > len(state.blocks):
                self.typical_cost += state.spent - spent_before
            if state.spent > self._budget or self.typical_cost > self._early_budget:
                raise OutOfBudget(self._loops.longest, is_early=state.spent <= self._budget)
        if self._spinning:  # the batch is abandoned, and says nothing about the cost of others
            self.typical_cost = 0
            return
        for finding in race_findings.of_unfinished_copies(state):
            state.report(finding)

    def _execute(self, rank: int, block: Block, lanes: Lanes) -> None:
        """Run one basic block, and send each lane to its next one."""
        state = self._state
        state.lanes = lanes
        state.spent += block.weight * self._cost_of_a_step(lanes)
        if self._idle_rounds:
            self._idle_rounds.note(rank, lanes)
        if state.recording:
            state.recording.executed(rank, lanes)
        if block.gate:
            block.gate.check(state)
        for segment in block.segments:
            for step in segment.steps:
                step(state)
            if state.counters:
                state.counters.executed(segment.work, lanes)
        if block.exit is None:
            self._send(rank, block.following, lanes)
            return

        # The block ends in a branch. Lanes whose guard predicate is false fall through to the following block.
        line = block.exit.line
        taken = lanes
        not_taken = None
        state.require_defined(block.exit.slots, line)
        if block.exit.read_guard:
            guard = block.exit.read_guard(state)
            chosen = lanes.where(guard)
            if chosen is not lanes:
                not_taken = lanes.where(~guard) if chosen else lanes
            if not_taken:
                self._send(rank, block.following, not_taken)
            if chosen is None:
                return
            taken = chosen
        if not_taken and state.counters:
            state.counters.branch(line, taken, not_taken)
        if block.exit.read_choice:  # `brx`, an indexed branch
            choice = block.exit.read_choice(state)
            for number, target in enumerate(block.exit.targets):
                if choosers := taken.where(choice == number):
                    self._send(rank, target, choosers)
        else:
            self._send(rank, block.exit.targets[0] if block.exit.targets else None, taken)

    def _cost_of_a_step(self, lanes: Lanes) -> int:
        """Blocks whose threads signal each other never cost more than they would in a batch of their own."""
        cost = lanes.mask.size + _COST_OF_A_STEP
        if self._program.runs_by_cluster and not lanes.full:
            clusters = lanes.blocks.reshape(-1, self._state.cluster_size).max(axis=1)
            return min(cost, int(clusters.sum()) * (lanes.mask.size // len(clusters) + _COST_OF_A_STEP))
        return cost

    def _send(self, source: int, target: int | None, lanes: Lanes) -> None:
        """Move lanes from the basic block of rank `source` to that of rank `target`. With no target, they exit."""
        state = self._state
        if (source, target) in self._trapping_branches:
            raise state.halt(not_cooperative(self._program.graph[source].code[-1].line))
        if target is None:
            state.live = Lanes(state.live.mask & ~lanes.mask)
        elif target > source:
            self._skipped_barriers.note_jump(source, target, lanes)
            _reconverge(self._runnable, target, lanes)
        else:
            self._loops.count_round(source, target, lanes)
            _reconverge(self._spinning if state.polled else self._runnable, target, lanes)
            state.polled = False

    def _pass_gate(self, rank: int, gate: Gate, lanes: Lanes) -> Lanes:
        """These lanes arrive at a gate. Return all the lanes that may pass it; the others wait there."""
        if rank in self._waiting:
            lanes |= self._waiting.pop(rank)
        if lanes.count == self._state.live.count and not gate.opcode.startswith("await"):
            return lanes  # every live lane is here, so there is no lane to wait for
        is_open = gate.is_open(self._state, lanes)
        if blocked := lanes.where(~is_open):
            self._waiting[rank] = blocked
        return Lanes(lanes.mask & is_open)

    def _wake(self) -> bool:
        """When no lane is runnable, find waiting or spinning lanes that can go on. Return whether there are any."""
        state = self._state
        gates = {rank: gate for rank in self._waiting if (gate := self._program.blocks[rank].gate)}
        for rank, gate in gates.items():
            # A gate may have opened since its lanes arrived, for example because the missing lanes have exited.
            waiting = self._waiting[rank]
            if waiting.where(gate.is_open(state, waiting)):
                self._runnable[rank] = self._waiting.pop(rank)
        for opcode in dict.fromkeys(gate.opcode for gate in gates.values() if gate.contribute):
            if not self._runnable:
                alike = {rank: gate for rank, gate in gates.items() if gate.opcode == opcode and rank in self._waiting}
                self._meet_at_different_gates(alike)
        if not self._runnable and self._spinning:
            self._count_spin()
            if self._waits_for_a_later_batch():
                return False
            self._give_up_if_stuck()
            self._runnable = self._spinning
            self._spinning = {}
        if self._waiting and not self._runnable:
            raise state.halt(self._deadlock(gates))
        return bool(self._runnable)

    def _count_spin(self) -> None:
        state = self._state
        self._idle_spins += 1
        if state.progress != self._last_progress:
            self._idle_spins = 0
            self._last_progress = state.progress
            state.failed_waits.clear()
        # The comparison is repeated now and then, because a loop may settle only later.
        spins_to_go = -self._idle_spins % _MAX_IDLE_SPINS
        if spins_to_go >= _COMPARED_SPINS or self._idle_spins == 0:
            self._idle_rounds = None
        elif self._idle_rounds is None:
            self._idle_rounds = IdleRounds(self._program.graph, state, self._places)

    @property
    def _places(self) -> list[tuple[int, Lanes]]:
        """Where the lanes are when none is runnable."""
        return [*sorted(self._spinning.items()), *sorted(self._waiting.items())]

    def _waits_for_a_later_batch(self) -> bool:
        """If the launch can start again with more blocks at once, whether it must: see batches.py."""
        restart = self._state.watcher
        if not isinstance(restart, Restart) or self._idle_rounds is None:
            return False
        restart.is_needed = self._idle_rounds.poll_the_same_addresses(self._places)
        return restart.is_needed

    def _give_up_if_stuck(self) -> None:
        """Halt if threads keep polling while nothing changes that they could see."""
        state = self._state
        if state.failed_waits:  # at mbarriers
            if self.is_stuck:
                for finding in state.failed_waits.values():
                    state.report(finding)
                raise Halt
        elif self._idle_rounds and self._idle_rounds.will_never_end(self._places, self._spinning.values()):
            self._polls_for_ever = True
            longest = self._loops.longest
            if longest and self._grid_barrier and (missed := self._grid_barrier.never_completes(longest.loop.line)):
                raise state.halt(missed)
            raise OutOfBudget(longest, is_early=False)

    def _meet_at_different_gates(self, gates: dict[int, Gate]) -> None:
        """Treat these gates, which have one opcode, as one gate, as Volta and later do unless they are `.aligned`."""
        if len(gates) <= 1:
            return
        state = self._state
        arrived = reduce(or_, (self._waiting[rank] for rank in gates))
        contributions = {}
        for rank, gate in gates.items():
            is_open = gate.is_open(state, arrived)
            if gate.contribute and (passing := self._waiting[rank].where(is_open)):
                if blocked := self._waiting.pop(rank).where(~is_open):
                    self._waiting[rank] = blocked
                state.lanes = passing
                contributions[rank] = gate.contribute(state)
        if contributions:
            state.meeting = reduce(Meeting.joined, contributions.values())
            for rank, contribution in contributions.items():
                self._execute(rank, self._program.blocks[rank], contribution.lanes)
            state.meeting = None

    def _deadlock(self, gates: dict[int, Gate]) -> Finding:
        """Name the first waiting thread and, if there is one, a thread of its block that waits somewhere else."""
        state = self._state
        rank = min(self._waiting)
        lane = int(self._waiting[rank].ids[0])
        row = lane // state.geometry.width
        message = f"{state.name_lane(lane).capitalize()} waits here for others that never come"
        other_line = None
        for other, lanes in self._waiting.items():
            if other != rank and lanes.blocks[row] and other_line is None:
                other_lane = int(lanes.ids[lanes.rows == row][0])
                other_line = gates[other].line
                message += f": {state.name_lane(other_lane)} waits on line {other_line} instead"
        return Finding("barrier", gates[rank].line, f"{message}.", BARRIER_ADVICE, other_line)


def _reconverge(groups: dict[int, Lanes], rank: int, lanes: Lanes) -> None:
    """Merge these lanes with any that are already at the basic block of this rank."""
    groups[rank] = groups[rank] | lanes if rank in groups else lanes
