"""Parse PTX text into functions, scopes and statements. Names are resolved later, in link.py."""

import re
from dataclasses import dataclass, field

from tensorcraft.sim.values import TYPES, Unsupported, literal_bytes

SOURCE_NAME = "kernel.cu"


@dataclass(frozen=True)
class Variable:
    name: str
    space: str
    size: int | None  # None for `extern __shared__`
    alignment: int
    initial: bytes = b""


@dataclass(frozen=True)
class Statement:
    opcode: str
    operands: str
    guard: str
    line: int


@dataclass
class Scope:
    items: list["Statement | Scope | str"] = field(default_factory=list)  # a string is a label
    registers: dict[str, str] = field(default_factory=dict)  # a numbered family is stored as `%r<>`
    variables: dict[str, Variable] = field(default_factory=dict)
    jump_tables: dict[str, list[str]] = field(default_factory=dict)


@dataclass
class Function:
    parameters: list[Variable]
    results: list[Variable]
    body: Scope
    cluster: tuple[int, ...] = ()


@dataclass
class Module:
    functions: dict[str, Function]
    variables: dict[str, Variable]


_COMMENT = re.compile(r'("[^"\n]*")|//[^\n]*|/\*.*?\*/', re.S)
_TOKEN = re.compile(
    r"""\s*(?:
      (?P<ignored>\.(?:version|target|address_size|file)\b[^\n]*|\.section\b[^{]*\{[^}]*\}|;)
    | (?P<location>\.loc\b[^\n]*)
    | (?P<brace>[{}])
    | (?P<table>[\w$]+)\s*:\s*\.branchtargets(?P<targets>[^;]*);
    | (?P<label>[\w$]+)\s*:(?!:)
    | (?:\.(?:visible|extern|weak)\s+)?\.(?:entry|func)\b(?P<header>[^{;]*)(?P<opens>[{;])
    | (?P<statement>[^;]+);
    )""",
    re.X,
)
_HEADER = re.compile(r"\s*(?:\(([^)]*)\))?\s*([\w$]+)\s*(?:\(([^)]*)\))?")
_CLUSTER = re.compile(r"\.reqnctapercluster([\d\s,]+)")
_LOCATION = re.compile(r"\.loc\s+(\d+\s+\d+\s+\d+)(?:.*inlined_at\s+(\d+\s+\d+\s+\d+))?")
_INSTRUCTION = re.compile(r"(?:@\s*(!?\s*[\w$%]+)\s+)?([\w.:]+)\s*(.*)", re.S)
_VARIABLE = re.compile(r"(.*?)([\w$%]+)\s*((?:\[\s*\d*\s*\]\s*)*)(?:=(.*))?$", re.S)
_SPACES = ("param", "shared", "local", "const", "global")


def parse(text: str) -> Module:
    text = _COMMENT.sub(lambda match: match[1] or "", text).rstrip()
    locations = _Locations(text)
    scopes = [Scope()]
    functions: dict[str, Function] = {}
    position = 0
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
            scopes.pop()
        elif token["table"]:
            scopes[-1].jump_tables[token["table"]] = re.findall(r"[\w$]+", token["targets"])
        elif token["label"]:
            scopes[-1].items.append(token["label"])
        elif token["opens"] == "{":
            results, name, parameters = _groups(_HEADER, token["header"])
            scopes.append(Scope())
            functions[name] = Function(_variables(parameters), _variables(results), scopes[-1])
            functions[name].cluster = tuple(map(int, re.findall(r"\d+", "".join(_CLUSTER.findall(token["header"])))))
        elif token["statement"]:
            _add_statement(scopes[-1], token["statement"].strip(), locations.line)
    return Module(functions, scopes[0].variables)


class _Locations:
    """Follows `.loc` directives to the innermost line of the learner's own file."""

    def __init__(self, text: str) -> None:
        own_file = re.search(rf'\.file\s+(\d+)\s+"(?:[^"]*[/\\])?{re.escape(SOURCE_NAME)}"', text)
        self._own_file = own_file[1] if own_file else None
        self._resolved: dict[tuple[str, ...], int] = {}
        self.line = 0

    def move_to(self, directive: str) -> None:
        here, caller = (tuple(place.split()) for place in _groups(_LOCATION, directive))
        line = self._own_line(here) or (caller and (self._own_line(caller) or self._resolved.get(caller)))
        self.line = self._resolved[here] = line or self.line

    def _own_line(self, place: tuple[str, ...]) -> int:
        return int(place[1]) if place[0] == self._own_file else 0


def _groups(pattern: re.Pattern[str], text: str) -> tuple[str, ...]:
    match = pattern.match(text)
    if match is None:
        raise Unsupported(f"the PTX text `{text[:40]}`")
    return match.groups("")


def _add_statement(scope: Scope, text: str, line: int) -> None:
    if text.startswith(".reg"):
        kind, names = _groups(re.compile(r"\.reg\s*\.(\w+)\s*(.*)", re.S), text)
        for name in names.split(","):
            scope.registers[re.sub(r"<\d+>", "<>", name.strip())] = kind
    elif not text.startswith("."):
        guard, opcode, operands = _groups(_INSTRUCTION, text)
        scope.items.append(Statement(opcode, operands, guard.replace(" ", ""), line))
    elif not text.startswith((".pragma", ".callprototype", ".alias")):
        variable = _variable(text)
        scope.variables[variable.name] = variable


def _variables(text: str) -> list[Variable]:
    return [_variable(part.strip()) for part in text.split(",") if part.strip()]


def _variable(text: str) -> Variable:
    attributes, name, extents, initial = _groups(_VARIABLE, text)
    words = re.findall(r"\.(\w+)", attributes)
    space = next((word for word in words if word in _SPACES), None)
    kind = next((word for word in words if word in TYPES), None)
    if space is None or kind is None:
        raise Unsupported(f"the declaration `{text[:60]}`")
    item_size = size = TYPES[kind].itemsize
    for extent in re.findall(r"\d+", extents):
        size *= int(extent)
    alignment = re.search(r"\.align\s+(\d+)", attributes)
    return Variable(
        name,
        space,
        None if "[]" in extents else size,
        int(alignment[1]) if alignment else item_size,
        b"".join(literal_bytes(item, kind) for item in re.findall(r"[^\s{},]+", initial)),
    )
