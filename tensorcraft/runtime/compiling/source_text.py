"""From what a user typed, pasted or saved to the text that is compiled. Every line keeps its number."""

import re
from pathlib import Path

from tensorcraft.findings import Finding, KernelError
from tensorcraft.runtime.compiling import characters, lexing

MAX_SOURCE_CHARACTERS = 100_000
MAX_SOURCE_LINES = 4000

_FENCE = re.compile(r"^[ \t]*(?:```++|~~~++)[ \t]*+[\w+#-]*+[ \t]*$", re.M)
_LINE_OF_CODE = re.compile(r"[;{}][ \t]*(?:/[/*].*)?$|^[ \t]*(?:/[/*]|#[ \t]*(?:include|define|pragma|if|e[ln]))", re.M)
# In Big5, GBK and Shift-JIS, the second byte of a character can be that of a backslash. At the end of a comment, it
# would make the next line a part of the comment.
_HALF_A_CHARACTER = re.compile(r"//.*[^\x00-\x7f]\\\n(?![ \t]*(?://|$))", re.M)
_FIRST_LINE = re.compile(r"\S.*")
_MAGIC_LINE = re.compile(r" *%%\w+(?: +[\w.]+)? *\r?", re.ASCII)


def read_source(path: Path) -> str:
    """The text of a stage's file, which an instructor may have written."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{path}: {characters.SAVE_AS_UTF_8}") from None


def numbered_as_shown(cell: str) -> str:
    """A cell's body with a blank line for its magic, so that line numbers match the editor's."""
    return "\n" + cell


def with_plain_magic_line(cell: str) -> str:
    """Makes a first line such as `%%exercise add.naive` plain, since it is read before the source is."""

    def plain_if_magic(line: re.Match[str]) -> str:
        plain = characters.plain(line[0])
        return plain if _MAGIC_LINE.fullmatch(plain) else line[0]

    return _FIRST_LINE.sub(plain_if_magic, cell, count=1)


def checked_source(source: str) -> str:
    """Gives the text with Unix line ends and without what pasting added. Refuses one that would be misread."""
    source = source.replace("\r\n", "\n").replace("\r", "\n")
    if len(source) > MAX_SOURCE_CHARACTERS or source.count("\n") > MAX_SOURCE_LINES:
        message = f"The source is longer than {MAX_SOURCE_CHARACTERS:,} characters or {MAX_SOURCE_LINES:,} lines."
        raise KernelError(Finding("refused", None, message))
    if "\0" in source:
        message = "The source contains a NUL character, as a file in UTF-16 does."
        line = lexing.line_at(source, source.index("\0"))
        raise KernelError(Finding("refused", line, message, characters.SAVE_AS_UTF_8))
    source = _without_markdown(characters.with_plain_code(source))
    _check_encoding(source)
    return source


def _without_markdown(source: str) -> str:
    """Empties the lines of code fences, and those of the prose around a fenced block."""
    fences = list(_FENCE.finditer(lexing.blanked(lexing.COMMENT_OR_LITERAL, source)))
    if not fences:
        return source
    starts = [0, *(fence.end() for fence in fences)]
    ends = [*(fence.start() for fence in fences), len(source)]
    pieces = []
    for number, (start, end) in enumerate(zip(starts, ends, strict=True)):
        piece = source[start:end]
        is_fenced = number % 2 == 1 and number < len(fences)
        is_prose = not is_fenced and not _LINE_OF_CODE.search(piece)
        pieces.append("\n" * piece.count("\n") if is_prose else piece)
    return "".join(pieces)


def _check_encoding(source: str) -> None:
    """Bytes that are not UTF-8 do no harm in a comment, unless they end it with a backslash."""
    for text in lexing.COMMENT_OR_LITERAL.finditer(source):
        if _HALF_A_CHARACTER.match(source, text.start()):
            message = (
                "This comment ends in a backslash, which would hide the next line. "
                "In a file that is not UTF-8, such as Big5 or Shift-JIS, that can be half of a character."
            )
            advice = "Save it as UTF-8, or delete the backslash."
        elif characters.UNDECODED in text[0] and not text[0].startswith("/"):
            message = "The file is not UTF-8, so this text in quotes cannot be read."
            advice = characters.SAVE_AS_UTF_8
        else:
            continue
        raise KernelError(Finding("refused", lexing.line_at(source, text.start()), message, advice))
