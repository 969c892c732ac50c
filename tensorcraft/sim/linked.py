"""A linked kernel: its instructions and their operands."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

from tensorcraft.sim.order import Strength
from tensorcraft.sim.ptx import Variable
from tensorcraft.sim.values import TYPES

# Lanes may have to wait for other lanes before these.
COLLECTIVES = {"bar", "barrier", "shfl", "vote", "match", "redux", "elect", "await"}
WARP_WIDE = {"ldmatrix", "stmatrix", "movmatrix", "mma", "wmma", "wgmma"}


@dataclass(frozen=True)
class Register:
    slot: int
    kind: str


@dataclass(frozen=True)
class Label:
    number: int


@dataclass(frozen=True)
class Word:
    """A literal, a special register such as `%tid.x`, a function's name, or the sink `_`."""

    text: str


@dataclass(frozen=True)
class Negated:
    predicate: "Operand"


@dataclass(frozen=True)
class Address:
    base: "Operand"
    offset: int


@dataclass(frozen=True)
class Group:
    """`{a, b}`, `(a, b)`, `a|b`, or a bracket with several entries."""

    items: tuple["Operand", ...]


Operand = Register | Label | Word | Negated | Address | Group | Variable


@dataclass
class Instruction:
    opcode: str
    operands: list[Operand]
    line: int
    guard: Operand | None = None
    strength: Strength = Strength.WEAK  # of an access to memory; idioms.py decides it
    ptx_line: int = 0  # 0 for an instruction that the simulator adds

    def __post_init__(self) -> None:
        self.name, *self.modifiers = self.opcode.split(".")
        self.types = [word for word in self.modifiers if word in TYPES]

    def choice(self, *options: str) -> str | None:
        """Which of these modifiers the instruction has, if any."""
        return next((word for word in self.modifiers if word in options), None)


Code = list[Instruction | Label]


@dataclass
class Linked:
    parameters: list[Variable]
    cluster: tuple[int, ...]
    code: Code = field(default_factory=list)
    variables: dict[str, Variable] = field(default_factory=dict)  # only those that the code uses
    register_kinds: list[str] = field(default_factory=list)
    _labels: Iterator[int] = field(default_factory=itertools.count)

    def new_label(self) -> Label:
        return Label(next(self._labels))

    def new_register(self, kind: str) -> Register:
        self.register_kinds.append(kind)
        return Register(len(self.register_kinds) - 1, kind)


def items(operand: Operand) -> tuple[Operand, ...]:
    return operand.items if isinstance(operand, Group) else (operand,)


def registers_in(operand: Operand | None) -> Iterator[int]:
    match operand:
        case Register(slot):
            yield slot
        case Negated(inner) | Address(inner):
            yield from registers_in(inner)
        case Group(members):
            for member in members:
                yield from registers_in(member)
