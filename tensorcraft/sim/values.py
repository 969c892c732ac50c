"""PTX's types and literals as NumPy values, and its rounding modes."""

import re
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
DType = np.dtype[Any]


class Unsupported(Exception):
    """PTX that the simulator does not model. The message names it."""


UNSIGNED: dict[int, DType] = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}
SIGNED: dict[int, DType] = {size: np.dtype(f"i{size}") for size in (1, 2, 4, 8)}
FLOATS: dict[str, DType] = {
    "f16": np.dtype(np.float16),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "f32": np.dtype(np.float32),
    "f64": np.dtype(np.float64),
}
TYPES: dict[str, DType] = {
    "pred": np.dtype(bool),
    **{f"{letter}{8 * size}": dtype for size, dtype in UNSIGNED.items() for letter in "bu"},
    **{f"s{8 * size}": dtype for size, dtype in SIGNED.items()},
    **FLOATS,
    **dict.fromkeys(("f16x2", "bf16x2", "u16x2", "s16x2", "tf32"), UNSIGNED[4]),
    **dict.fromkeys(("e4m3x2", "e5m2x2"), UNSIGNED[2]),
}

_INTEGER = re.compile(r"(-?)(0[xX][0-9a-fA-F]+|0[bB][01]+|0[0-7]*|[1-9]\d*)U?")
_FLOAT_BITS = re.compile(r"0[fF]([0-9a-fA-F]{8})|0[dD]([0-9a-fA-F]{16})")
_DECIMAL = re.compile(r"-?(\d+\.\d*|\.\d+|\d+(?=[eE]))([eE][-+]?\d+)?")


def integer(text: str) -> int:
    match = _INTEGER.fullmatch(text)
    if match is None:
        raise Unsupported(f"the constant `{text}`")
    sign, digits = match.groups()
    return int(sign + digits, 8 if digits[0] == "0" and digits.isdigit() else 0)


def uniform(value: int, dtype: DType) -> Array:
    """An integer that every lane shares, wrapped to the width of `dtype`."""
    if dtype.kind == "b":
        return np.full((1, 1), bool(value))
    return np.full((1, 1), value % 256**dtype.itemsize, UNSIGNED[dtype.itemsize]).view(dtype)


def literal(text: str, kind: str) -> Array:
    dtype = TYPES[kind]
    if bits := _FLOAT_BITS.fullmatch(text):
        written_as = FLOATS["f32" if bits[1] else "f64"]
        value = uniform(int(bits[1] or bits[2], 16), written_as)
        return value.astype(dtype) if kind in FLOATS else resize(value, dtype)
    if _DECIMAL.fullmatch(text):
        return np.full((1, 1), float(text), dtype)
    return uniform(integer(text), dtype)


def literal_bytes(text: str, kind: str) -> bytes:
    return literal(text, kind).tobytes()


def resize(value: Array, dtype: DType) -> Array:
    """The same bits as another type: cut short if it is narrower, extended by the value's sign if wider."""
    if value.itemsize != dtype.itemsize:
        integers = SIGNED if value.dtype.kind == "i" else UNSIGNED
        value = value.view(integers[value.itemsize]).astype(integers[dtype.itemsize])
    return value.view(dtype)


def split(value: Array, dtype: DType) -> list[Array]:
    """The parts of a packed value, lowest first."""
    bits = value.view(UNSIGNED[value.itemsize])
    width = 8 * dtype.itemsize
    return [resize(bits >> shift, dtype) for shift in range(0, 8 * value.itemsize, width)]


def pack(*parts: Array) -> Array:
    size = parts[0].itemsize
    whole = np.zeros((1, 1), UNSIGNED[size * len(parts)])
    for position, part in enumerate(parts):
        whole = whole | part.view(UNSIGNED[size]).astype(whole.dtype) << 8 * size * position
    return whole


def rounded(exact: Array, dtype: DType, mode: str | None) -> Array:
    """Round a wider value to nearest (`rn`), toward zero (`rz`), down (`rm`) or up (`rp`)."""
    nearest = exact.astype(dtype)
    if mode in (None, "rn"):
        return nearest
    widened = nearest.astype(exact.dtype)
    if mode == "rz":
        overshot, target = np.abs(widened) > np.abs(exact), 0.0
    elif mode == "rm":
        overshot, target = widened > exact, -np.inf
    else:
        overshot, target = widened < exact, np.inf
    return np.where(overshot, np.nextafter(nearest, np.asarray(target, dtype)), nearest)
