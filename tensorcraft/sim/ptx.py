"""Parse PTX text into functions, scopes and statements. Names are resolved later, in link.py."""

import math
import re
import zlib
from bisect import bisect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import product

from tensorcraft.common.division import round_up
from tensorcraft.sim.values import TYPES, Unsupported, integer, literal_bytes

SOURCE_NAME = "kernel.cu"
_FIRST_FUNCTION_ADDRESS = 1 << 40
_FUNCTION_ALIGNMENT = 16


class CalledLine(int):
    """The number of a source line inside a function that the kernel calls."""

    callers: tuple[int, ...]  # the lines of the calls that lead to it, innermost first


def callers_of(line: int | None) -> tuple[int, ...]:
    return line.callers if isinstance(line, CalledLine) else ()


def called_from(line: int, caller: int) -> int:
    """The same line, reached through one more call. A line of 0 is outside the learner's file."""
    if not line or not caller:
        return line or caller
    called = CalledLine(line)
    called.callers = (*callers_of(line), int(caller), *callers_of(caller))
    return called


@dataclass(frozen=True)
class Pointer:
    """Bytes of an initializer that are known only once its target has an address."""

    place: int
    size: int
    target: str
    offset: int
    shift: int  # a packed struct takes an address one byte at a time


@dataclass(frozen=True)
class Variable:
    name: str
    space: str
    size: int | None  # None for `extern __shared__`
    alignment: int
    constants: bytes = b""
    pointers: tuple[Pointer, ...] = ()
    is_scalar: bool = False

    @property
    def register_kind(self) -> str:
        """Of a register that holds a scalar's value, or the address of any other variable."""
        return f"b{8 * self.size}" if self.is_scalar and self.size else "b64"

    def contents(self, addresses: Mapping[str, int]) -> bytes:
        """What the variable starts with, given where the others are."""
        data = bytearray(self.constants)
        for pointer in self.pointers:
            if pointer.target not in addresses:
                raise Unsupported(f"the address of `{pointer.target}` in an initializer")
            address = ((addresses[pointer.target] + pointer.offset) % 2**64) >> pointer.shift
            data[pointer.place : pointer.place + pointer.size] = address.to_bytes(8, "little")[: pointer.size]
        return bytes(data)


def source_name(variable: Variable) -> str:
    """A variable's name in the C++ source. For example, `_ZZ4gemmE4tile` is `tile`, in the function `gemm`."""
    if variable.space == "local":
        return "local array"
    if variable.name.startswith("_Z"):
        mangled = re.sub(r"(E|_\d)$", "", variable.name)
        # The name is last, after its length. `E` ends a function's name, whose own digits could pass for that length.
        for length, candidate in product((r"E(\d+)", r"(?=(\d+))"), (variable.name, mangled)):
            for number in re.finditer(length, candidate):
                if len(candidate) - number.end(1) == int(number[1]) > 0:
                    return candidate[number.end(1) :]
    return variable.name


@dataclass(frozen=True)
class Statement:
    opcode: str
    operands: str
    guard: str
    line: int
    ptx_line: int  # in the PTX text, where `line` is in the source


@dataclass
class Scope:
    items: list["Statement | Scope | str"] = field(default_factory=list)  # a string is a label
    registers: dict[str, str] = field(default_factory=dict)  # a numbered family is stored as `%r<>`
    variables: dict[str, Variable] = field(default_factory=dict)
    jump_tables: dict[str, list[str]] = field(default_factory=dict)
    prototypes: dict[str, list[list[Variable]]] = field(default_factory=dict)  # the results and the parameters

    def with_inner_scopes(self) -> Iterator["Scope"]:
        yield self
        for item in self.items:
            if isinstance(item, Scope):
                yield from item.with_inner_scopes()

    def statements(self) -> list[Statement]:
        """Those of the inner scopes too, which come last."""
        return [item for scope in self.with_inner_scopes() for item in scope.items if isinstance(item, Statement)]


@dataclass
class Function:
    parameters: list[Variable]
    results: list[Variable]
    body: Scope
    is_kernel: bool
    cluster: tuple[int, ...] = ()


@dataclass
class Module:
    functions: dict[str, Function]
    variables: dict[str, Variable]
    function_names: set[str]  # also of the functions that are only declared
    functions_in_initializers: set[str]

    @property
    def calls_malloc(self) -> bool:
        return not self.function_names.isdisjoint(("malloc", "__nv_aligned_device_malloc", "__cudaCDP2Malloc"))


def function_address(name: str) -> int:
    """It depends only on the name, so it is the same in every launch. No array lies at these addresses."""
    return _FIRST_FUNCTION_ADDRESS + _FUNCTION_ALIGNMENT * zlib.crc32(name.encode())


_COMMENT = re.compile(r'("[^"\n]*")|//[^\n]*|/\*.*?(?:\*/|\Z)', re.S)
_TOKEN = re.compile(
    r"""\s*+(?:
      (?P<ignored>\.(?:version|target|address_size|file)\b[^\n]*|\.section\b[^{]*\{[^}]*\}|;)
    | (?P<location>\.loc\b[^\n]*)
    | (?P<brace>[{}])
    | (?P<table>[\w$]+)\s*:\s*\.branchtargets(?P<targets>[^;]*);
    | (?P<prototype>[\w$]+)\s*:\s*\.callprototype(?P<signature>[^;]*);
    | (?P<label>[\w$]+)\s*:(?!:)
    | (?:\.(?P<linkage>visible|extern|weak)\s+)?\.(?P<role>entry|func)\b
      (?P<header>(?:"\s*;|[^{;])*+)(?P<opens>[{;])
    | \.alias\s+(?P<alias>[\w$]+)\s*,\s*(?P<original>[\w$]+)\s*;
    | (?P<statement>[^;]+);
    )""",
    re.X,
)
_CLUSTER = re.compile(r"\.reqnctapercluster([\d\s,]{1,20})")
_HEADER = re.compile(r"\s*+(?:\(([^)]*)\))?\s*([\w$]+)\s*(?:\(([^)]*)\))?")
_LOCATION = re.compile(r"\.loc\s+(\d+\s+\d{1,9}\s+\d+)(?:.*inlined_at\s+(\d+\s+\d{1,9}\s+\d+))?")
_INSTRUCTION = re.compile(r"(?:@\s*(!?\s*[\w$%]+)\s+)?([\w.:]+)\s*(.*)", re.S)
_REGISTERS = re.compile(r"\.reg\s*\.(\w+)\s*(.*)", re.S)
_VARIABLE = re.compile(
    r"((?:\.align\s+\w+\s*|\.attribute\s*\([^)]*\)\s*|\.[\w:]+\s*)++)([\w$%]+)\s*((?:\[[\w\s]*\]\s*)*)(?:=(.*))?$", re.S
)
_POINTER = re.compile(r"(?:(0[xX][fF]{2}(?:00){0,7})\()?(?:generic\()?([A-Za-z_$][\w$]*)\)?(?:\+?(-?\d\w*))?\)?")
_BYTES = re.compile(r"\s*\{(?:(?:0|[1-9][0-9]{0,2}), )*+(?:0|[1-9][0-9]{0,2})\}")
_CARRY = "%carry"
_SPACES = ("param", "shared", "local", "const", "global")


@lru_cache(maxsize=8)  # a module has many kernels
def parse(text: str) -> Module:
    text = _COMMENT.sub(lambda match: match[1] or " " + "\n" * match[0].count("\n"), text).rstrip()
    locations = _Locations(text)
    scopes = [Scope()]
    functions: dict[str, Function] = {}
    function_names, aliases = set(), {}
    position = 0
    line_ends = [end.start() for end in re.finditer("\n", text)]
    while position < len(text):
        token = _TOKEN.match(text, position)
        if token is None:
            raise Unsupported(f"the PTX text `{text[position : position + 40].strip()}`")
        position = token.end()
        if token["location"]:
            locations.move_to(token["location"])
        elif token["brace"] == "{":
            inner = Scope()
            scopes[-1].items.append(inner)
            scopes.append(inner)
        elif token["brace"]:
            if len(scopes) == 1:
                raise Unsupported("PTX with a `}` that closes nothing")
            scopes.pop()
        elif token["table"]:
            scopes[-1].jump_tables[token["table"]] = re.findall(r"[\w$]+", token["targets"])
        elif token["prototype"]:
            results, _, parameters = _groups(_HEADER, token["signature"])
            scopes[-1].prototypes[token["prototype"]] = [_variables(results), _variables(parameters)]
        elif token["label"]:
            scopes[-1].items.append(token["label"])
        elif token["opens"]:
            results, name, parameters = _groups(_HEADER, token["header"])
            function_names.add(name)
            if token["opens"] == "{":
                scopes.append(Scope())
                locations.line = 0  # a library's function has no line of the learner's, and must not keep the last one
                cluster = tuple(map(int, re.findall(r"\d+", "".join(_CLUSTER.findall(token["header"])))))
                is_kernel = token["role"] == "entry"
                function = Function(_variables(parameters), _variables(results), scopes[-1], is_kernel, cluster)
                functions[name] = functions.get(name, function) if token["linkage"] == "weak" else function
        elif token["alias"]:
            aliases[token["alias"]] = token["original"]
        elif token["statement"]:
            ptx_line = bisect(line_ends, token.start("statement")) + 1
            _add_statement(scopes, token["statement"].strip(), locations.line, ptx_line)
    if len(scopes) > 1:
        raise Unsupported("PTX with a `{` that is never closed")
    functions |= {alias: functions[original] for alias, original in aliases.items() if original in functions}
    declared = scopes[0].variables
    in_initializers = {pointer.target for variable in declared.values() for pointer in variable.pointers}
    variables = {name: _with_function_addresses(variable, function_names) for name, variable in declared.items()}
    return Module(functions, variables, function_names, in_initializers & function_names)


def _with_function_addresses(variable: Variable, function_names: set[str]) -> Variable:
    to_functions = tuple(pointer for pointer in variable.pointers if pointer.target in function_names)
    if not to_functions:
        return variable
    addresses = {pointer.target: function_address(pointer.target) for pointer in to_functions}
    others = tuple(pointer for pointer in variable.pointers if pointer.target not in function_names)
    return replace(variable, constants=replace(variable, pointers=to_functions).contents(addresses), pointers=others)


class _Locations:
    """Follows `.loc` directives to the innermost line of the learner's own file."""

    def __init__(self, text: str) -> None:
        own_file = re.search(rf'\.file\s+(\d+)\s+"(?:[^"]*[/\\])?{re.escape(SOURCE_NAME)}"', text)
        self._own_file = own_file[1] if own_file else None
        self._resolved: dict[tuple[str, ...], int] = {}
        self.line = 0

    def move_to(self, directive: str) -> None:
        here, caller = (tuple(place.split()) for place in _groups(_LOCATION, directive))
        caller_line = (self._resolved.get(caller) or self._own_line(caller)) if caller else 0
        line = called_from(self._own_line(here), caller_line)
        self.line = self._resolved[here] = line or self.line

    def _own_line(self, place: tuple[str, ...]) -> int:
        return int(place[1]) if place[0] == self._own_file else 0


def _groups(pattern: re.Pattern[str], text: str) -> tuple[str, ...]:
    match = pattern.match(text)
    if match is None:
        raise Unsupported(f"the PTX text `{text[:40]}`")
    return match.groups("")


def _add_statement(scopes: list[Scope], text: str, line: int, ptx_line: int) -> None:
    scope = scopes[-1]
    if text.startswith(".reg"):
        kind, names = _groups(_REGISTERS, text)
        for name in "".join(names.split()).split(","):
            scope.registers[re.sub(r"<\w+>", "<>", name)] = kind
    elif not text.startswith("."):
        if len(scopes) == 1:
            raise Unsupported(f"the PTX text `{text[:40]}` outside a function")
        guard, opcode, operands = _groups(_INSTRUCTION, text)
        operands = _naming_the_carry(opcode, operands, scopes[1])
        scope.items.append(Statement(opcode, operands, "".join(guard.split()), line, ptx_line))
    elif not text.startswith((".pragma", ".calltargets")):
        variable = _variable(text)
        scope.variables[variable.name] = variable


def _naming_the_carry(opcode: str, operands: str, function: Scope) -> str:
    """The carry flag becomes one more result or source, so that it is tracked like any other register."""
    reads, writes = opcode.startswith(("addc.", "subc.", "madc.")), "cc" in opcode.split(".")
    if reads or writes:
        function.registers[_CARRY] = "pred"
    if writes:
        operands = operands.replace(",", f"|{_CARRY},", 1)
    return f"{operands}, {_CARRY}" if reads else operands


def _variables(text: str) -> list[Variable]:
    return [_variable(part.strip()) for part in text.split(",") if part.strip()]


def _variable(text: str) -> Variable:
    attributes, name, extents, initial = _groups(_VARIABLE, text)
    words = re.findall(r"\.(\w+)", attributes)
    space = next((word for word in words if word in _SPACES), None)
    kind = next((word for word in words if word in TYPES), None)
    if space is None or kind is None:
        raise Unsupported(f"the declaration `{text[:60]}`")
    width = next((int(word[1]) for word in words if word in ("v2", "v4", "v8")), 1)
    lengths = [integer(length) for length in re.findall(r"\w+", extents)]
    alignment = re.search(r"\.align\s+(\w+)", attributes)
    constants, pointers = _initializer(initial, kind)
    size = row = width * TYPES[kind].itemsize * math.prod(lengths)
    is_open = len(lengths) < extents.count("[")
    if is_open and row:
        size = round_up(len(constants), row)
    has_short_rows = initial.count("{") > 1 and len(constants) != size
    if has_short_rows or len(constants) > size:
        raise Unsupported(f"the initializer of `{name}`, which does not match its shape")
    return Variable(
        name,
        space,
        None if is_open and not constants else size,
        integer(alignment[1]) if alignment else width * TYPES[kind].itemsize,
        constants,
        pointers,
        is_scalar=not extents and width == 1,
    )


def _initializer(text: str, kind: str) -> tuple[bytes, tuple[Pointer, ...]]:
    size, constants, pointers = TYPES[kind].itemsize, bytearray(), []
    if kind in ("b8", "u8") and _BYTES.fullmatch(text):  # the compiler's large tables
        return bytes(int(number) % 256 for number in text.strip()[1:-1].split(",")), ()
    for item in re.findall(r"[^{},]+", "".join(text.split())):
        if pointer := _POINTER.fullmatch(item):
            mask, target, offset = pointer.groups()
            shift = integer(mask or "0xFF").bit_length() - 8
            pointers.append(Pointer(len(constants), size, target, integer(offset or "0"), shift))
        constants += bytes(size) if pointer else literal_bytes(item, kind)
    return bytes(constants), tuple(pointers)
