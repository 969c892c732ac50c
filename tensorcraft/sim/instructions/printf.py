"""Format the text of a `printf`. As on a GPU, the host's C library formats each value."""

import ctypes
import re
from collections.abc import Callable
from typing import Any

MAX_FIELD = 4096  # the largest width or precision
_CONVERSION = re.compile(
    rb"%(?P<flags>[-+ #0]*)(?P<width>\*|\d*)(?:\.(?P<precision>\*|\d*))?"
    rb"(?P<length>hh|h|ll|l|j|z|t|L|)(?P<letter>[diouxXcpsfFeEgGaA%])"
)
_LONG_LENGTHS = (b"l", b"ll", b"j", b"z", b"t")
_LONGEST_NUMBER = 320  # without its precision: `%f` of the largest double has 309 digits


def formatted(template: bytes, read_arguments: Callable[[int, int], bytes], string_at: Callable[[int], bytes]) -> str:
    """`read_arguments(offset, size)` reads the buffer in which each argument is aligned to its own size."""
    offset = 0

    def take(c_type: Any) -> Any:
        nonlocal offset
        size = ctypes.sizeof(c_type)
        start = offset + (-offset % size)
        offset = start + size
        return c_type.from_buffer_copy(read_arguments(start, size))

    def field(text: bytes) -> int:
        number = take(ctypes.c_int).value if text == b"*" else int(text or 0)
        return max(-MAX_FIELD, min(number, MAX_FIELD))

    def convert(conversion: re.Match[bytes]) -> bytes:
        length, letter = conversion["length"], conversion["letter"]
        if letter == b"%":
            return b"%"
        width = field(conversion["width"])
        precision = -1 if conversion["precision"] is None else field(conversion["precision"])  # C ignores -1

        if letter in b"fFeEgGaA":
            length, value = b"", take(ctypes.c_double)
        elif letter == b"s":
            address = take(ctypes.c_uint64).value
            length, value = b"", ctypes.c_char_p(string_at(address) if address else b"(null)")
        elif letter == b"p":
            length, value = b"", take(ctypes.c_void_p)
        elif letter == b"c" or length == b"L":
            length, value = b"", take(ctypes.c_int)
        elif length in _LONG_LENGTHS:
            length, value = b"ll", take(ctypes.c_longlong)
        else:
            value = take(ctypes.c_int)  # a `char` or a `short` is passed as an `int`
        return _snprintf(b"%" + conversion["flags"] + b"*.*" + length + letter, width, precision, value)

    return _CONVERSION.sub(convert, template).decode(errors="replace")


def argument_count(template: bytes) -> int:
    conversions = [match[0] for match in _CONVERSION.finditer(template) if match["letter"] != b"%"]
    return sum(1 + conversion.count(b"*") for conversion in conversions)


def _snprintf(conversion: bytes, *arguments: Any) -> bytes:
    buffer = ctypes.create_string_buffer(MAX_FIELD + _LONGEST_NUMBER)
    size = ctypes.pythonapi.PyOS_snprintf(buffer, ctypes.c_size_t(len(buffer)), conversion, *arguments)
    return buffer.raw[:size]
