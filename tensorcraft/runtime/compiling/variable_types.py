"""Read the element types of `__shared__` and `__device__` variables from source text. PTX has only their sizes."""

import re
from collections import defaultdict

from tensorcraft.common.arrays import DType
from tensorcraft.runtime.compiling import lexing, probe

_ALIGNMENT = re.compile(r"\b(?:__align__|alignas)\s*\((?:[^()]|\([^()]*\))*\)")
_EXTENT = re.compile(r"\[[^\[\]]*\]")
_DECLARATION = re.compile(
    r"\b(?:__shared__|__device__)\b([\w\s,:]{1,2000}+)[;=]"
)  # of no pointer, function or template
_QUALIFIERS = {"__shared__", "__device__", "extern", "static", "volatile", "const", "std"}


def variable_types(source: str) -> dict[str, DType]:
    """By name. A name is left out if its type is not a plain number or vector, or if it is declared with two types."""
    code = _EXTENT.sub(" ", _ALIGNMENT.sub(" ", lexing.code_of(source)))
    types: defaultdict[str, set[str]] = defaultdict(set)
    for declaration in _DECLARATION.findall(code):
        first, *others = declaration.split(",")
        words = [word for word in re.findall(r"\w+", first) if word not in _QUALIFIERS]
        for name in (*words[-1:], *map(str.strip, others)):
            types[name].add(" ".join(words[:-1]))
    dtypes = {name: probe.element_dtype(*spellings) for name, spellings in types.items() if len(spellings) == 1}
    return {name: dtype for name, dtype in dtypes.items() if dtype is not None}
