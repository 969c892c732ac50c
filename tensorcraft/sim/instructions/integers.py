"""The meaning of integer and bit instructions."""

import operator
from collections.abc import Callable
from functools import partial

import numpy as np

from tensorcraft.common.arrays import SIGNED, UNSIGNED, Array, DType
from tensorcraft.sim.instructions.decoding import Function, Meaning, on_both_halves, refusal, require_form
from tensorcraft.sim.linked import Instruction
from tensorcraft.sim.values import TYPES, pack, split

REDUCTIONS: dict[str, Function] = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


def saturated(value: Array, dtype: DType) -> Array:
    own, limits = np.iinfo(value.dtype), np.iinfo(dtype)
    return value.clip(max(own.min, limits.min), min(own.max, limits.max)).astype(dtype)


def _saturating(function: Function) -> Function:
    return lambda a, b: saturated(function(_widened(a), b), a.dtype)


def _unsigned(value: Array) -> Array:
    return value.view(UNSIGNED[value.itemsize])


def _widened(value: Array) -> Array:
    return value.astype((SIGNED if value.dtype.kind == "i" else UNSIGNED)[2 * value.itemsize])


def multiply_high(a: Array, b: Array) -> Array:
    if a.itemsize < 8:
        return ((_widened(a) * b) >> (8 * a.itemsize)).astype(a.dtype)
    return ((a.astype(object) * b.astype(object)) >> 64).astype(a.dtype)


def _divide(a: Array, b: Array) -> Array:
    """C's division, which rounds toward zero. The hardware gives all ones for a zero divisor."""
    return np.where(b == 0, ~np.zeros_like(a), (a - np.fmod(a, b)) // b)


def _remainder(a: Array, b: Array) -> Array:
    return np.where(b == 0, ~np.zeros_like(a), np.fmod(a, b))


def _shift(direction: Function) -> Function:
    # NumPy, like PTX, shifts everything out when the amount reaches the width.
    return lambda a, amount: direction(a, np.minimum(amount, 64).astype(a.dtype))


def _bit_length(value: Array) -> Array:
    smeared = _unsigned(value)
    for distance in (1, 2, 4, 8, 16, 32):
        smeared = smeared | (smeared >> distance)
    return np.bitwise_count(smeared).astype(np.uint32)


def _reverse_bits(value: Array) -> Array:
    bits = np.unpackbits(np.ascontiguousarray(value).byteswap().view(np.uint8), axis=1)
    return np.packbits(bits, axis=1, bitorder="little").view(value.dtype)


def _low_bits(count: Array, like: Array) -> Array:
    return ~(~np.zeros_like(_unsigned(like)) << np.minimum(count, 64).astype(UNSIGNED[like.itemsize]))


def _extract_field(value: Array, start: Array, length: Array) -> Array:
    start, length = start & 255, length & 255
    shifted = _unsigned(_shift(operator.rshift)(value, start))
    mask = _low_bits(length, value)
    field = shifted & mask
    if value.dtype.kind == "i":
        top = np.minimum(np.maximum(length, 1), 8 * value.itemsize) - 1
        negative = (length > 0) & (((shifted >> top.astype(shifted.dtype)) & 1) == 1)
        field = np.where(negative, field | ~mask, field)
    return field


def _insert_field(field: Array, value: Array, start: Array, length: Array) -> Array:
    shift = _shift(operator.lshift)
    mask = shift(_low_bits(length & 255, value), start & 255)
    return (value & ~mask) | (shift(field, start & 255) & mask)


def _permute(a: Array, b: Array, selector: Array) -> Array:
    pool, chosen = pack(a, b), []
    for position in range(4):
        nibble = selector >> (4 * position)
        byte = (pool >> ((nibble & 7).astype(np.uint64) * 8)).astype(np.int8)
        chosen.append(np.where(nibble & 8, byte >> 7, byte))
    return pack(*chosen)


# The selector that each mode of `prmt` stands for, by the low two bits of its last operand.
_PERMUTATIONS = {
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}


def _permutation(instruction: Instruction) -> Meaning:
    if mode := instruction.choice(*_PERMUTATIONS):
        selectors = np.array(_PERMUTATIONS[mode], np.uint32)
        return (lambda a, b, row: _permute(a, b, selectors[row & 3])), ["b32"] * 3
    return _permute, ["b32"] * 3


def _truth_table(a: Array, b: Array, c: Array, table: Array) -> Array:
    result = np.zeros((1, 1), np.uint32)
    for row in range(8):
        if (table.item() >> row) & 1:
            result = result | ((a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c))
    return result


def _limit_amount(instruction: Instruction) -> Function:
    return partial(np.minimum, 32) if "clamp" in instruction.modifiers else partial(np.bitwise_and, 31)


def _funnel_shift(instruction: Instruction) -> Meaning:
    limit, leftward = _limit_amount(instruction), "l" in instruction.modifiers

    def shift(low: Array, high: Array, amount: Array) -> Array:
        both = pack(low, high)
        return ((both << limit(amount)) >> 32 if leftward else both >> limit(amount)).astype(np.uint32)

    return shift, ["b32", "b32", "u32"]


def _bit_mask(instruction: Instruction) -> Meaning:
    limit = _limit_amount(instruction)
    return (lambda start, length: _low_bits(limit(length), length) << limit(start)), ["u32", "u32"]


def _extension(instruction: Instruction) -> Meaning:
    limit, start = _limit_amount(instruction), np.zeros((1, 1), np.uint32)
    return (lambda value, length: _extract_field(value, start, limit(length))), [*instruction.types, "u32"]


def _find_nth_set_bit(mask: Array, base: Array, offset: Array) -> Array:
    """Count set bits from `base`, upward or downward by the sign of `offset`. Zero asks about `base` itself."""
    found, seen = np.full((1, 1), 0xFFFFFFFF, np.uint32), np.zeros((1, 1), np.int32)
    direction, wanted = np.sign(offset), np.where(offset == 0, 1, np.abs(offset))
    for distance in range(32):
        position = (base + direction * distance).view(np.uint32)
        is_set = ((mask >> position) & 1) == 1
        seen = seen + is_set
        found = np.where(is_set & (seen == wanted), position, found)
    return found


def _find_top_bit(instruction: Instruction) -> Function:
    def find(value: Array) -> Array:
        length = _bit_length(np.where(value < 0, ~value, value))
        found = 8 * value.itemsize - length if "shiftamt" in instruction.modifiers else length - 1
        return np.where(length == 0, np.uint32(0xFFFFFFFF), found)

    return find


def _dot_product(instruction: Instruction) -> Meaning:
    a_kind, b_kind = instruction.types
    a_part = TYPES[a_kind[0] + ("8" if instruction.name == "dp4a" else "16")]
    first_byte = 2 if "hi" in instruction.modifiers else 0

    def dot(a: Array, b: Array, total: Array) -> Array:
        b_parts = split(b, TYPES[b_kind[0] + "8"])[first_byte:]
        for x, y in zip(split(a, a_part), b_parts, strict=False):
            total = total + x.astype(np.int32) * y.astype(np.int32)
        return total

    return dot, ["b32", "b32", "s32"]


def product(instruction: Instruction) -> Meaning:
    kind, part = instruction.types[0], instruction.choice("lo", "hi", "wide")
    multiply: Function = multiply_high if part == "hi" else operator.mul
    sum_kind = kind
    if instruction.name.endswith("24"):
        shift = 16 if part == "hi" else 0

        def multiply(a: Array, b: Array) -> Array:
            return ((_widened((a << 8) >> 8) * ((b << 8) >> 8)) >> shift).astype(a.dtype)

    elif part == "wide":
        sum_kind = f"{kind[0]}{2 * int(kind[1:])}"

        def multiply(a: Array, b: Array) -> Array:
            return _widened(a) * b

    if instruction.name.startswith("mul"):
        return multiply, [kind, kind]
    add: Function = _saturating(operator.add) if "sat" in instruction.modifiers else operator.add
    return (lambda a, b, c: add(multiply(a, b), c)), [kind, kind, sum_kind]


def _sum_or_extreme(function: Function, instruction: Instruction) -> Meaning:
    """These may saturate, stop at zero, or work on two halves at once."""
    kind = instruction.types[0]
    plain = _saturating(function) if "sat" in instruction.modifiers else function
    clamped = (lambda a, b: np.maximum(plain(a, b), 0)) if "relu" in instruction.modifiers else plain
    return (on_both_halves(clamped, TYPES[kind[:-2]]) if kind.endswith("x2") else clamped), [kind, kind]


# A source type of "" is the instruction's own type.
_PLAIN: dict[str, Meaning] = {
    "div": (_divide, ["", ""]),
    "rem": (_remainder, ["", ""]),
    "abs": (np.abs, [""]),
    "neg": (operator.neg, [""]),
    "sad": (lambda a, b, c: c + np.maximum(a, b) - np.minimum(a, b), ["", "", ""]),
    "and": (operator.and_, ["", ""]),
    "or": (operator.or_, ["", ""]),
    "xor": (operator.xor, ["", ""]),
    "not": (operator.invert, [""]),
    "cnot": (lambda a: (a == 0).astype(a.dtype), [""]),
    "shl": (_shift(operator.lshift), ["", "u32"]),
    "shr": (_shift(operator.rshift), ["", "u32"]),
    "popc": (lambda a: np.bitwise_count(a).astype(np.uint32), [""]),
    "clz": (lambda a: 8 * a.itemsize - _bit_length(a), [""]),
    "brev": (_reverse_bits, [""]),
    "bfe": (_extract_field, ["", "u32", "u32"]),
    "bfi": (_insert_field, ["", "", "u32", "u32"]),
    "fns": (_find_nth_set_bit, ["", "s32", "s32"]),
    "lop3": (_truth_table, ["", "", "", ""]),
}
# For each instruction: the function that builds its `Meaning`, and the modifiers that it supports.
_WITH_MODIFIERS: dict[str, tuple[Callable[[Instruction], Meaning], str]] = {
    "add": (partial(_sum_or_extreme, operator.add), "sat"),
    "sub": (partial(_sum_or_extreme, operator.sub), "sat"),
    "min": (partial(_sum_or_extreme, np.minimum), "relu"),
    "max": (partial(_sum_or_extreme, np.maximum), "relu"),
    "mul": (product, "lo hi wide"),
    "mad": (product, "lo hi wide sat"),
    "mul24": (product, "lo hi"),
    "mad24": (product, "lo hi sat"),
    "dp4a": (_dot_product, ""),
    "dp2a": (_dot_product, "lo hi"),
    "shf": (_funnel_shift, "l r clamp wrap"),
    "bmsk": (_bit_mask, "clamp wrap"),
    "szext": (_extension, "clamp wrap"),
    "prmt": (_permutation, " ".join(_PERMUTATIONS)),
    "bfind": (lambda instruction: (_find_top_bit(instruction), instruction.types), "shiftamt"),
}
NAMES = {*_PLAIN, *_WITH_MODIFIERS}


def meaning(instruction: Instruction) -> Meaning:
    if instruction.name in _WITH_MODIFIERS:
        make, modifiers = _WITH_MODIFIERS[instruction.name]
        require_form(instruction, modifiers, types=2 if make is _dot_product else 1)
        return make(instruction)
    require_form(instruction)
    if instruction.name not in _PLAIN or instruction.types[0].endswith("x2"):
        raise refusal(instruction)
    function, kinds = _PLAIN[instruction.name]
    return function, [kind or instruction.types[0] for kind in kinds]
