"""Turn one kernel into a flat list of instructions: names resolved, calls inlined."""

import itertools
import re
from collections import ChainMap
from dataclasses import dataclass, replace

from tensorcraft.sim.frames import with_arrays_apart
from tensorcraft.sim.linked import (
    COLLECTIVES,
    WARP_WIDE,
    Address,
    Group,
    Instruction,
    Label,
    Linked,
    Negated,
    Operand,
    Register,
    Word,
    items,
    registers_in,
)
from tensorcraft.sim.lowering import lowered
from tensorcraft.sim.memory import RESERVED_VARIABLE
from tensorcraft.sim.ptx import Function, Module, Scope, Statement, Variable, called_from
from tensorcraft.sim.values import Unsupported, integer

MAX_INSTRUCTIONS = 200_000
# The other modules take these from here.
__all__ = ["COLLECTIVES", "WARP_WIDE", "Address", "Group", "Instruction", "Label", "Negated", "Operand", "Register"]
__all__ += ["Word", "items", "link", "registers_in"]


def link(module: Module, kernel: str) -> Linked:
    return _Linker(module, kernel).linked


@dataclass(frozen=True)
class _Declared:
    """A declaration of one register, or of a family such as `%r<90>`. Each gets a slot when it is first used."""

    scope: int
    kind: str


_Names = ChainMap[str, Operand | _Declared]
_OPERAND_TOKEN = re.compile(r"[\[\]{}(),|!+]|[^\s\[\]{}(),|!+]+")
_CLOSING = {"[": "]", "{": "}", "(": ")"}


class _Linker:
    def __init__(self, module: Module, kernel: str) -> None:
        self._module = module
        self._serial = itertools.count()
        self._slots: dict[tuple[int, str], Register] = {}
        self._callers: list[str] = []
        entry = module.functions[kernel]
        self.linked = Linked(entry.parameters, entry.cluster)
        self._inline(kernel, entry, list(entry.parameters), line=0)
        self.linked.code.append(Instruction("exit", [], 0))

    def _inline(self, name: str, function: Function, arguments: list[Operand], line: int) -> None:
        formals = [variable.name for variable in function.results + function.parameters]
        end = self.linked.new_label()
        names: _Names = ChainMap(
            dict(zip(formals, arguments, strict=True)),
            {**self._module.variables, "%reserved_smem_offset_1": RESERVED_VARIABLE},
        )
        self._callers.append(name)
        self._emit_scope(with_arrays_apart(function.body), names, end, line)
        self._callers.pop()
        self.linked.code.append(end)

    def _emit_scope(self, scope: Scope, outer: _Names, end: Label, caller_line: int) -> None:
        serial = next(self._serial)
        names = outer.new_child({name: _Declared(serial, kind) for name, kind in scope.registers.items()})
        labels = {item: self.linked.new_label() for item in scope.items if isinstance(item, str)}
        names.update(labels)
        for name, targets in scope.jump_tables.items():
            names[name] = Group(tuple(self._resolve(target, names) for target in targets))
        for name, variable in scope.variables.items():
            # Each inlined call has its own frame, and passes its arguments in per-thread memory.
            per_call = variable.space in ("local", "param")
            names[name] = replace(variable, name=f"{name}#{serial}", space="local") if per_call else variable
        for item in scope.items:
            if isinstance(item, str):
                self.linked.code.append(labels[item])
            elif isinstance(item, Scope):
                self._emit_scope(item, names, end, caller_line)
            else:
                self._emit(item, names, end, called_from(item.line, caller_line))

    def _emit(self, statement: Statement, names: _Names, end: Label, line: int) -> None:
        if len(self.linked.code) > MAX_INSTRUCTIONS:
            raise Unsupported(f"a kernel of more than {MAX_INSTRUCTIONS:,} instructions")
        guard = self._operands(statement.guard, names)[0] if statement.guard else None
        operands = self._operands(statement.operands, names)
        instruction = Instruction(statement.opcode, operands, line, guard, ptx_line=statement.ptx_line)
        if instruction.name == "ret" and len(self._callers) > 1:
            instruction = Instruction("bra", [end], line, guard)
        elif instruction.name == "call" and guard is None:
            name = next((word.text for word in instruction.operands if isinstance(word, Word)), "")
            if name in self._module.functions and name not in self._callers:
                groups = [group for group in instruction.operands if isinstance(group, Group)]
                arguments = [argument for group in groups for argument in group.items]
                self._inline(name, self._module.functions[name], arguments, line)
                return
        self.linked.code += lowered(instruction, self.linked)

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
                operands[-1] = Address(operands[-1], integer(tokens.pop()))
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
            self._slots[found.scope, name] = self.linked.new_register(found.kind)
        return self._slots[found.scope, name]
