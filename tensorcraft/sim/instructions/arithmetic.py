"""Instructions that compute registers from registers."""

import operator
from collections.abc import Callable

import numpy as np

from tensorcraft.common.arrays import FLOATS, Array
from tensorcraft.sim.flow import reads
from tensorcraft.sim.instructions import carry, conversions, floats, integers, video
from tensorcraft.sim.instructions.decoding import Function, Meaning, refusal, require_form
from tensorcraft.sim.linked import Group, Instruction, Operand, Register, Word, items, registers_in
from tensorcraft.sim.state import Operands, State, Step, Writer
from tensorcraft.sim.values import TYPES, Unsupported, pack, split


def _writer(result: Operand, operands: Operands) -> Writer:
    if not isinstance(result, Register) and result != Word("_"):
        raise Unsupported(f"the result `{getattr(result, 'text', result)}`")
    return operands.writer(result)


def _step(instruction: Instruction, operands: Operands, meaning: Meaning, is_copy: bool = False) -> Step:
    """A function with several results returns them as a list."""
    function, kinds = meaning
    sources = [item for operand in instruction.operands[1:] for item in items(operand)]
    if len(sources) != len(kinds):
        raise Unsupported(f"the instruction `{instruction.opcode}` with {len(sources)} sources")
    readers = [operands.reader(source, kind) for source, kind in zip(sources, kinds, strict=True)]
    writers = [_writer(result, operands) for result in items(instruction.operands[0])]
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


def _computing(meaning: Callable[[Instruction], Meaning]) -> Callable[[Instruction, Operands], Step]:
    return lambda instruction, operands: _step(instruction, operands, meaning(instruction))


def _arithmetic(instruction: Instruction) -> Meaning:
    if "cc" in instruction.modifiers:
        return carry.meaning(instruction)
    return (floats if any(map(floats.is_float, instruction.types)) else integers).meaning(instruction)


def _move(instruction: Instruction, operands: Operands) -> Step:
    require_form(instruction, "to global local const param param::entry shared shared::cta shared::cluster")
    if len(instruction.operands) != 2:
        raise Unsupported(f"a constant expression in `{instruction.opcode}`")
    result, source = instruction.operands
    kind = instruction.types[0]
    meaning: Meaning = (lambda value: value), [kind]
    if isinstance(source, Group):
        meaning = pack, [f"b{int(kind[1:]) // len(source.items)}"] * len(source.items)
    elif isinstance(result, Group):
        part = TYPES[f"b{int(kind[1:]) // len(result.items)}"]
        meaning = (lambda value: split(value, part)), [kind]
    return _step(instruction, operands, meaning, is_copy=True)


_COMBINATIONS: dict[str, Function] = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}


def _required(instruction: Instruction, *options: str) -> str:
    if (chosen := instruction.choice(*options)) is None:
        raise refusal(instruction)
    return chosen


def _compare(instruction: Instruction, operands: Operands) -> Step:
    """`setp` gives predicates; `set` gives 1.0 or all ones."""
    known = " ".join((*floats.COMPARISONS, *_COMBINATIONS, "ftz"))
    require_form(instruction, known, types=1 if instruction.name == "setp" else 2)
    compare, kind = floats.COMPARISONS[_required(instruction, *floats.COMPARISONS)], instruction.types[-1]
    combine = _COMBINATIONS.get(instruction.choice(*_COMBINATIONS) or "")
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
    return _step(instruction, operands, (function, [kind, kind, "pred"] if combine else [kind, kind]))


_FLOAT_TESTS: dict[str, Function] = {
    "finite": np.isfinite,
    "infinite": np.isinf,
    "number": lambda a: ~np.isnan(a),
    "notanumber": np.isnan,
    "normal": lambda a: np.isfinite(a) & (floats.flush(a) == a),
    "subnormal": lambda a: np.isfinite(a) & (floats.flush(a) != a),
}


def _test(instruction: Instruction) -> Meaning:
    require_form(instruction, " ".join(_FLOAT_TESTS))
    return _FLOAT_TESTS[_required(instruction, *_FLOAT_TESTS)], instruction.types


def _select_by_sign(instruction: Instruction) -> Meaning:
    require_form(instruction, "ftz", types=2)
    kind, sign_kind = instruction.types
    flushes = "ftz" in instruction.modifiers
    return (lambda a, b, sign: np.where((floats.flush(sign) if flushes else sign) >= 0, a, b)), [kind, kind, sign_kind]


def _select(instruction: Instruction, operands: Operands) -> Step:
    """Only the chosen value passes on its origin: this is how a guard discards an uninitialized value."""
    require_form(instruction)
    result, *sources = instruction.operands
    if len(sources) != 3:
        raise Unsupported(f"a constant expression in `{instruction.opcode}`")
    kinds = (instruction.types[0], instruction.types[0], "pred")
    read_true, read_false, read_condition = map(operands.reader, sources, kinds)
    slots = [list(registers_in(source)) for source in sources]
    write = _writer(result, operands)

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
    **dict.fromkeys(integers.NAMES | floats.NAMES, _computing(_arithmetic)),
    **dict.fromkeys(carry.NAMES, _computing(carry.meaning)),
    **dict.fromkeys(video.NAMES, _computing(video.meaning)),
    "mov": _move,
    "cvta": _move,
    "cvt": _computing(conversions.meaning),
    "setp": _compare,
    "set": _compare,
    "testp": _computing(_test),
    "slct": _computing(_select_by_sign),
    "selp": _select,
}
