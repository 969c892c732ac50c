"""Turn functions that call one another into one loop with an explicit stack, because they cannot be inlined.

The calls cut each function into pieces. In each round of the loop, a thread runs one piece, and chooses its next one:
the start of a function that it calls, or the place that it returns to. A caller pushes the registers that it will need
again, and pops them afterwards. Local arrays lie in a frame, which each call takes from a stack in local memory.
The instructions `push`, `pop` and `alloca` are in instructions/stack.py.
"""

from dataclasses import dataclass, field
from functools import cached_property

from tensorcraft.common.division import round_up
from tensorcraft.sim import flow
from tensorcraft.sim.linked import Address, Code, Group, Instruction, Linked, Operand, Register, Word
from tensorcraft.sim.ptx import Function, Variable

_FRAMES = Variable("stack", "local", size=16 * 1024, alignment=16)
_DEFAULT_ALIGNMENT = 8  # of `alloca`


def move(result: Register, source: Operand, line: int) -> Instruction:
    return Instruction(f"mov.{result.kind}", [result, source], line)


class Stack:
    """One for the whole kernel. Its parts are made when they are first used, so that other kernels pay nothing."""

    def __init__(self, linked: Linked) -> None:
        self._linked = linked
        self.setup: list[Instruction] = []  # for the start of the kernel

    def _register(self, kind: str, initial: Operand) -> Register:
        register = self._linked.new_register(kind)
        self.setup.append(move(register, initial, 0))
        return register

    @cached_property
    def top(self) -> Register:
        """The address after the last frame."""
        self._linked.variables[_FRAMES.name] = _FRAMES
        return self._register("b64", _FRAMES)

    @cached_property
    def _saved(self) -> tuple[Register, Register]:
        """How many registers are saved, and their values."""
        return self._register("b64", Word("0")), self._register("b64", Word("0"))

    def allocate(self, result: Operand, size: Operand, alignment: Operand, line: int) -> Instruction:
        return Instruction("alloca.u64", [Group((result, self.top)), self.top, size, alignment, _FRAMES], line)

    def rewritten(self, instruction: Instruction) -> Instruction:
        """PTX's own `alloca`, `stacksave` or `stackrestore`, with the stack among its operands."""
        first, *others = instruction.operands
        if instruction.name == "alloca":
            size, alignment, *_ = (*others, Word(str(_DEFAULT_ALIGNMENT)))
            return self.allocate(first, size, alignment, instruction.line)
        operands = [first, self.top] if instruction.name == "stacksave" else [self.top, first]
        return Instruction("mov.b64", operands, instruction.line)

    def push_and_pop(self, slots: list[int], line: int) -> tuple[Instruction, Instruction]:
        count, values = self._saved
        own = [instruction.operands[0] for instruction in self.setup]
        registers = [Register(slot, self._linked.register_kinds[slot]) for slot in slots]
        registers = [register for register in registers if register not in own]
        push = Instruction("push", [Group((count, values)), count, values, Group(tuple(registers))], line)
        return push, Instruction("pop", [Group((count, *registers)), count, values], line)


@dataclass
class Frame:
    base: Register
    used: int = 0  # by the variables of the scopes that are open
    size: int = 0
    alignment: int = 1

    def place(self, variable: Variable) -> Address:
        offset = round_up(self.used, variable.alignment)
        self.used = offset + (variable.size or 0)
        self.size, self.alignment = max(self.size, self.used), max(self.alignment, variable.alignment)
        return Address(self.base, offset)


@dataclass
class Routine:
    """A recursive function. A scalar result or parameter is in a register, and any other is in the caller's frame."""

    function: Function
    formals: list[Register]  # for its results and then its parameters: their values, or their addresses
    return_piece: Register
    frame: Frame
    body: Code = field(default_factory=list)  # a call of a routine is still a `call` here

    @property
    def _variables(self) -> list[Variable]:
        return self.function.results + self.function.parameters

    @property
    def bindings(self) -> list[Operand]:
        """What the names of its results and parameters stand for."""
        pairs = zip(self._variables, self.formals, strict=True)
        return [formal if variable.is_scalar else Address(formal, 0) for variable, formal in pairs]

    def is_output(self, position: int) -> bool:
        return position < len(self.function.results) and self._variables[position].is_scalar


class Recursion:
    def __init__(self, linked: Linked, stack: Stack, functions: dict[str, Function]) -> None:
        self._linked, self._stack = linked, stack
        self.routines = {name: self._routine(function) for name, function in functions.items()}
        self._pieces = [linked.new_label() for _ in functions]  # the starts come first, in the order of the routines
        self._next_piece = linked.new_register("b32")
        self._end_of_round = linked.new_label()

    def _routine(self, function: Function) -> Routine:
        new_register = self._linked.new_register
        formals = [new_register(variable.register_kind) for variable in function.results + function.parameters]
        return Routine(function, formals, new_register("b32"), Frame(new_register("b64")))

    def loop(self, call: Instruction) -> Code:
        """The code for a call from outside, once the routines have their bodies."""
        line, start_of_round = call.line, self._linked.new_label()
        entering, leaving = self._call(call)
        pieces = [item for name in self.routines for item in self._pieces_of(name, line)]
        return [
            *entering,
            start_of_round,
            Instruction("brx.idx", [self._next_piece, Group(tuple(self._pieces))], line),
            *pieces,
            self._end_of_round,
            Instruction("bra", [start_of_round], line),
            *leaving,
        ]

    def _call(self, call: Instruction) -> tuple[Code, Code]:
        """What comes before the called routine runs, and what comes after."""
        result, name, parameters = call.operands
        assert isinstance(name, Word) and isinstance(parameters, Group)
        routine, line = self.routines[name.text], call.line
        arguments = [result] * len(routine.function.results) + list(parameters.items)
        self._pieces.append(self._linked.new_label())
        before: Code = [
            move(routine.return_piece, Word(str(len(self._pieces) - 1)), line),
            move(self._next_piece, Word(str(list(self.routines).index(name.text))), line),
        ]
        after: Code = [self._pieces[-1]]
        for position, (formal, argument) in enumerate(zip(routine.formals, arguments, strict=True)):
            if routine.is_output(position):
                assert isinstance(argument, Register)
                after.append(move(argument, formal, line))
            else:
                before.append(move(formal, argument, line))
        return before, after

    def _pieces_of(self, name: str, line: int) -> Code:
        routine, stack = self.routines[name], self._stack
        frame, finish = routine.frame, Instruction("bra", [self._end_of_round], line)
        opening: Code = [self._pieces[list(self.routines).index(name)]]
        closing: Code = [move(self._next_piece, routine.return_piece, line)]
        if frame.size:
            opening.append(stack.allocate(frame.base, Word(str(frame.size)), Word(str(frame.alignment)), line))
            closing.append(move(stack.top, frame.base, line))
        outputs = tuple(formal for position, formal in enumerate(routine.formals) if routine.is_output(position))
        needed = self._needed_after_calls([*routine.body, *closing], outputs)
        code = opening
        for item in routine.body:
            if isinstance(item, Instruction) and id(item) in needed:
                push, pop = stack.push_and_pop(needed[id(item)], item.line)
                before, after = self._call(item)
                code += [push, *before, Instruction("bra", [self._end_of_round], item.line), *after, pop]
            else:
                code.append(item)
        return [*code, *closing, finish]

    def _needed_after_calls(self, code: Code, outputs: tuple[Register, ...]) -> dict[int, list[int]]:
        """By the `id` of each call of a routine: the slots of the registers that must outlast it."""
        marked: Code = []
        calls = set()
        for item in code:
            marked.append(item)
            if isinstance(item, Instruction) and self.is_call_of_a_routine(item):
                calls.add(id(item))
                marked.append(self._linked.new_label())  # so that the call ends its basic block
        marked.append(Instruction("ret", [Word("_"), Group(outputs)], 0))
        needed = {}
        for block in flow.basic_blocks(marked):
            if block.body and id(call := block.body[-1]) in calls and block.following:
                live = block.following.live_in
                slots = [slot for slot in range(live.bit_length()) if (live >> slot) & 1]
                needed[id(call)] = [slot for slot in slots if slot not in flow.writes(call)]
        return needed

    def is_call_of_a_routine(self, instruction: Instruction) -> bool:
        callee = instruction.operands[1] if instruction.name == "call" else None
        return isinstance(callee, Word) and callee.text in self.routines
