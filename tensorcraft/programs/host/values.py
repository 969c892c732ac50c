"""C values as Python sees them: an enum is its name, a struct has attributes, and a pointer can load and store."""

from typing import Any

from tensorcraft.programs.host.header import runtime_header
from tensorcraft.programs.host.process import HostProcess


class Pointer(int):
    """An address in the program."""

    _host: HostProcess
    _target: Any  # the C type that it points to

    @classmethod
    def to(cls, target: Any, address: int, host: HostProcess) -> "Pointer":
        pointer = cls(address)
        pointer._host, pointer._target = host, target
        return pointer

    def cast(self, target: str) -> "Pointer":
        return Pointer.to(runtime_header().ffi.typeof(target), self, self._host)

    def load(self) -> Any:
        return self.load_many(1)[0]

    def load_many(self, count: int) -> list[Any]:
        size = runtime_header().ffi.sizeof(self._target)
        data = self._host.read(self, count * size).tobytes()
        return [decode(self._target, data[start : start + size], self._host) for start in range(0, len(data), size)]

    def store(self, *values: Any) -> None:
        """Several values go to consecutive elements. A struct is given as a dict, and its other fields become zero."""
        self._host.write(self, b"".join(encode(self._target, value) for value in values))

    def store_if_given(self, value: Any) -> None:
        if self:
            self.store(value)

    def field(self, name: str) -> "Pointer":
        field = dict(self._target.fields)[name]
        return Pointer.to(field.type, self + field.offset, self._host)

    def string(self) -> str:
        return self._host.string_at(self)


class Struct:
    """A copy of a struct or a union."""

    def __init__(self, ctype: Any, data: bytes, host: HostProcess) -> None:
        self._fields, self._data, self._host = dict(ctype.fields), data, host

    def __getattr__(self, name: str) -> Any:
        field = self._fields[name]
        end = field.offset + runtime_header().ffi.sizeof(field.type)
        return decode(field.type, self._data[field.offset : end], self._host)


def decode(ctype: Any, data: bytes, host: HostProcess) -> Any:
    ffi = runtime_header().ffi
    match ctype.kind:
        case "pointer":
            return Pointer.to(ctype.item, int.from_bytes(data, "little"), host)
        case "function":
            return int.from_bytes(data, "little")
        case "enum":
            number = int.from_bytes(data, "little")
            return ctype.elements.get(number, number)
        case "struct" | "union":
            return Struct(ctype, data, host)
        case "array":
            size = ffi.sizeof(ctype.item)
            return [decode(ctype.item, data[start : start + size], host) for start in range(0, len(data), size)]
    return ffi.from_buffer(ffi.getctype(ctype, "*"), data)[0]


def encode(ctype: Any, value: Any) -> bytes:
    ffi = runtime_header().ffi
    return bytes(ffi.buffer(ffi.new(ffi.getctype(ctype, "*"), _initializer(ctype, value))))


def _initializer(ctype: Any, value: Any) -> Any:
    if ctype.kind in ("pointer", "function"):
        return runtime_header().ffi.cast(ctype, value)
    if isinstance(value, str):
        return ctype.relements[value] if ctype.kind == "enum" else value.encode()
    if isinstance(value, dict):
        fields = dict(ctype.fields)
        return {name: _initializer(fields[name].type, member) for name, member in value.items()}
    return value
