"""Adapt Triton's PTX to the simulator, whose checks are made for code that NVIDIA's C++ compiler writes."""

import re
from functools import lru_cache

from tensorcraft.sim.ptx import parse
from tensorcraft.triton_kernels.redundant_loads import without_redundant_loads
from tensorcraft.triton_kernels.statements import inputs, results, statements_in, with_lines

_REGISTER = re.compile(r"(%[a-z]+)\d+")
_FUNCTION_WITH_A_FRAME = re.compile(r"mov\.b(32|64)\s+%SPL, (\w+);(.*?)\$L__func_end", re.S)
_LOCAL_ACCESS = re.compile(r"^([^\n]*\b(?:ld|st)\.local\b[^\n\[]*)\[(%\w+)([^;\n]*;)", re.M)
_WAIT_FOR_COPIES = re.compile(r"cp\.async\.wait_group[^;]*;")
_GENERIC_ADDRESS = re.compile(r"cvta\.local\.u64\s+(%\w+), (%\w+);")


@lru_cache(maxsize=64)
def for_the_simulator(ptx: str, symbol: str, overlapping: frozenset[tuple[int, int]]) -> str:
    """`overlapping` has the positions of each two parameters whose arrays share memory."""
    ptx = without_redundant_loads(ptx, symbol, overlapping)
    return _with_proxy_fences(_with_long_local_pointers(_with_padding_set(ptx)))


def _with_proxy_fences(ptx: str) -> str:
    """Older versions of Triton put no proxy fence between `cp.async` and `wgmma`. Their users cannot add one."""
    return _WAIT_FOR_COPIES.sub(r"\g<0> fence.proxy.async.shared::cta;", ptx) if "wgmma" in ptx else ptx


def _with_padding_set(ptx: str) -> str:
    """Triton fills the unused half of a packed pair from a register that it never sets, which is no fault."""
    lines = ptx.split("\n")
    replacements: dict[int, str] = {}
    for function in parse(ptx).functions.values():
        code = list(statements_in(function.body))
        written = {name for statement in code for name in results(statement)}
        for statement in code:
            for name in sorted(set(inputs(statement)) - written):
                register = _REGISTER.fullmatch(name)
                if kind := register and function.body.registers.get(f"{register[1]}<>"):
                    line = replacements.get(statement.ptx_line, lines[statement.ptx_line - 1])
                    replacements[statement.ptx_line] = f"mov.{kind} {name}, 0; {line}"
    return with_lines(ptx, replacements)


def _with_long_local_pointers(ptx: str) -> str:
    """Triton keeps a local address in 32 bits, and the simulator's need 64. So it becomes an offset in its frame."""

    def rewritten(function: re.Match[str]) -> str:
        bits, frame, body = function.groups()
        start = f"{{ .reg .b64 frame, place; mov.u64 frame, {frame};"
        body = _LOCAL_ACCESS.sub(rf"{start} cvt.s64.s32 place, \2; add.u64 place, place, frame; \1[place\3 }}", body)
        body = _GENERIC_ADDRESS.sub(rf"{start} add.u64 \1, \2, frame; }}", body)
        return f"mov.b{bits} %SPL, 0;{body}$L__func_end"

    return _FUNCTION_WITH_A_FRAME.sub(rewritten, ptx)
