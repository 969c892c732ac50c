"""The meaning of `cvt`."""

import ml_dtypes
import numpy as np

from tensorcraft.common.arrays import ELEMENTS, FLOATS, Array, DType
from tensorcraft.sim.instructions import floats, rounding
from tensorcraft.sim.instructions.decoding import Function, Meaning, refusal, require_form
from tensorcraft.sim.instructions.integers import saturated
from tensorcraft.sim.linked import Instruction
from tensorcraft.sim.values import TF32_MASK, TO_WHOLE, TYPES, pack, quantized, rounded, split

_PAIRS = {f"{kind}x2": ELEMENTS[kind] for kind in ("f16", "bf16", "e4m3", "e5m2")}
_TO_INTEGER = {f"{mode}i": TO_WHOLE[mode] for mode in rounding.MODES}
_TF32_FRACTION_BITS = 10


def _is_integer(kind: str) -> bool:
    return kind[0] in "su" and kind[1:].isdigit()


def meaning(instruction: Instruction) -> Meaning:
    if "pack" in instruction.modifiers:
        return _packing(instruction)
    if "tf32" in instruction.types:
        return _to_tf32(instruction), ["f32"]
    require_form(instruction, " ".join((*rounding.MODES, *_TO_INTEGER, "ftz sat relu satfinite")), types=2)
    target, source = instruction.types
    if target in _PAIRS and source in _PAIRS:
        convert = _to_float(instruction, _PAIRS[target], _PAIRS[source])
        return (lambda pair: pack(*map(convert, split(pair, _PAIRS[source])))), [source]
    if target in _PAIRS and source == "f32":
        convert = _to_float(instruction, _PAIRS[target], FLOATS[source])
        return (lambda high, low: pack(convert(low), convert(high))), [source, source]
    if not all(kind in FLOATS or _is_integer(kind) for kind in instruction.types):
        raise refusal(instruction)
    dtype = TYPES[target]
    if target in FLOATS:
        return _to_float(instruction, dtype, TYPES[source]), [source]
    if source in FLOATS:
        return _float_to_integer(instruction, dtype, source), [source]
    if "sat" in instruction.modifiers:
        return (lambda value: saturated(value, dtype)), [source]
    return (lambda value: value.astype(dtype)), [source]


def _flush_float32(value: Array) -> Array:
    """In a conversion, `ftz` concerns no other type."""
    return floats.flush(value) if value.dtype == np.float32 else value


def _to_float(instruction: Instruction, dtype: DType, source: DType) -> Function:
    mode, whole = instruction.choice(*rounding.MODES) or "rn", instruction.choice(*_TO_INTEGER)
    flushes, stays_finite = "ftz" in instruction.modifiers, "satfinite" in instruction.modifiers
    largest = float(ml_dtypes.finfo(dtype).max)
    keeps_payload = 8 in (dtype.itemsize, source.itemsize) and min(dtype.itemsize, source.itemsize) >= 4
    keeps_payload |= source == FLOATS["bf16"] and dtype.itemsize > 2  # it is only a shift

    def from_long_integer(value: Array) -> Array:
        low = value & 0xFFFFFFFF
        return np.where(value == 0, dtype.type(0), _sum_of(value - low, low, dtype, mode))

    def convert(value: Array) -> Array:
        if not (flushes or whole or stays_finite) and mode == "rn" and _is_cast_once(source, dtype):
            result = value.astype(dtype)
        else:
            exact = (_flush_float32(value) if flushes else value).astype(np.float64)
            exact = _TO_INTEGER[whole](exact) if whole else exact
            if stays_finite:
                result = quantized(exact, dtype, mode).clip(-largest, largest).astype(dtype)
            else:
                result = rounded(exact, dtype, mode)
            result = _flush_float32(result) if flushes else result
        return result if keeps_payload or source.kind in "iu" else floats.with_canonical_nan(result)

    is_long = source.kind in "iu" and source.itemsize == 8 and not (mode == "rn" and _is_cast_once(source, dtype))
    return floats.clamping(from_long_integer if is_long else convert, instruction)


def _sum_of(high: Array, low: Array, dtype: DType, mode: str) -> Array:
    return rounding.rounded_sum(high.astype(np.float64), low.astype(np.float64), dtype, mode)


def _is_cast_once(source: DType, dtype: DType) -> bool:
    """Whether NumPy's own cast rounds only once. It reaches the narrow types by way of float32."""
    return dtype.itemsize >= 4 or source == np.float32


def _to_tf32(instruction: Instruction) -> Function:
    require_form(instruction, "rna rn rz relu satfinite", types=2)
    mode = instruction.choice(*TO_WHOLE) or "rn"
    largest = (2 - 2.0**-_TF32_FRACTION_BITS) * 2.0**127 if "satfinite" in instruction.modifiers else np.inf
    return floats.clamping(lambda value: rounded_to_tf32(value, mode, largest), instruction)


def rounded_to_tf32(value: Array, mode: str = "rn", largest: float = np.inf) -> Array:
    near = quantized(value.astype(np.float64), value.dtype, mode, _TF32_FRACTION_BITS)
    result = floats.with_canonical_nan(near.clip(-largest, largest).astype(np.float32))
    return (result.view(np.uint32) & TF32_MASK).view(np.float32)


def _float_to_integer(instruction: Instruction, dtype: DType, source: str) -> Function:
    limits, flushes = np.iinfo(dtype), "ftz" in instruction.modifiers
    to_whole = _TO_INTEGER[instruction.choice(*_TO_INTEGER) or "rzi"]
    # NaN becomes zero, except to or from 64 bits, where it sets the highest bit.
    for_nan = (limits.min or limits.max // 2 + 1) if dtype.itemsize == 8 or source == "f64" else 0

    def convert(value: Array) -> Array:
        whole = to_whole((_flush_float32(value) if flushes else value).astype(np.float64))
        result = np.where(whole >= limits.max, dtype.type(limits.max), np.maximum(whole, limits.min).astype(dtype))
        return np.where(np.isnan(whole), dtype.type(for_nan), result)

    return convert


def _packing(instruction: Instruction) -> Meaning:
    """Two saturated integers, the first above the second, and above bytes the low half of a third source."""
    has_rest = "b32" in instruction.types
    require_form(instruction, "pack sat", types=2 + has_rest)
    dtype = TYPES[instruction.types[0]]

    def convert(high: Array, low: Array, *rest: Array) -> Array:
        pair = pack(saturated(low, dtype), saturated(high, dtype))
        return pack(pair, *rest) if rest else pair

    return convert, ["s32", "s32", "b16"] if has_rest else ["s32", "s32"]
