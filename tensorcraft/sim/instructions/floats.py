"""The meaning of floating-point arithmetic and of conversions."""

import operator

import numpy as np

from tensorcraft.sim.instructions.integers import Function, Meaning
from tensorcraft.sim.link import Instruction
from tensorcraft.sim.values import FLOATS, TYPES, Array, DType, Unsupported, pack, rounded, split

ROUNDINGS = ("rn", "rz", "rm", "rp")
_TO_INTEGER: dict[str, Function] = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}

# Each is given its first operand in a wider format, and its result is rounded once.
_ROUNDED: dict[str, tuple[Function, int]] = {
    "add": (operator.add, 2),
    "sub": (operator.sub, 2),
    "mul": (operator.mul, 2),
    "div": (operator.truediv, 2),
    "fma": (lambda a, b, c: a * b + c, 3),
    "mad": (lambda a, b, c: a * b + c, 3),
    "rcp": (np.reciprocal, 1),
    "sqrt": (np.sqrt, 1),
    "rsqrt": (lambda a: 1 / np.sqrt(a), 1),
    "sin": (np.sin, 1),
    "cos": (np.cos, 1),
    "lg2": (np.log2, 1),
    "ex2": (np.exp2, 1),
    "tanh": (np.tanh, 1),
}
_EXACT: dict[str, tuple[Function, int]] = {
    "abs": (np.abs, 1),
    "neg": (operator.neg, 1),
    "min": (np.fmin, 2),
    "max": (np.fmax, 2),
    "copysign": (lambda sign, magnitude: np.copysign(magnitude, sign), 2),
}
_KEEPING_NAN: dict[str, Function] = {"min": np.minimum, "max": np.maximum}
_CORRECTLY_ROUNDED_BY_NUMPY = ("add", "sub", "mul", "div", "sqrt", "rcp")
_KNOWN_MODIFIERS = {*ROUNDINGS, "approx", "full", "ftz", "sat", "relu", "NaN"}
NAMES = {*_ROUNDED, *_EXACT}


def is_float(kind: str) -> bool:
    return kind.removesuffix("x2") in FLOATS


def flops(instruction: Instruction) -> int:
    """A multiply-add is two operations; comparisons, signs and conversions are none."""
    if instruction.name not in _ROUNDED or not instruction.types or not is_float(instruction.types[0]):
        return 0
    return (2 if instruction.name in ("fma", "mad") else 1) * (2 if instruction.types[0].endswith("x2") else 1)


def flush(value: Array) -> Array:
    """Subnormal numbers as zeros of the same sign."""
    smallest_normal = 2.0 ** {"float16": -14, "float64": -1022}.get(value.dtype.name, -126)
    return np.where(np.abs(value) < smallest_normal, value * value.dtype.type(0), value)


def meaning(instruction: Instruction) -> Meaning:
    name, kind = instruction.name, instruction.types[0]
    if name not in NAMES or set(instruction.modifiers) - {kind} - _KNOWN_MODIFIERS:
        raise Unsupported(f"the instruction `{instruction.opcode}`")
    dtype = FLOATS[kind.removesuffix("x2")]
    mode = instruction.choice(*ROUNDINGS)
    function, arity = _EXACT.get(name) or _ROUNDED[name]
    if "NaN" in instruction.modifiers:
        function = _KEEPING_NAN[name]
    elif name in _ROUNDED and not (name in _CORRECTLY_ROUNDED_BY_NUMPY and mode in (None, "rn")):
        function = _in_wider_format(function, dtype, mode)
    function = _with_modifiers(function, instruction)
    return (_on_both_halves(function, dtype) if kind.endswith("x2") else function), [kind] * arity


def _in_wider_format(function: Function, dtype: DType, mode: str | None) -> Function:
    wider = np.longdouble if dtype.itemsize == 8 else np.float64
    return lambda first, *rest: rounded(function(first.astype(wider), *rest), dtype, mode)


def _on_both_halves(function: Function, dtype: DType) -> Function:
    return lambda *pairs: pack(*map(function, *(split(pair, dtype) for pair in pairs)))


def _with_modifiers(function: Function, instruction: Instruction) -> Function:
    flushes, clamp = "ftz" in instruction.modifiers, instruction.choice("sat", "relu")
    if not flushes and not clamp:
        return function

    def modified(*sources: Array) -> Array:
        result = flush(function(*map(flush, sources))) if flushes else function(*sources)
        zero, one = result.dtype.type(0), result.dtype.type(1)
        if clamp == "sat":
            return np.fmin(np.fmax(result, zero), one)
        return np.maximum(result, zero) if clamp else result

    return modified


def conversion(instruction: Instruction) -> Meaning:
    known = {*ROUNDINGS, *_TO_INTEGER, "ftz", "sat", "relu", *instruction.types}
    if len(instruction.types) != 2 or set(instruction.modifiers) - known:
        raise Unsupported(f"the instruction `{instruction.opcode}`")
    target, source = instruction.types
    if target in ("f16x2", "bf16x2") and source == "f32":
        convert = _to_float(instruction, FLOATS[target.removesuffix("x2")], source)
        return (lambda high, low: pack(convert(low), convert(high))), [source, source]
    if not all(kind in FLOATS or kind[1:].isdigit() for kind in instruction.types):
        raise Unsupported(f"the instruction `{instruction.opcode}`")
    if target in FLOATS:
        return _to_float(instruction, FLOATS[target], source), [source]
    return _to_integer(instruction, TYPES[target], source), [source]


def _to_float(instruction: Instruction, dtype: DType, source: str) -> Function:
    mode, whole = instruction.choice(*ROUNDINGS), instruction.choice(*_TO_INTEGER)
    wider = np.longdouble if source in ("s64", "u64") else np.float64

    def convert(value: Array) -> Array:
        exact = value.astype(wider)
        return rounded(_TO_INTEGER[whole](exact) if whole else exact, dtype, mode)

    return _with_modifiers(convert, instruction)


def _to_integer(instruction: Instruction, dtype: DType, source: str) -> Function:
    if source not in FLOATS and "sat" not in instruction.modifiers:
        return lambda value: value.astype(dtype)
    limits = np.iinfo(dtype)
    to_whole = _TO_INTEGER[instruction.choice(*_TO_INTEGER) or "rzi"]
    # NaN becomes zero, except to or from 64 bits, where it sets the top bit.
    for_nan = (limits.min or limits.max // 2 + 1) if dtype.itemsize == 8 or source == "f64" else 0

    def convert(value: Array) -> Array:
        value = flush(value) if "ftz" in instruction.modifiers else value
        whole = to_whole(value.astype(np.float64 if source in FLOATS else np.longdouble))
        result = np.where(whole >= limits.max, limits.max, np.maximum(whole, limits.min).astype(dtype))
        return np.where(np.isnan(whole), for_nan, result)

    return convert
