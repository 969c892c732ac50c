"""Join the PTX of files that were compiled separately (`nvcc -rdc=true`) into one module."""

import re
from collections import Counter
from collections.abc import Sequence

# nvcc starts a line with each declaration of a module, and indents those inside a function.
_DECLARATION = re.compile(
    r"""^(?:\.(?P<linkage>visible|weak|extern|common)[ ]+)?
    (?: \.(?:func|entry)[ ]+(?:\([^)]*\)[ ]*)? | \.(?:global|const|shared)[ ]+(?:(?:\.\S+|\d+)[ ]+)+ )
    (?P<name>[\w$]+)""",
    re.M | re.X,
)
_OTHER_FILES_VARIABLE = re.compile(r"^\.extern +\.(?:global|const)\b[^;]*;", re.M)
_NAME = re.compile(r"[\w$%.]+")


def joined(texts: Sequence[str]) -> str:
    """A file's private symbol, such as a string constant, is renamed if another file has the same name.

    The names that the host registers stay, because nvcc makes them unique. The texts must number their source files
    alike, as they do after `SourceMap.relocate`.
    """
    declared = [{found["name"]: found["linkage"] for found in _DECLARATION.finditer(text)} for text in texts]
    files_with_name = Counter(name for names in declared for name in names)
    parts = []
    for number, (text, names) in enumerate(zip(texts, declared, strict=True)):
        clashing = [name for name, linkage in names.items() if linkage is None and files_with_name[name] > 1]
        parts.append(_renamed(_OTHER_FILES_VARIABLE.sub("", text), {name: f"{name}${number}$" for name in clashing}))
    return "\n".join(parts)


def _renamed(text: str, new_names: dict[str, str]) -> str:
    return _NAME.sub(lambda name: new_names.get(name[0], name[0]), text) if new_names else text
