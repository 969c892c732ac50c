"""The meaning of floating-point arithmetic."""

import operator
from collections.abc import Callable
from functools import partial

import numpy as np

from tensorcraft.common.arrays import FLOATS, SIGNED, UNSIGNED, Array, DType
from tensorcraft.sim.instructions import rounding
from tensorcraft.sim.instructions.decoding import Function, Meaning, on_both_halves, refusal, require_form
from tensorcraft.sim.linked import Instruction
from tensorcraft.sim.values import rounded

COMPARISONS: dict[str, Function] = {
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

# The hardware approximates these. Here they are computed in doubles, so the last bits may differ.
_APPROXIMATED: dict[str, Function] = {
    "rsqrt": lambda a: 1 / np.sqrt(a),
    "sin": np.sin,
    "cos": np.cos,
    "lg2": np.log2,
    "ex2": np.exp2,
    "tanh": np.tanh,
}
_HIGH_WORD = np.uint64(0xFFFFFFFF << 32)


def is_float(kind: str) -> bool:
    return kind.removesuffix("x2") in FLOATS


def flops(instruction: Instruction) -> int:
    """A multiply-add is two operations; comparisons, signs and conversions are none."""
    is_counted = instruction.name in rounding.OPERATIONS or instruction.name in _APPROXIMATED
    if not is_counted or not instruction.types or not is_float(instruction.types[0]):
        return 0
    return (2 if instruction.name in ("fma", "mad") else 1) * (2 if instruction.types[0].endswith("x2") else 1)


def flush(value: Array) -> Array:
    """Subnormal numbers as zeros of the same sign."""
    smallest_normal = 2.0 ** {"float16": -14, "float64": -1022}.get(value.dtype.name, -126)
    return np.where(np.abs(value) < smallest_normal, value * value.dtype.type(0), value)


def with_canonical_nan(value: Array) -> Array:
    """The hardware's own NaN has every bit set but the sign."""
    if not np.count_nonzero(is_nan := np.isnan(value)):
        return value
    bits = SIGNED[value.itemsize]
    return np.where(is_nan, np.iinfo(bits).max, value.view(bits)).view(value.dtype)


def _bits(value: Array) -> Array:
    return value.view(UNSIGNED[value.itemsize])


def _extreme(instruction: Instruction, dtype: DType) -> Meaning:
    """`min` and `max` ignore a NaN unless they have `.NaN`, and order -0 below +0."""
    choose, merge = (np.minimum, np.bitwise_or) if instruction.name == "min" else (np.maximum, np.bitwise_and)
    keeps_nan = "NaN" in instruction.modifiers

    def extreme(a: Array, b: Array) -> Array:
        result = choose(a, b)
        if np.count_nonzero(equal := a == b):
            result = np.where(equal, merge(_bits(a), _bits(b)).view(dtype), result)
        if np.count_nonzero(np.isnan(result)):
            numbers = result if keeps_nan else np.where(np.isnan(a), b, np.where(np.isnan(b), a, result))
            result = with_canonical_nan(numbers)
        return result

    def of_magnitudes(a: Array, b: Array) -> Array:
        sign = (_bits(a) ^ _bits(b)).view(dtype)
        return with_canonical_nan(np.copysign(extreme(np.abs(a), np.abs(b)), sign))

    return of_magnitudes if "xorsign" in instruction.modifiers else extreme, instruction.types * 2


def _arithmetic(instruction: Instruction, dtype: DType) -> Meaning:
    name, is_approximate = instruction.name, "approx" in instruction.modifiers
    if name in _APPROXIMATED:
        function: Function = partial(_in_doubles, _APPROXIMATED[name])
        arity = 1
    else:
        mode = instruction.choice(*rounding.MODES) or "rn"
        function, arity = rounding.operation(name, dtype, mode), rounding.OPERATIONS[name][1]
    if is_approximate and name == "div":
        return _divide_quickly, instruction.types * 2
    if is_approximate and dtype.itemsize == 8 and "ftz" in instruction.modifiers:
        return (lambda a: _high_word(function(_high_word(a)))), instruction.types
    if dtype.itemsize == 2:  # wider types keep NumPy's NaN: looking for it would slow every kernel
        return (lambda *sources: with_canonical_nan(function(*sources))), instruction.types * arity
    return function, instruction.types * arity


def _in_doubles(function: Function, value: Array) -> Array:
    return rounded(function(value.astype(np.float64)), value.dtype, "rn")


def _divide_quickly(a: Array, b: Array) -> Array:
    """The hardware multiplies by the reciprocal, which is flushed to zero for the largest divisors."""
    return a / np.where(np.abs(b) > 2.0**126, b * np.inf, b)


def _high_word(value: Array) -> Array:
    return (_bits(with_canonical_nan(value)) & _HIGH_WORD).view(value.dtype)


def _fixed(function: Function, arity: int) -> Callable[[Instruction, DType], Meaning]:
    return lambda instruction, dtype: (function, instruction.types * arity)


# For each instruction: the function that builds its `Meaning`, and the modifiers that it supports.
_TABLE: dict[str, tuple[Callable[[Instruction, DType], Meaning], str]] = {
    **dict.fromkeys(("add", "sub", "mul"), (_arithmetic, "rn rz rm rp ftz sat")),
    **dict.fromkeys(("fma", "mad"), (_arithmetic, "rn rz rm rp ftz sat relu")),
    **dict.fromkeys(("div", "rcp", "sqrt"), (_arithmetic, "rn rz rm rp ftz approx full")),
    **dict.fromkeys(_APPROXIMATED, (_arithmetic, "ftz approx")),
    **dict.fromkeys(("min", "max"), (_extreme, "ftz NaN xorsign abs")),
    "abs": (_fixed(np.abs, 1), "ftz"),
    "neg": (_fixed(operator.neg, 1), "ftz"),
    "copysign": (_fixed(lambda sign, magnitude: np.copysign(magnitude, sign), 2), ""),
}
NAMES = set(_TABLE)


def meaning(instruction: Instruction) -> Meaning:
    if instruction.name not in _TABLE:
        raise refusal(instruction)
    make, modifiers = _TABLE[instruction.name]
    require_form(instruction, modifiers)
    kind = instruction.types[0]
    dtype = FLOATS[kind.removesuffix("x2")]
    function, kinds = make(instruction, dtype)
    function = clamping(_flushing(function) if "ftz" in instruction.modifiers else function, instruction)
    return (on_both_halves(function, dtype) if kind.endswith("x2") else function), kinds


def _flushing(function: Function) -> Function:
    return lambda *sources: flush(function(*map(flush, sources)))


def clamping(function: Function, instruction: Instruction) -> Function:
    """`sat` limits a result to [+0, 1] and makes NaN zero; `relu` limits it from below and keeps NaN."""
    if not (clamp := instruction.choice("sat", "relu")):
        return function

    def clamped(*sources: Array) -> Array:
        result = function(*sources)
        zero, one = result.dtype.type(0), result.dtype.type(1)
        if clamp == "sat":
            return np.where(result > zero, np.minimum(result, one), zero)
        return np.where(result <= zero, zero, result)

    return clamped
