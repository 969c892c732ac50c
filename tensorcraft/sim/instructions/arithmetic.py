"""Instructions that compute registers from registers."""

import operator
from collections.abc import Callable

import numpy as np

from tensorcraft.sim.flow import reads
from tensorcraft.sim.instructions import floats, integers
from tensorcraft.sim.instructions.integers import Function, Meaning
from tensorcraft.sim.link import Group, Instruction, items, registers_in
from tensorcraft.sim.state import Operands, State, Step
from tensorcraft.sim.values import FLOATS, TYPES, Array, Unsupported, pack, split


def _step(instruction: Instruction, operands: Operands, meaning: Meaning, is_copy: bool = False) -> Step:
    """A function with several results returns them as a list."""
    function, kinds = meaning
    sources = [item for operand in instruction.operands[1:] for item in items(operand)]
    if len(sources) != len(kinds):
        raise Unsupported(f"the instruction `{instruction.opcode}` with {len(sources)} sources")
    readers = [operands.reader(source, kind) for source, kind in zip(sources, kinds, strict=True)]
    writers = [operands.writer(result) for result in items(instruction.operands[0])]
    slots, used_on = reads(instruction), None if is_copy else instruction.line

    def step(state: State) -> None:
        result = function(*[read(state) for read in readers])
        origins = state.origins.of(slots, state.lanes, used_on) if state.origins.registers else None
        if isinstance(result, list):
            for write, part in zip(writers, result, strict=False):
                write(state, part, origins)
        else:
            writers[0](state, result, origins)

    return step


def _compute(instruction: Instruction, operands: Operands) -> Step:
    if not instruction.types:
        raise Unsupported(f"the instruction `{instruction.opcode}`")
    table = floats if floats.is_float(instruction.types[0]) else integers
    return _step(instruction, operands, table.meaning(instruction))


def _move(instruction: Instruction, operands: Operands) -> Step:
    if not instruction.types:
        raise Unsupported(f"the instruction `{instruction.opcode}`")
    result, source = instruction.operands
    kind = instruction.types[0]
    meaning: Meaning = (lambda value: value), [kind]
    if isinstance(source, Group):
        meaning = pack, [f"b{int(kind[1:]) // len(source.items)}"] * len(source.items)
    elif isinstance(result, Group):
        part = TYPES[f"b{int(kind[1:]) // len(result.items)}"]
        meaning = (lambda value: split(value, part)), [kind]
    return _step(instruction, operands, meaning, is_copy=True)


def _convert(instruction: Instruction, operands: Operands) -> Step:
    return _step(instruction, operands, floats.conversion(instruction))


_COMPARISONS: dict[str, Function] = {
    "eq": operator.eq,
    "ne": lambda a, b: (a < b) | (a > b),  # false for NaN, unlike Python's
    **dict.fromkeys(("lt", "lo"), operator.lt),
    **dict.fromkeys(("le", "ls"), operator.le),
    **dict.fromkeys(("gt", "hi"), operator.gt),
    **dict.fromkeys(("ge", "hs"), operator.ge),
    "equ": lambda a, b: ~((a < b) | (a > b)),
    "neu": operator.ne,
    "ltu": lambda a, b: ~(a >= b),
    "leu": lambda a, b: ~(a > b),
    "gtu": lambda a, b: ~(a <= b),
    "geu": lambda a, b: ~(a < b),
    "num": lambda a, b: ~(np.isnan(a) | np.isnan(b)),
    "nan": lambda a, b: np.isnan(a) | np.isnan(b),
}
_COMBINATIONS: dict[str | None, Function] = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}


def _compare(instruction: Instruction, operands: Operands) -> Step:
    """`setp` gives predicates; `set` gives 1.0 or all ones."""
    compare, kind = _COMPARISONS[instruction.modifiers[0]], instruction.types[-1]
    combine = _COMBINATIONS.get(instruction.choice("and", "or", "xor"))
    paired = kind.endswith("x2")
    flushes = "ftz" in instruction.modifiers

    def outcomes(a: Array, b: Array, *other: Array) -> list[Array]:
        halves = [split(x, FLOATS[kind.removesuffix("x2")]) if paired else [x] for x in (a, b)]
        found = [compare(*map(floats.flush, pair) if flushes else pair) for pair in zip(*halves, strict=True)]
        if not paired and isinstance(instruction.operands[0], Group):
            found.append(~found[0])
        return [combine(outcome, *other) for outcome in found] if combine else found

    def as_numbers(*sources: Array) -> Array:
        target = instruction.types[0]
        dtype = FLOATS.get(target.removesuffix("x2")) or TYPES["s16" if paired else f"s{target[1:]}"]
        true = dtype.type(1 if floats.is_float(target) else -1)
        return pack(*(np.where(outcome, true, dtype.type(0)) for outcome in outcomes(*sources)))

    function = outcomes if instruction.name == "setp" else as_numbers
    return _step(instruction, operands, (function, [kind, kind] + ["pred"] * bool(combine)))


_FLOAT_TESTS: dict[str, Function] = {
    "finite": np.isfinite,
    "infinite": np.isinf,
    "number": lambda a: ~np.isnan(a),
    "notanumber": np.isnan,
    "normal": lambda a: np.isfinite(a) & (floats.flush(a) == a),
    "subnormal": lambda a: np.isfinite(a) & (floats.flush(a) != a),
}


def _test(instruction: Instruction, operands: Operands) -> Step:
    return _step(instruction, operands, (_FLOAT_TESTS[instruction.modifiers[0]], instruction.types))


def _select(instruction: Instruction, operands: Operands) -> Step:
    """Only the chosen value passes on its origin: this is how a guard discards garbage."""
    result, *sources = instruction.operands
    kinds = (instruction.types[0], instruction.types[0], "pred")
    read_true, read_false, read_condition = map(operands.reader, sources, kinds)
    slots = [list(registers_in(source)) for source in sources]
    write = operands.writer(result)

    def step(state: State) -> None:
        condition, origins = read_condition(state), None
        if state.origins.registers:
            found = [state.origins.of(group, state.lanes, None) for group in slots]
            if any(part is not None for part in found):
                if_true, if_false, of_condition = (np.uint16(0) if part is None else part for part in found)
                origins = np.maximum(np.where(condition, if_true, if_false), of_condition)
        write(state, np.where(condition, read_true(state), read_false(state)), origins)

    return step


DECODERS: dict[str, Callable[[Instruction, Operands], Step]] = {
    **dict.fromkeys(integers.NAMES | floats.NAMES, _compute),
    "mov": _move,
    "cvta": _move,
    "cvt": _convert,
    "setp": _compare,
    "set": _compare,
    "testp": _test,
    "selp": _select,
}
