"""Which functions of a module may call which, directly or through a pointer."""

import re
from collections.abc import Sequence
from functools import cached_property

from tensorcraft.sim.ptx import Module, Scope, Variable

Signature = tuple[tuple[tuple[int | None, bool], ...], ...]  # of results and of parameters: size, and whether scalar

_CALLEE = re.compile(r"(?:\([^)]*\)\s*,\s*)?([\w$%]+)")
_NAME = re.compile(r"[\w$%]+")


def signature(results: Sequence[Variable], parameters: Sequence[Variable]) -> Signature:
    return tuple(tuple((each.size, each.is_scalar) for each in group) for group in (results, parameters))


class CallGraph:
    def __init__(self, module: Module) -> None:
        self._module = module
        self._callees: dict[str, list[str]] = {}
        self._reachable: dict[str, dict[str, None]] = {}

    def cycle_through(self, name: str) -> list[str]:
        """The functions that this one may call and that may call it back. It is empty unless this one is recursive."""
        if name not in self._reachable_from(name):
            return []
        return [other for other in self._reachable_from(name) if name in self._reachable_from(other)]

    def possible_targets(self, prototype: Sequence[Sequence[Variable]]) -> list[str]:
        """Of a call through a pointer: the functions that fit its prototype, and whose address is taken."""
        return self._targets_by_signature.get(signature(*prototype), [])

    @cached_property
    def _targets_by_signature(self) -> dict[Signature, list[str]]:
        functions = self._module.functions
        taken = set(self._module.functions_in_initializers)
        for function in functions.values():
            for statement in function.body.statements():
                if not statement.opcode.startswith("call"):
                    taken.update(_NAME.findall(statement.operands))
        targets: dict[Signature, list[str]] = {}
        for name, function in functions.items():
            if name in taken and not function.is_kernel:
                targets.setdefault(signature(function.results, function.parameters), []).append(name)
        return targets

    def _reachable_from(self, name: str) -> dict[str, None]:
        """In the order of discovery, which is the same in every run."""
        if name not in self._reachable:
            found: dict[str, None] = {}
            frontier = [name]
            while frontier:
                caller = frontier.pop()
                if caller not in self._callees:
                    self._callees[caller] = self._called_in(self._module.functions[caller].body)
                fresh = dict.fromkeys(callee for callee in self._callees[caller] if callee not in found)
                found |= fresh
                frontier += fresh
            self._reachable[name] = found
        return self._reachable[name]

    def _called_in(self, body: Scope) -> list[str]:
        callees = []
        for scope in body.with_inner_scopes():
            for prototype in scope.prototypes.values():
                callees += self.possible_targets(prototype)
        for statement in body.statements():
            callee = _CALLEE.match(statement.operands) if statement.opcode.startswith("call") else None
            if callee and callee[1] in self._module.functions:
                callees.append(callee[1])
        return callees
