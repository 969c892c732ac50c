"""Work out how often each basic block of the SASS runs, from how often each one of the PTX did.

The simulator runs PTX, but ptxas unrolls, predicates and moves that code. Two facts survive this. As many threads leave
a basic block as enter it. And some PTX instructions, the *anchors*, become exactly one SASS instruction in each copy of
their code, so that all those copies together run as often as the anchor did. A linear program finds the counts that fit
these facts best. Among equally good ones it takes those with the fewest instructions, as an unrolled loop has.
"""

import statistics
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from tensorcraft.common.arrays import Array
from tensorcraft.common.hardware import WARP
from tensorcraft.perf import pipes
from tensorcraft.perf.sass import SassBlock, SassInstruction
from tensorcraft.sim.flow import BasicBlock
from tensorcraft.sim.instructions import matrices
from tensorcraft.sim.linked import Instruction

# What each anchor becomes. The compiler seldom moves or removes these.
_FIRM = {
    "ld": {"LDG", "LD", "LDL", "LDS"},
    "st": {"STG", "ST", "STL", "STS"},
    "atom": {"ATOMG", "ATOM", "REDG", "RED"},
    "red": {"ATOMG", "REDG", "RED"},
    "cp": {"LDGSTS", "UTMALDG", "UTMASTG", "UBLKCP"},
    "bar": {"BAR"},
    "barrier": {"BAR"},
    "shfl": {"SHFL"},
    "ldmatrix": {"LDSM"},
    "stmatrix": {"STSM"},
    "fma": {"FFMA", "DFMA", "HFMA2"},
    "add": {"FADD", "DADD"},
    "sub": {"FADD", "DADD"},
    "mul": {"FMUL", "DMUL"},
    "max": {"FMNMX"},
    "min": {"FMNMX"},
    "ex2": {"MUFU"},
    "div": {"MUFU"},
}
# These serve only in a basic block that has none of those: the compiler often merges them, or takes them out of a loop.
_LOOSE = {"mul": {"IMAD"}, "mad": {"IMAD"}, "xor": {"LOP3"}, "setp": {"ISETP"}, "bra": {"BRA"}}
_LOOSE_WEIGHT = 0.1
# The cost of one executed instruction, where missing one execution of an anchor costs 1.
_INSTRUCTION_COST = 1e-5
_EXIT = -1  # in place of an edge's target


@dataclass
class _Anchor:
    copies: defaultdict[int, float]  # by the position of a basic block in the SASS
    is_predicated: bool  # then its SASS also runs for the lanes that skip it in the PTX
    weight: float

    @property
    def total(self) -> float:
        return sum(self.copies.values())


@dataclass(frozen=True)
class Counts:
    """For each basic block of the SASS."""

    warps: Array  # how often a warp runs it
    active_lanes: Array  # in each such run, on average
    backward_chances: dict[tuple[int, int], float]  # that a lane in the target comes back to it by this jump


class Matching:
    """Between a kernel's PTX and its SASS."""

    def __init__(self, graph: list[BasicBlock], code: list[SassBlock], most_runs: Array) -> None:
        """`most_runs` has, for each basic block of the PTX, the most times that any one warp ran it."""
        self._code = code
        self._most_runs = most_runs
        self._sass_by_line: defaultdict[int, list[tuple[int, SassInstruction]]] = defaultdict(list)
        for position, block in enumerate(code):
            for instruction in block.instructions:
                self._sass_by_line[instruction.ptx_line].append((position, instruction))
        # A function that the simulator has inlined at several calls has several basic blocks for one line.
        self._ranks_by_line: defaultdict[int, list[int]] = defaultdict(list)
        for ptx_block in graph:
            for line in {item.ptx_line for item in ptx_block.code}:
                self._ranks_by_line[line].append(ptx_block.rank)
        self._anchors = {
            line: anchor for ptx_block in graph for line, anchor in self._anchors_of(ptx_block).items() if line
        }

    def counts(self, warps: Array, lanes: Array) -> Counts:
        """The arguments say how often warps, and how often lanes, ran each basic block of the PTX."""
        active_lanes = np.array([self._active_lanes(block, warps, lanes) for block in self._code])
        in_blocks, on_edges = self._lane_counts(lanes)
        backward_chances = {
            (source, target): count / in_blocks[target]
            for (source, target), count in on_edges.items()
            if _EXIT != target <= source and count and in_blocks[target]
        }
        return Counts(in_blocks * lanes[0] / active_lanes, active_lanes, backward_chances)

    def _anchors_of(self, block: BasicBlock) -> dict[int, _Anchor]:
        """By line. Only those with the usual number of copies count. Of the others, some copies were merged, or the
        line table has given them a neighbour's instruction.
        """
        if any(item.opcode.startswith(("mbarrier.try_wait", "mbarrier.test_wait")) for item in block.code):
            return {}  # how often a thread polls in the simulator says nothing about a GPU
        for table, weight in ((_FIRM, 1.0), (_LOOSE, _LOOSE_WEIGHT)):
            found = {item.ptx_line: self._anchor(item, table, weight) for item in block.code}
            if totals := [anchor.total for anchor in found.values() if anchor.total]:
                usual = max(statistics.multimode(totals))
                return {line: anchor for line, anchor in found.items() if anchor.total == usual}
        return {}

    def _anchor(self, ptx: Instruction, table: dict[str, set[str]], weight: float) -> _Anchor:
        anchor = _Anchor(defaultdict(float), is_predicated=False, weight=weight)
        for position, sass in self._sass_by_line[ptx.ptx_line]:
            if sass.name in table.get(ptx.name, ()):
                anchor.copies[position] += 1
                anchor.is_predicated |= sass.is_predicated and sass.name != "BRA" and ptx.guard is None
            elif (flops := pipes.matrix_flops(sass)) and matrices.flops(ptx):  # it may be one of several parts
                anchor.copies[position] += flops / (WARP * matrices.flops(ptx))
        return anchor

    def _most_rounds(self) -> dict[int, float]:
        """How often one thread can run each basic block of the SASS, where an anchor tells."""
        rounds: dict[int, float] = {}
        for line, anchor in self._anchors.items():
            if anchor.weight == 1 and not anchor.is_predicated:
                most_runs = self._most_runs[self._ranks_by_line[line]].sum()
                for position, copies in anchor.copies.items():
                    rounds[position] = max(rounds.get(position, 0), most_runs // copies)
        return rounds

    def _active_lanes(self, block: SassBlock, warps: Array, lanes: Array) -> float:
        ranks = [
            rank
            for instruction in block.instructions
            if not instruction.is_predicated and instruction.name != "BSYNC"  # it has the line of the branch before it
            for rank in self._ranks_by_line[instruction.ptx_line]
            if warps[rank]
        ]
        return statistics.median_high([lanes[rank] / warps[rank] for rank in ranks or [0]])

    def _lane_counts(self, lanes: Array) -> tuple[Array, dict[tuple[int, int], float]]:
        """How often an average thread runs each basic block, and takes each edge between two.

        The unknowns are those counts, in that order, and then each anchor's two errors.
        """
        from scipy.optimize import linprog
        from scipy.sparse import dok_array

        code = self._code
        edges = [(source, target) for source, block in enumerate(code) for target in block.successors]
        edges += [(source, _EXIT) for source, block in enumerate(code) if block.may_leave]
        first_edge, first_error = len(code), len(code) + len(edges)
        # The equations are each block's inflow, then its outflow, and then the anchors.
        first_outflow, first_anchor = len(code), 2 * len(code)
        matrix = dok_array((first_anchor + len(self._anchors), first_error + 2 * len(self._anchors)))
        wanted, costs = np.zeros(matrix.shape[0]), np.zeros(matrix.shape[1])

        wanted[0] = 1  # the thread enters the kernel once
        for position, block in enumerate(code):
            matrix[position, position] = matrix[first_outflow + position, position] = 1
            costs[position] = _INSTRUCTION_COST * len(block.instructions)
            if block.calls is not None:
                matrix[block.calls, position] = -1
        for column, (source, target) in enumerate(edges, start=first_edge):
            matrix[first_outflow + source, column] = -1
            if target != _EXIT:
                matrix[target, column] = -1
        for number, (line, anchor) in enumerate(self._anchors.items()):
            row, too_few, too_many = first_anchor + number, first_error + 2 * number, first_error + 2 * number + 1
            for position, copies in anchor.copies.items():
                matrix[row, position] = copies
            matrix[row, too_few], matrix[row, too_many] = 1, -1
            costs[too_few] = anchor.weight
            costs[too_many] = 0 if anchor.is_predicated else anchor.weight
            wanted[row] = lanes[self._ranks_by_line[line]].sum() / lanes[0]

        # A basic block runs at most so many rounds for each time that it is entered from before. Without this limit,
        # a loop could run although no thread enters it, or a copy that is unrolled further than any thread gets.
        most_rounds = self._most_rounds()
        limits = dok_array((len(code), matrix.shape[1]))
        for position, rounds in most_rounds.items():
            limits[position, position] = 1 - rounds
        for column, (source, target) in enumerate(edges, start=first_edge):
            if target <= source and target in most_rounds:
                limits[target, column] = most_rounds[target]

        result = linprog(costs, A_ub=limits, b_ub=np.zeros(len(code)), A_eq=matrix, b_eq=wanted)
        if not result.success:  # the line table has misled us about a basic block that every thread must run
            result = linprog(costs, A_eq=matrix, b_eq=wanted)
        solution = result.x.round(9).clip(min=0)
        return solution[:first_edge], dict(zip(edges, solution[first_edge:first_error].tolist(), strict=True))
