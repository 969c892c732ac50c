"""Read from source text what the compiler does not keep: kernels' parameter names and launch comments."""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from tensorcraft.runtime.compiling import characters, lexing

_LAUNCH = re.compile(r"//\s*launch\s*:(.*)")
# Any other spelling: in capitals, in a block or documentation comment, with more words, or with no colon. So that prose
# is not taken for one, a setting must follow. In a block comment, a line that ends in a comma goes on in the next.
_LOOSE_LAUNCH = re.compile(
    r"(?:\A/[/*][/*!]*|^[ \t]*+\**+)[ \t]*+launch\b[\w \t]{0,20}?[:=-]?[\s*]*"
    r"(?P<settings>\b(?:grid|block|shared)[ \t]*=(?:.*,[ \t]*\n)*.*)",
    re.I | re.M,
)
_SCOPE = re.compile(r"(?:\bnamespace\s+(?P<namespace>\w[\w\s:]{0,200}))?\{|\}")
_MAIN = re.compile(r"\b(?:int|auto|void)\s+main\s*\([^;{}]*\{")
_TOKEN = re.compile(r"\w+|::|\S")
# These can come between `__global__` and the kernel's name, and have parentheses of their own.
_ATTRIBUTES = {"__launch_bounds__", "__cluster_dims__", "__maxnreg__", "__attribute__"}


@dataclass(frozen=True)
class Declaration:
    name: str
    line: int
    parameter_names: tuple[str, ...]  # an unnamed parameter has the empty name
    is_template: bool
    namespaces: tuple[str, ...]  # from the outermost in

    @property
    def qualified_name(self) -> str:
        return "::".join((*self.namespaces, self.name))


def launch_comments(source: str) -> dict[int, str]:
    """The text after each `// launch:`, by line number."""
    matches = {line: _LAUNCH.match(comment) for line, comment in _comments(source)}
    return {line: characters.plain(match[1]).strip() for line, match in matches.items() if match}


def loosely_spelled_launch_comments(source: str) -> dict[int, str]:
    """The settings of each comment such as `// Launch: grid=...` or `/* launch: grid=... */`, by line number."""
    comments = {}
    for line, comment in _comments(source):
        text = characters.plain(comment).removesuffix("*/")
        if match := _LOOSE_LAUNCH.search(text):
            settings = re.sub(r"\n[ \t*]*", " ", match["settings"])
            comments[line + text.count("\n", 0, match.start("settings"))] = settings.rstrip(" \t*")
    return comments


def kernel_declarations(source: str) -> list[Declaration]:
    """The `__global__` functions that the source defines, in order."""
    code = lexing.code_of(source)
    keywords = list(re.finditer(r"\b__global__\b", code))
    ends = [keyword.start() for keyword in keywords[1:]] + [len(code)]
    declarations = []
    for keyword, end in zip(keywords, ends, strict=False):
        tokens = deque(_TOKEN.findall(code, keyword.end(), end))
        qualified_name, parameters = _take_signature(tokens)
        *qualifiers, name = qualified_name.split("::")
        is_prototype = bool(tokens) and tokens[0] == ";"
        if not name.isidentifier() or is_prototype:
            continue
        parameter_names = tuple(_parameter_name(entry) for entry in parameters if entry not in ([], ["void"]))
        before_keyword = re.split(r"[;}]", code[: keyword.start()])[-1]  # since the end of the previous declaration
        line = lexing.line_at(code, keyword.start())
        namespaces = (*_namespaces_at(code, keyword.start()), *qualifiers)
        declarations.append(Declaration(name, line, parameter_names, "template" in before_keyword, namespaces))
    return declarations


def defines_main(source: str) -> bool:
    """Whether the source is a whole program. A `main` in a namespace or a class does not make it one."""
    code = lexing.without_directives(lexing.code_of(source))
    places = (definition.start() for definition in _MAIN.finditer(code))
    return any(code.count("{", 0, place) == code.count("}", 0, place) for place in places)


def _comments(source: str) -> Iterator[tuple[int, str]]:
    """The first line of each comment, and its text."""
    source = lexing.without_disabled_lines(source)
    for text in lexing.COMMENT_OR_LITERAL.finditer(source):
        if text[0].startswith("/"):
            yield lexing.line_at(source, text.start()), text[0]


def _namespaces_at(code: str, position: int) -> list[str]:
    """The named namespaces that are open there."""
    scopes: list[list[str]] = []
    for brace in _SCOPE.finditer(code, 0, position):
        if brace[0] != "}":
            scopes.append(re.findall(r"\w+", brace["namespace"] or ""))
        elif scopes:
            scopes.pop()
    return [name for scope in scopes for name in scope]


def _take_signature(tokens: deque[str]) -> tuple[str, list[list[str]]]:
    """Consumes the tokens after `__global__`. Gives the function's name, empty if it has none, and its parameters."""
    name = ""
    while tokens:
        token = tokens.popleft()
        if token in ("{", ";"):
            break
        if token == "(":
            entries = _take_list(tokens)
            if name not in _ATTRIBUTES:
                return name, entries
        else:
            name = name + token if token == "::" or name.endswith("::") else token
    return "", []


def _take_list(tokens: deque[str]) -> list[list[str]]:
    """Consumes a list up to its closing parenthesis. Gives each entry's tokens, without those in nested brackets."""
    entries: list[list[str]] = [[]]
    depth = 0
    while tokens:
        token = tokens.popleft()
        entry = entries[-1]
        if token == ")" and depth == 0:
            break
        if token in ("(", "[", "{"):
            depth += 1
        elif token in (")", "]", "}"):
            depth -= 1
        elif depth == 0:
            if token == "," and not _is_in_template_arguments(entry):
                entries.append([])
            else:
                entry.append(token)
    return entries


def _is_in_template_arguments(tokens: list[str]) -> bool:
    return tokens.count("<") > tokens.count(">")


def _parameter_name(tokens: list[str]) -> str:
    if "=" in tokens:
        tokens = tokens[: tokens.index("=")]  # without the default value
    is_named = len(tokens) > 1 and tokens[-1].isidentifier()
    return tokens[-1] if is_named else ""
