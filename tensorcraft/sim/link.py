"""Turn one kernel into a flat list of instructions: names resolved, and calls inlined unless they are recursive."""

import itertools
import re
from collections import ChainMap
from dataclasses import dataclass, replace

from tensorcraft.sim.call_graph import CallGraph
from tensorcraft.sim.frames import with_arrays_apart
from tensorcraft.sim.linked import (
    Address,
    Code,
    Group,
    Instruction,
    Label,
    Linked,
    Negated,
    Operand,
    Register,
    Word,
    items,
)
from tensorcraft.sim.lowering import (
    lowered,
    new_register_or_pair,
    under_guard,
    with_block_checks,
    with_parameters_in_registers,
)
from tensorcraft.sim.memory import RESERVED_VARIABLE
from tensorcraft.sim.ptx import Function, Module, Scope, Statement, Variable, called_from, function_address
from tensorcraft.sim.recursion import Frame, Recursion, Stack, move
from tensorcraft.sim.values import Unsupported, integer

MAX_INSTRUCTIONS = 200_000


def link(module: Module, kernel: str) -> Linked:
    return _Linker(module, kernel).linked


@dataclass(frozen=True)
class _Declared:
    """A declaration of one register, or of a family such as `%r<90>`. Each gets a slot when it is first used."""

    scope: int
    kind: str


@dataclass(frozen=True)
class _Call:
    """The call whose function is being emitted."""

    line: int
    end: Label | None  # where a `ret` leads; None in the kernel itself
    frame: Frame | None = None  # of a recursive function


_Names = ChainMap[str, Operand | _Declared]
_OPERAND_TOKEN = re.compile(r"[\[\]{}(),|!+]|[^\s\[\]{}(),|!+]+")
_CLOSING = {"[": "]", "{": "}", "(": ")"}
_SINK = Word("_")


class _Linker:
    def __init__(self, module: Module, kernel: str) -> None:
        self._module = module
        self._graph = CallGraph(module)
        self._serial = itertools.count()
        self._statements = itertools.count()
        self._slots: dict[tuple[int, str], Operand] = {}
        self._scalar_parameters: set[Operand] = set()  # the registers that stand for them
        entry = module.functions[kernel]
        self.linked = Linked(entry.parameters, entry.cluster)
        self._stack = Stack(self.linked)
        self._recursion: Recursion | None = None  # the innermost one whose routines are being emitted
        body = self._body(entry, list(entry.parameters), _Call(0, None))
        self.linked.code = [*self._stack.setup, *body, Instruction("exit", [], 0)]

    def _body(self, function: Function, arguments: list[Operand], call: _Call) -> Code:
        formals = [variable.name for variable in function.results + function.parameters]
        names: _Names = ChainMap(
            dict(zip(formals, arguments, strict=True)),
            {"%reserved_smem_offset_1": RESERVED_VARIABLE},
            dict(self._module.variables),
        )
        code = self._scope(with_arrays_apart(function.body), names, call)
        if call.end is None:
            return code
        if not any(statement.opcode.startswith("alloca") for statement in function.body.statements()):
            return [*code, call.end]
        top = self.linked.new_register("b64")
        return [move(top, self._stack.top, call.line), *code, call.end, move(self._stack.top, top, call.line)]

    def _scope(self, scope: Scope, outer: _Names, call: _Call) -> Code:
        serial = next(self._serial)
        names = outer.new_child({name: _Declared(serial, kind) for name, kind in scope.registers.items()})
        labels = {item: self.linked.new_label() for item in scope.items if isinstance(item, str)}
        names.update(labels)
        for name, targets in scope.jump_tables.items():
            names[name] = Group(tuple(self._resolve(target, names) for target in targets))
        for name, prototype in scope.prototypes.items():
            names[name] = Group(tuple(map(Word, self._graph.possible_targets(prototype))))
        used_by_outer_scopes = call.frame.used if call.frame else 0
        names.update({name: self._storage(variable, serial, call) for name, variable in scope.variables.items()})
        code: Code = []
        for item in scope.items:
            if isinstance(item, str):
                code.append(labels[item])
            elif isinstance(item, Scope):
                code += self._scope(item, names, call)
            else:
                code += self._statement(item, names, call)
        if call.frame:
            call.frame.used = used_by_outer_scopes
        return code

    def _storage(self, variable: Variable, serial: int, call: _Call) -> Operand:
        """Each call has its own local arrays. It passes scalars in registers, and structs in local memory."""
        if variable.space == "param" and variable.is_scalar:
            register = self.linked.new_register(variable.register_kind)
            self._scalar_parameters.add(register)
            return register
        if variable.space not in ("local", "param"):
            return variable
        if call.frame:
            return call.frame.place(variable)
        return replace(variable, name=f"{variable.name}#{serial}", space="local")

    def _statement(self, statement: Statement, names: _Names, call: _Call) -> Code:
        if next(self._statements) > MAX_INSTRUCTIONS:
            raise Unsupported(f"a kernel of more than {MAX_INSTRUCTIONS:,} instructions")
        line = called_from(statement.line, call.line)
        guard = self._operands(statement.guard, names)[0] if statement.guard else None
        operands = self._operands(statement.operands, names)
        instruction = Instruction(statement.opcode, operands, line, guard, ptx_line=statement.ptx_line)
        if instruction.name != "call":
            instruction.operands = list(map(self._address_if_function, operands))
        if instruction.name == "ret" and call.end:
            return [Instruction("bra", [call.end], line, guard)]
        if instruction.name == "call":
            return under_guard(instruction, self._call(instruction), self.linked)
        if instruction.name in ("alloca", "stacksave", "stackrestore"):
            return under_guard(instruction, [self._stack.rewritten(instruction)], self.linked)
        if self._scalar_parameters and instruction.name in ("ld", "st", "mov", "cvta"):
            instruction = with_parameters_in_registers(instruction, self._scalar_parameters)
        code = lowered(instruction, self.linked)
        return with_block_checks(code) if self._module.calls_malloc else code

    def _call(self, instruction: Instruction) -> Code:
        """Its operands are `(result), callee, (arguments), targets`. All but the callee are optional."""
        operands, line = list(instruction.operands), instruction.line
        results = items(operands.pop(0)) if isinstance(operands[0], Group) else ()
        if len(results) > 1:
            raise Unsupported("a function with several results")
        callee, arguments, targets, *_ = (*operands, Group(()), Group(()))
        if isinstance(callee, Register) and len(operands) == 2:
            arguments, targets = targets, arguments

        def call_of(name: Operand) -> Code:
            return self._direct_call(
                replace(instruction, operands=[*(results or [_SINK]), name, arguments], guard=None)
            )

        if isinstance(callee, Word):
            return call_of(callee)
        if not isinstance(targets, Group):
            raise Unsupported("a call through a pointer that has no `.callprototype`")
        # A call through a pointer becomes a choice between direct calls.
        choice, end = self.linked.new_register("b32"), self.linked.new_label()
        cases = {self.linked.new_label(): target for target in targets.items}
        addresses = Group(tuple(map(self._address_if_function, targets.items)))
        code: Code = [Instruction("callee", [choice, callee, addresses], line)]
        if cases:
            code.append(Instruction("brx.idx", [choice, Group(tuple(cases))], line))
        for label, target in cases.items():
            code += [label, *call_of(target), Instruction("bra", [end], line)]
        return [*code, end]

    def _direct_call(self, call: Instruction) -> Code:
        """Its operands are `result, name, (arguments)`."""
        result, callee, arguments = call.operands
        assert isinstance(callee, Word)
        function = self._module.functions.get(callee.text)
        if function is None or (self._recursion and self._recursion.is_call_of_a_routine(call)):
            return [call]
        cycle = self._graph.cycle_through(callee.text)
        if not cycle:
            bindings = [result] * len(function.results) + list(items(arguments))
            return self._body(function, bindings, _Call(call.line, self.linked.new_label()))
        recursion = Recursion(self.linked, self._stack, {name: self._module.functions[name] for name in cycle})
        outer, self._recursion = self._recursion, recursion
        for routine in recursion.routines.values():
            self._scalar_parameters.update(each for each in routine.bindings if isinstance(each, Register))
            inner = _Call(call.line, self.linked.new_label(), routine.frame)
            routine.body = self._body(routine.function, routine.bindings, inner)
        self._recursion = outer
        return recursion.loop(call)

    def _address_if_function(self, operand: Operand) -> Operand:
        if isinstance(operand, Word) and operand.text in self._module.function_names:
            return Word(str(function_address(operand.text)))
        return operand

    def _operands(self, text: str, names: _Names) -> list[Operand]:
        return self._sequence(_OPERAND_TOKEN.findall(text)[::-1], names, closing=None)

    def _sequence(self, tokens: list[str], names: _Names, closing: str | None) -> list[Operand]:
        operands: list[Operand] = []
        while tokens and (token := tokens.pop()) != closing:
            if token in _CLOSING:
                inner = self._sequence(tokens, names, _CLOSING[token])
                if token != "[" or len(inner) != 1:
                    operands.append(Group(tuple(inner)))
                else:
                    operands.append(inner[0] if isinstance(inner[0], Address) else Address(inner[0], 0))
            elif token == "+":
                base, offset = operands[-1], integer(tokens.pop())
                operands[-1] = (
                    Address(base.base, base.offset + offset) if isinstance(base, Address) else Address(base, offset)
                )
            elif token == "|":
                operands[-1] = Group((operands[-1], self._resolve(tokens.pop(), names)))
            elif token == "!":
                operands.append(Negated(self._resolve(tokens.pop(), names)))
            elif token != ",":
                operands.append(self._resolve(token, names))
        return operands

    def _use(self, variable: Variable) -> None:
        if variable.name not in self.linked.variables:
            self.linked.variables[variable.name] = variable
            for pointer in variable.pointers:
                if pointer.target in self._module.variables:
                    self._use(self._module.variables[pointer.target])

    def _resolve(self, name: str, names: _Names) -> Operand:
        found = names.get(name) or names.get(name.rstrip("0123456789") + "<>") or Word(name)
        if isinstance(found, Variable):
            self._use(found)
        if not isinstance(found, _Declared):
            return found
        if (found.scope, name) not in self._slots:
            self._slots[found.scope, name] = new_register_or_pair(found.kind, self.linked)
        return self._slots[found.scope, name]
