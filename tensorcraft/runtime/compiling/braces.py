"""Find the `{` whose `}` is missing.

The compiler pairs each `}` with the nearest open `{`, so it always blames the outermost block. The indentation shows
which block the writer meant to end.
"""

import re
from dataclasses import dataclass

from tensorcraft.runtime.compiling import lexing

_LABEL = re.compile(r"case\b|\w+\s*:(?!:)")  # often indented less than the statements around it
_TAB_WIDTH = 4


@dataclass(frozen=True)
class UnclosedBlock:
    line: int  # of its `{`
    next_line: int | None  # the first line that the indentation puts after the block


@dataclass
class _OpenBlock:
    line: int
    indent: int  # of the statement that it belongs to
    is_indented: bool = False  # whether a line inside it is indented further


def unclosed_block(source: str) -> UnclosedBlock | None:
    """None if the text has as many `}` as it needs."""
    code = lexing.without_directives(lexing.code_of(source))
    if code.count("{") <= code.count("}"):
        return None

    blocks: list[_OpenBlock] = []
    statement_indent = open_parentheses = 0
    continues_statement = False
    for number, line in enumerate(code.expandtabs(_TAB_WIDTH).split("\n"), start=1):
        text = line.strip()
        if not text:
            continue
        if not continues_statement:
            statement_indent = len(line) - len(line.lstrip())
            if blocks and _is_outside(blocks[-1], text, statement_indent):
                return UnclosedBlock(blocks[-1].line, number)
            if blocks and statement_indent > blocks[-1].indent:
                blocks[-1].is_indented = True
        for brace in re.findall("[{}]", text):
            if brace == "{":
                blocks.append(_OpenBlock(number, statement_indent))
            elif blocks:
                blocks.pop()
        open_parentheses = 0 if text.endswith("{") else max(0, open_parentheses + text.count("(") - text.count(")"))
        continues_statement = open_parentheses > 0 or not text.endswith((";", "{", "}", ":"))
    return UnclosedBlock(blocks[-1].line, None)


def _is_outside(block: _OpenBlock, text: str, indent: int) -> bool:
    if _LABEL.match(text):
        return False
    return indent < block.indent or (indent == block.indent and block.is_indented and not text.startswith("}"))
