"""Tell a source's code from its comments, its literals and the lines that `#if 0` disables."""

import re

COMMENT = r"//[^\n]*|/\*.*?(?:\*/|\Z)"
LITERAL = (
    r'\b(?:u8|[uUL])?R"(?P<delimiter>[^\s()\\]{0,16})\(.*?(?:\)(?P=delimiter)"|\Z)'  # a raw string
    r'|"(?:\\.|[^"\\\n])*"'
    r"|'(?:\\.|[^'\\\n])'"
)
COMMENT_OR_LITERAL = re.compile(f"{COMMENT}|{LITERAL}", re.S)
# From `#if 0` up to its `#else`, `#elif` or `#endif`, if no other `#if` comes between them.
_DISABLED = re.compile(
    r"^[ \t]*#[ \t]*if[ \t]+0\b.*\n(?:(?![ \t]*#[ \t]*(?:if|el|endif)).*\n)*+(?=[ \t]*#[ \t]*e)", re.M
)
_DIRECTIVE = re.compile(r"^[ \t]*#(?:.*\\\n)*.*", re.M)


def without_directives(code: str) -> str:
    return blanked(_DIRECTIVE, code)


def without_disabled_lines(source: str) -> str:
    return blanked(_DISABLED, source)


def code_of(source: str) -> str:
    """The source with everything but its code blanked."""
    return blanked(COMMENT_OR_LITERAL, without_disabled_lines(source))


def blanked(pattern: re.Pattern[str], source: str) -> str:
    """Replaces each match with spaces, so that all other text keeps its line and its position."""
    return pattern.sub(lambda match: re.sub(r"[^\n]", " ", match[0]), source)


def line_at(source: str, position: int) -> int:
    return source.count("\n", 0, position) + 1


def lines_with_word(word: str, source: str) -> list[int]:
    """The numbers of the lines whose code has this word."""
    pattern = re.compile(rf"\b{word}\b")
    return [number for number, line in enumerate(code_of(source).split("\n"), start=1) if pattern.search(line)]
