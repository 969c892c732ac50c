"""The meaning of integer and bit instructions."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorcraft.sim.link import Instruction
from tensorcraft.sim.values import SIGNED, TYPES, UNSIGNED, Array, Unsupported, pack, split

Function = Callable[..., Any]  # of arrays, giving an array or a list of them
Meaning = tuple[Function, list[str]]  # the function, and the types of its sources


def _unsigned(value: Array) -> Array:
    return value.view(UNSIGNED[value.itemsize])


def _widened(value: Array) -> Array:
    return value.astype((SIGNED if value.dtype.kind == "i" else UNSIGNED)[2 * value.itemsize])


def multiply_high(a: Array, b: Array) -> Array:
    if a.itemsize < 8:
        return (_widened(a) * b >> 8 * a.itemsize).astype(a.dtype)
    return (a.astype(object) * b.astype(object) >> 64).astype(a.dtype)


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
        smeared = smeared | smeared >> distance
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
        negative = (length > 0) & (shifted >> top.astype(shifted.dtype) & 1 == 1)
        field = np.where(negative, field | ~mask, field)
    return field


def _insert_field(field: Array, value: Array, start: Array, length: Array) -> Array:
    shift = _shift(operator.lshift)
    mask = shift(_low_bits(length & 255, value), start & 255)
    return value & ~mask | shift(field, start & 255) & mask


def _permute(a: Array, b: Array, selector: Array) -> Array:
    pool, chosen = pack(a, b), []
    for position in range(4):
        nibble = selector >> 4 * position
        byte = (pool >> (nibble & 7).astype(np.uint64) * 8).astype(np.int8)
        chosen.append(np.where(nibble & 8, byte >> 7, byte))
    return pack(*chosen)


def _truth_table(a: Array, b: Array, c: Array, table: Array) -> Array:
    result = np.zeros((1, 1), np.uint32)
    for row in range(8):
        if table.item() >> row & 1:
            result = result | (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
    return result


def _funnel_shift(instruction: Instruction) -> Function:
    def shift(low: Array, high: Array, amount: Array) -> Array:
        amount = np.minimum(amount, 32) if "clamp" in instruction.modifiers else amount & 31
        both = pack(low, high)
        return (both << amount >> 32 if "l" in instruction.modifiers else both >> amount).astype(np.uint32)

    return shift


def _find_top_bit(instruction: Instruction) -> Function:
    def find(value: Array) -> Array:
        length = _bit_length(np.where(value < 0, ~value, value))
        found = 8 * value.itemsize - length if "shiftamt" in instruction.modifiers else length - 1
        return np.where(length == 0, np.uint32(0xFFFFFFFF), found)

    return find


def _dot_product(instruction: Instruction) -> Meaning:
    a_kind, b_kind = instruction.types
    a_part = TYPES[a_kind[0] + ("8" if instruction.name == "dp4a" else "16")]

    def dot(a: Array, b: Array, total: Array) -> Array:
        b_parts = split(b, TYPES[b_kind[0] + "8"])[2 * ("hi" in instruction.modifiers) :]
        for x, y in zip(split(a, a_part), b_parts, strict=False):
            total = total + x.astype(np.int32) * y.astype(np.int32)
        return total

    return dot, ["b32", "b32", "s32"]


def _product(instruction: Instruction) -> Meaning:
    kind, part = instruction.types[0], instruction.choice("lo", "hi", "wide")
    multiply: Function = multiply_high if part == "hi" else operator.mul
    sum_kind = kind
    if instruction.name.endswith("24"):

        def multiply(a: Array, b: Array) -> Array:
            return (_widened(a << 8 >> 8) * (b << 8 >> 8) >> 16 * (part == "hi")).astype(a.dtype)

    elif part == "wide":
        sum_kind = f"{kind[0]}{2 * int(kind[1:])}"

        def multiply(a: Array, b: Array) -> Array:
            return _widened(a) * b

    if instruction.name.startswith("mul"):
        return multiply, [kind, kind]
    return (lambda a, b, c: multiply(a, b) + c), [kind, kind, sum_kind]


# A source type of "" is the instruction's own type.
_PLAIN: dict[str, Meaning] = {
    "add": (operator.add, ["", ""]),
    "sub": (operator.sub, ["", ""]),
    "div": (_divide, ["", ""]),
    "rem": (_remainder, ["", ""]),
    "min": (np.minimum, ["", ""]),
    "max": (np.maximum, ["", ""]),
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
    "prmt": (_permute, ["", "", ""]),
    "lop3": (_truth_table, ["", "", "", ""]),
}
_WITH_MODIFIERS: dict[str, Callable[[Instruction], Meaning]] = {
    **dict.fromkeys(("mul", "mad", "mul24", "mad24"), _product),
    **dict.fromkeys(("dp4a", "dp2a"), _dot_product),
    "shf": lambda instruction: (_funnel_shift(instruction), ["b32", "b32", "u32"]),
    "bfind": lambda instruction: (_find_top_bit(instruction), instruction.types),
}
NAMES = {*_PLAIN, *_WITH_MODIFIERS}


def meaning(instruction: Instruction) -> Meaning:
    extras = set(instruction.modifiers) - set(instruction.types)
    if instruction.name in _WITH_MODIFIERS and not extras & {"sat", "cc"}:
        return _WITH_MODIFIERS[instruction.name](instruction)
    if instruction.name not in _PLAIN or extras or instruction.types[0].endswith("x2"):
        raise Unsupported(f"the instruction `{instruction.opcode}`")
    function, kinds = _PLAIN[instruction.name]
    return function, [kind or instruction.types[0] for kind in kinds]
