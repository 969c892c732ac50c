"""Control flow: basic blocks, an order of them in which divergent lanes reconverge, and register liveness."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter

from tensorcraft.sim.linked import COLLECTIVES, WARP_WIDE, Group, Instruction, Label, Register, items, registers_in

_TERMINATORS = {"bra", "brx", "ret", "exit"}
_WITHOUT_RESULT = {"bra", "brx", "nanosleep"}


@dataclass(eq=False)
class BasicBlock:
    body: list[Instruction] = field(default_factory=list)
    terminator: Instruction | None = None
    targets: list["BasicBlock"] = field(default_factory=list)  # where the terminator may jump
    following: "BasicBlock | None" = None  # where lanes go that do not jump
    rank: int = 0  # its position in the order that the scheduler follows
    live_in: int = 0  # a bit for each register whose value is needed on entry

    @property
    def code(self) -> list[Instruction]:
        return self.body + ([self.terminator] if self.terminator else [])

    @property
    def successors(self) -> list["BasicBlock"]:
        return self.targets + ([self.following] if self.following else [])


def writes(instruction: Instruction) -> list[int]:
    """The slots of the registers that an instruction writes."""
    return list(registers_in(instruction.operands[0])) if _has_result(instruction) else []


def reads(instruction: Instruction) -> list[int]:
    """The slots of the registers that an instruction reads, including its guard predicate."""
    sources = instruction.operands[1:] if _has_result(instruction) else instruction.operands
    if instruction.opcode.startswith("wgmma.mma_async"):  # its accumulators are inputs too
        sources = instruction.operands
    return [slot for operand in (*sources, instruction.guard) for slot in registers_in(operand)]


def _has_result(instruction: Instruction) -> bool:
    if instruction.name in ("bar", "barrier"):
        return "red" in instruction.modifiers
    if instruction.name == "cp" or not instruction.operands or instruction.name in _WITHOUT_RESULT:
        return False
    return isinstance(instruction.operands[0], Register | Group)


def basic_blocks(code: list[Instruction | Label]) -> list[BasicBlock]:
    """The reachable blocks, sorted so that a join follows its branches and an exit follows its loop."""
    blocks = _in_order(_split(code))
    for rank, block in enumerate(blocks):
        block.rank = rank
    _find_live_registers(blocks)
    return blocks


def _split(code: list[Instruction | Label]) -> list[BasicBlock]:
    blocks = [BasicBlock()]
    labelled: dict[Label, BasicBlock] = {}

    def start_block(reached_from_above: bool) -> None:
        blocks.append(BasicBlock())
        blocks[-2].following = blocks[-1] if reached_from_above else None

    for item in code:
        if blocks[-1].body and (isinstance(item, Label) or _needs_a_gate(item, blocks[-1])):
            start_block(reached_from_above=True)
        if isinstance(item, Label):
            labelled[item] = blocks[-1]
        elif item.name in _TERMINATORS:
            blocks[-1].terminator = item
            start_block(reached_from_above=item.guard is not None)
        else:
            blocks[-1].body.append(item)
    for block in blocks:
        if block.terminator and block.terminator.operands:
            labels = items(block.terminator.operands[-1])
            block.targets = [labelled[label] for label in labels if isinstance(label, Label)]
    return blocks


def _needs_a_gate(instruction: Instruction, block: BasicBlock) -> bool:
    """Whether an instruction must start a new basic block, so that lanes can wait for each other before it.

    Lanes that have converged for a matrix instruction stay converged to the end of the basic block. So further
    instructions of the same name need no gate.
    """
    return instruction.name in COLLECTIVES or (instruction.name in WARP_WIDE and instruction.name != block.body[0].name)


def _in_order(blocks: list[BasicBlock]) -> list[BasicBlock]:
    """Sort topologically along forward edges, with the code after a loop placed after the whole loop."""
    forward, latches = _classify_edges(blocks[0])
    predecessors = defaultdict(list)
    for block in forward:
        for successor in block.successors:
            predecessors[successor].append(block)
    sorter = TopologicalSorter[BasicBlock]({blocks[0]: ()})
    for block, successors in forward.items():
        for successor in successors:
            sorter.add(successor, block)
    for header, ends in latches.items():
        # The loop is every block from which a backward jump can be reached without passing the header.
        loop = {header}
        frontier = list(ends)
        while frontier:
            if (block := frontier.pop()) not in loop:
                loop.add(block)
                frontier += predecessors[block]
        for after in {successor for block in loop for successor in forward[block]} - loop:
            sorter.add(after, *ends)

    position = {block: index for index, block in enumerate(blocks)}
    with suppress(CycleError):  # a `goto` into a loop leaves blocks unsorted; lanes then reconverge later
        sorter.prepare()
    ready: list[int] = []
    order = []
    while ready := sorted([*ready, *(position[block] for block in sorter.get_ready())]):
        order.append(blocks[ready.pop(0)])
        sorter.done(order[-1])
    return order + sorted(set(forward) - set(order), key=position.__getitem__)


_Edges = dict[BasicBlock, list[BasicBlock]]


def _classify_edges(entry: BasicBlock) -> tuple[_Edges, _Edges]:
    """Each reachable block's forward successors, and for each loop header the blocks that jump back to it."""
    forward: _Edges = {entry: []}
    latches: _Edges = defaultdict(list)
    path = {entry: iter(entry.successors)}
    while path:
        block = next(reversed(path))
        successor = next(path[block], None)
        if successor is None:
            del path[block]
        elif successor in path:
            latches[successor].append(block)
        else:
            forward[block].append(successor)
            if successor not in forward:
                forward[successor] = []
                path[successor] = iter(successor.successors)
    return forward, latches


def _find_live_registers(blocks: list[BasicBlock]) -> None:
    """Set each block's `live_in` by backward liveness analysis. A guarded write does not end a live range."""
    overwritten = dict.fromkeys(blocks, 0)
    for block in blocks:
        for instruction in block.code:
            block.live_in |= _bits(reads(instruction)) & ~overwritten[block]
            if instruction.guard is None:
                overwritten[block] |= _bits(writes(instruction))
    changed = True
    while changed:
        changed = False
        for block in reversed(blocks):
            before = block.live_in
            for successor in block.successors:
                block.live_in |= successor.live_in & ~overwritten[block]
            changed |= block.live_in != before


def _bits(slots: list[int]) -> int:
    return sum(1 << slot for slot in set(slots))
