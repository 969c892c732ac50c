"""IEEE arithmetic with one rounding, in any mode, made from NumPy's, which only rounds to nearest.

An inexact value is carried as the nearest double and an excess, whose sign says on which side the truth lies.
"""

import math
import operator
from fractions import Fraction

import numpy as np

from tensorcraft.common.arrays import FLOATS, Array, DType
from tensorcraft.sim.instructions.decoding import Function
from tensorcraft.sim.values import rounded

MODES = ("rn", "rz", "rm", "rp")
OPERATIONS: dict[str, tuple[Function, int]] = {
    "add": (operator.add, 2),
    "sub": (operator.sub, 2),
    "mul": (operator.mul, 2),
    "div": (operator.truediv, 2),
    "fma": (lambda a, b, c: a * b + c, 3),
    "rcp": (lambda a: 1 / a, 1),
    "sqrt": (np.sqrt, 1),
}
OPERATIONS["mad"] = OPERATIONS["fma"]
# Two doubles whose sum is the exact result, if the sources are narrower than doubles.
_TERMS: dict[str, Function] = {
    "add": lambda a, b: (a, b),
    "sub": lambda a, b: (a, -b),
    "fma": lambda a, b, c: (a * b, c),
}
_TERMS["mad"] = _TERMS["fma"]


def operation(name: str, dtype: DType, mode: str) -> Function:
    function, arity = OPERATIONS[name]
    if mode == "rn" and arity < 3:
        return function
    if dtype.itemsize == 8:
        return _fma_of_doubles if mode == "rn" else lambda *sources: _directed_doubles(name, mode, *sources)
    if mode == "rn" and dtype != FLOATS["bf16"]:
        # Rounding to a double first is harmless for halves. For floats it moves the last bit if the double lands
        # exactly halfway between two, about once in 2**29; looking for that would slow a GEMM by a sixth.
        return lambda a, b, c: (a.astype(np.float64) * b + c).astype(dtype)
    return lambda *sources: _narrow(name, mode, *sources)


def rounded_sum(a: Array, b: Array, dtype: DType, mode: str) -> Array:
    """The sum of two doubles."""
    nearest, excess = _two_sum(a, b)
    if mode == "rm":
        nearest = -(-a - b)  # terms that cancel give -0 in this mode
    if dtype.itemsize == 8:
        return _directed(nearest, excess, mode)
    return rounded(_to_odd(nearest, excess), dtype, mode)


def _narrow(name: str, mode: str, *sources: Array) -> Array:
    dtype, doubles = sources[0].dtype, [source.astype(np.float64) for source in sources]
    if name in _TERMS:
        a, b = _TERMS[name](*doubles)
        return rounded_sum(a, b, dtype, mode)
    # A product is exact, and a quotient or a root never comes within a double's error of another float.
    return rounded(OPERATIONS[name][0](*doubles), dtype, mode)


def _two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def _directed(nearest: Array, excess: Array, mode: str) -> Array:
    if mode == "rn":
        return nearest
    upward = np.signbit(nearest) if mode == "rz" else np.asarray(mode == "rp")
    falls_short = np.where(upward, excess > 0, excess < 0)
    return np.where(falls_short, np.nextafter(nearest, np.where(upward, np.inf, -np.inf)), nearest)


def _to_odd(nearest: Array, excess: Array) -> Array:
    """With its last bit set to mean "inexact", a double can be rounded again without harm."""
    return (_directed(nearest, excess, "rz").view(np.uint64) | (np.abs(excess) > 0)).view(np.float64)


def _halves(value: Array) -> tuple[Array, Array]:
    """Two parts of 26 bits each, whose products are exact."""
    scaled = value * (2**27 + 1)
    high = scaled - (scaled - value)
    return high, value - high


def _two_product(a: Array, b: Array) -> tuple[Array, Array]:
    """Dekker's exact product: the nearest double, and its error."""
    (a_high, a_low), (b_high, b_low), product = _halves(a), _halves(b), a * b
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


def _excess_of_a_quotient(a: Array, b: Array) -> Array:
    product, error = _two_product(a / b, b)
    return ((a - product) - error) * np.sign(b)


# These are exact if no source is so large or so small that a product leaves the range of doubles.
_EXCESSES: dict[str, Function] = {
    "add": lambda a, b: _two_sum(a, b)[1],
    "sub": lambda a, b: _two_sum(a, -b)[1],
    "mul": lambda a, b: _two_product(a, b)[1],
    "div": _excess_of_a_quotient,
}
_MODERATE_EXPONENT = 400


def _fma_of_doubles(a: Array, b: Array, c: Array) -> Array:
    """The exact product, added by Boldo and Melquiond's method. Fractions serve at the ends of the range."""
    a, b, c = np.broadcast_arrays(a, b, c)
    product, error = _two_product(a, b)
    total, excess = _two_sum(c, product)
    result = total + _to_odd(*_two_sum(excess, error)) if error.any() else total
    has_finite_product = np.isfinite(a) & np.isfinite(b)
    is_trivial = ~(has_finite_product & np.isfinite(c)) | (a == 0) | (b == 0)
    is_extreme = ~is_trivial & (~np.isfinite(result) | (np.abs(product) < 2.0**-900))
    result = np.where(is_trivial, np.where(has_finite_product & np.isinf(c), c, total), result)
    for lane in zip(*np.nonzero(is_extreme), strict=True):
        result[lane] = _nearest_double(Fraction(a[lane]) * Fraction(b[lane]) + Fraction(c[lane]))
    return result


def _nearest_double(exact: Fraction) -> float:
    try:
        return float(exact)
    except OverflowError:
        return math.inf if exact > 0 else -math.inf


def _directed_doubles(name: str, mode: str, *sources: Array) -> Array:
    """Where no formula gives a lane's excess, it is found with fractions."""
    sources = np.broadcast_arrays(*sources)
    to_nearest = operation(name, FLOATS["f64"], "rn")
    nearest = to_nearest(*sources)
    may_be_inexact = np.isfinite(sources).all(axis=0) & ~np.isnan(nearest)
    if name in ("div", "rcp"):
        may_be_inexact &= sources[-1] != 0
    excess = np.zeros(nearest.shape)
    if name in _EXCESSES:
        is_moderate = may_be_inexact & (np.abs(np.frexp(sources)[1]) < _MODERATE_EXPONENT).all(axis=0)
        excess = np.where(is_moderate, _EXCESSES[name](*sources), excess)
        may_be_inexact &= ~is_moderate
    for lane in zip(*np.nonzero(may_be_inexact), strict=True):
        exact, found = [Fraction(source[lane]) for source in sources], float(nearest[lane])
        truth, guess = (exact[0], Fraction(found) ** 2) if name == "sqrt" else (OPERATIONS[name][0](*exact), found)
        excess[lane] = (truth > guess) - (truth < guess)
    if mode == "rm" and name in _TERMS:
        a, b = _TERMS[name](*sources)
        nearest = np.where((nearest == 0) & (excess == 0), -(-a - b), nearest)
    return _directed(nearest, excess, mode)
