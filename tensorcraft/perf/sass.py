"""Decode a kernel's machine code (SASS), and split it into basic blocks."""

import re
from dataclasses import dataclass, field
from functools import lru_cache

from tensorcraft.runtime.compiling.nvdisasm import Disassembled, disassemble

_TARGET = re.compile(r"`\((\S+?)\)")
_JUMP_TABLE = re.compile(r'BRANCH_TARGETS ([^"]+)')
_REGISTER = re.compile(r"\bR(\d+)\|?(\.reuse)?")
_PREDICATE = re.compile(r"\bU?[PR]\d")
_STACK_STEP = re.compile(r"R1, R1, (-?0x\w+)")

# The compiler tells the warp scheduler when an instruction may issue, in some bits of the instruction's high word.
# NVIDIA does not document them. The positions are those that Jia et al. found (arXiv:1804.06826).
_STALL_SHIFT, _SCOREBOARD_SHIFT, _WAIT_SHIFT = 41, 46, 52
SCOREBOARDS = 6  # of each warp. One counts the instructions of unknown latency that have not completed yet.


@dataclass(frozen=True, eq=False)
class SassInstruction:
    name: str  # such as LDG
    modifiers: tuple[str, ...]  # such as E and 128
    operands: str
    is_predicated: bool
    ptx_line: int
    stall: int  # the cycles before the warp may issue its next instruction
    result_scoreboard: int | None  # is held until the result has arrived
    waits_for: tuple[int, ...]  # scoreboards
    reads: frozenset[int]  # the registers that it must fetch, because the previous instruction has not kept them


@dataclass(eq=False)
class SassBlock:
    """A basic block. The others are named by their positions in the kernel's list of them."""

    instructions: list[SassInstruction] = field(default_factory=list)
    successors: list[int] = field(default_factory=list)
    calls: int | None = None  # the first block of a subroutine
    may_leave: bool = False  # it may end the thread, or return from a subroutine


@lru_cache(maxsize=32)
def machine_code(cubin: bytes, symbol: str) -> list[SassBlock]:
    """The basic blocks of one kernel and of its subroutines, in the order of their addresses."""
    blocks = [SassBlock()]
    labels: dict[str, int] = {}
    previous_operands = ""
    for item in disassemble(cubin, symbol):
        if isinstance(item, str):
            if blocks[-1].instructions:
                blocks.append(SassBlock())
            labels[item] = len(blocks) - 1
        else:
            instruction = _decode(item, previous_operands)
            previous_operands = instruction.operands
            blocks[-1].instructions.append(instruction)
            if instruction.name in ("BRA", "BRX", "CALL", "EXIT", "RET"):
                blocks.append(SassBlock())
    for position, block in enumerate(blocks[:-1]):
        _connect(block, position + 1, labels)
    blocks[-1].may_leave = True
    return blocks


def stack_frame_bytes(code: list[SassBlock]) -> int:
    """A thread's local memory. The kernel's first instructions take it from the stack, whose pointer is R1."""
    for instruction in code[0].instructions:
        if step := _STACK_STEP.match(instruction.operands):
            return -int(step[1], 16) % 2**32
    return 0


def _decode(text: Disassembled, previous_operands: str) -> SassInstruction:
    name, *modifiers = text.opcode.split(".")
    word = text.high_word
    scoreboard = (word >> _SCOREBOARD_SHIFT) & 0b111
    kept = {(place, register) for place, register, is_kept in _sources(previous_operands) if is_kept}
    reads = {register for place, register, _ in _sources(text.operands) if (place, register) not in kept}
    return SassInstruction(
        name=name,
        modifiers=tuple(modifiers),
        operands=text.operands,
        is_predicated=bool(text.guard),
        ptx_line=text.ptx_line,
        stall=max(1, (word >> _STALL_SHIFT) & 0b1111),
        result_scoreboard=scoreboard if scoreboard < SCOREBOARDS else None,
        waits_for=tuple(number for number in range(SCOREBOARDS) if (word >> (_WAIT_SHIFT + number)) & 1),
        reads=frozenset(reads),
    )


def _sources(operands: str) -> list[tuple[int, int, bool]]:
    """Each source register's place, its number, and whether `.reuse` keeps it in that place for the next one."""
    found = [(place, _REGISTER.search(operand)) for place, operand in enumerate(operands.split(",")[1:])]
    return [(place, int(register[1]), bool(register[2])) for place, register in found if register]


def _connect(block: SassBlock, following: int, labels: dict[str, int]) -> None:
    last = block.instructions[-1]
    names = _TARGET.findall(last.operands) + ",".join(_JUMP_TABLE.findall(last.operands)).split(",")
    targets = [labels[name] for name in names if name in labels]
    falls_through = True
    if last.name == "CALL":
        block.calls = targets[0] if targets else None
    elif last.name in ("EXIT", "RET"):
        block.may_leave = True
        falls_through = last.is_predicated
    elif last.name == "BRX":
        block.successors = targets
        falls_through = last.is_predicated or not targets
    elif last.name == "BRA":
        block.successors = targets
        falls_through = last.is_predicated or bool(_PREDICATE.search(last.operands))
    if falls_through and following not in block.successors:
        block.successors.append(following)
