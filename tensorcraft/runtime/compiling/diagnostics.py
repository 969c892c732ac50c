"""Read the log of NVRTC and ptxas."""

import re
from dataclasses import dataclass

from tensorcraft.findings import Finding
from tensorcraft.runtime.compiling import braces, characters
from tensorcraft.runtime.compiling.includes import CUDA_HEADERS
from tensorcraft.sim.ptx import SOURCE_NAME

MAX_REPORTED = 5
_MAX_MESSAGE_CHARACTERS = 300
_MAX_LOG_CHARACTERS = 500
_EXAMPLE_HEADERS = (*CUDA_HEADERS[:7], "cub/cub.cuh", "cuda/std/array")
NAME_MAP = "__nv_name_map"  # the file name that NVRTC gives to the expressions that we ask it to mangle
_MESSAGE = re.compile(
    r"^(?:(?P<file>\S[^\n]*?)\((?P<line>\d+)\): |(?P<at_end>At end of source: ))?"
    r"(?:catastrophic |internal )?(?P<severity>error|warning)(?: #[\w-]+)?: (?P<text>.*)",
    re.M,
)
_PTXAS_ERROR = re.compile(r"^ptxas (?:.*?line \d+; )?(?:error|fatal) *: (?!Ptx assembly aborted)(.*)", re.M)
_TOO_MUCH_SHARED = re.compile(r"uses too much shared data \((0x[0-9a-f]+) bytes, (0x[0-9a-f]+) max\)")
_HOST_CODE = re.compile(r'not allowed in JIT mode|identifier "CU[a-z]\w+" is undefined')
_CALLING_LINE = re.compile(rf"at line (\d+) of {re.escape(SOURCE_NAME)}")
# By a part of the compiler's message.
_ADVICE = {
    'expected a ";"': "The semicolon is usually missing at the end of the line before.",
    '"__half" is undefined': "Add `#include <cuda_fp16.h>`.",
    '"half" is undefined': "Add `#include <cuda_fp16.h>`.",
    '"half2" is undefined': "Add `#include <cuda_fp16.h>`.",
    'nv_bfloat16" is undefined': "Add `#include <cuda_bf16.h>`.",
    '"SMS" is undefined': "`SMS` exists only in the launch comment. In the kernel, the grid's size is `gridDim.x`.",
    "must have pointer-to-object type": "A matrix is a flat pointer: write `x[row * cols + col]`, not `x[row][col]`.",
    '"cdiv" is undefined': "`cdiv` exists only in the launch comment. In the kernel, write `(n + d - 1) / d`.",
    "considered a host function": "Mark a kernel `__global__` and a helper `__device__`. Leave out host code.",
    "calling a __host__ function": "Mark a helper `__device__` if a kernel calls it.",
    '" was not found': "Only the headers of C++, CUDA and the course can be included. Paste the text of any other.",
    "must have a constant value": "An array's size must be known when compiling: use a `constexpr int`.",
}


@dataclass(frozen=True)
class Resources:
    registers: int  # per thread
    spilled: int  # bytes per thread
    static_shared: int  # bytes per block


def errors(log: str, source: str, refused_lines: set[int]) -> list[Finding]:
    """The errors that have a line of the source, or all errors if none has."""
    log = log.replace("\0", "")  # NVRTC may put a NUL between the parts of its log
    messages = _messages(log, "error")
    # The other errors would only be effects of such a character.
    if "unrecognized token" in log and (foreign := characters.foreign_characters(source)):
        return foreign[:MAX_REPORTED]
    # A template kernel with an unknown type among its parameters is parsed as a variable, which gives many errors.
    if messages and messages[0]["text"] == 'attribute "__global__" does not apply here':
        messages = [message for message in messages if message["text"].endswith("is undefined")][:1] or messages
    found = [_nvrtc_finding(message, source, refused_lines) for message in messages]
    if any(message["at_end"] and message["text"] == 'expected a "}"' for message in messages):
        found = _with_missing_brace(found, source)
    found += [_ptxas_finding(text) for text in _PTXAS_ERROR.findall(log)]
    if not found:
        return [Finding("compile", None, log.strip()[:_MAX_LOG_CHARACTERS] or "The compiler failed.")]
    with_lines = [finding for finding in found if finding.line]
    unique = list(dict.fromkeys(with_lines or found))
    return unique[:MAX_REPORTED]


def lookup_failure(log: str) -> Finding | None:
    """Why a kernel or constant could not be looked up; None if the source has errors of its own."""
    messages = _messages(log, "error")
    if not messages or any(message["file"] != NAME_MAP for message in messages):
        return None
    if missing := re.search(r'identifier "(\w+)" is undefined', log):
        return Finding("compile", None, f"The source defines no `{missing[1]}`.", _advice(missing[0]))
    reason = messages[0]["text"]
    return Finding("compile", None, f"A name is not that of one kernel or of an integer constant: {reason}.")


def mentions_host_code(log: str) -> bool:
    """Whether NVRTC has met a function or a variable of the host, or a type of the driver, such as CUtensorMap."""
    return any(_HOST_CODE.search(message["text"]) for message in _messages(log.replace("\0", ""), "error"))


def warnings(log: str) -> list[Finding]:
    """The warnings about the source itself, and not about a header."""
    messages = [message for message in _messages(log, "warning") if message["file"] == SOURCE_NAME]
    return [Finding("compile", int(message["line"]), _sentence(message["text"])) for message in messages[:MAX_REPORTED]]


def resources(log: str, symbol: str) -> Resources:
    """What ptxas reports about one kernel."""
    report = log.partition(f"Compiling entry function '{symbol}'")[2].partition("Compiling entry function")[0]

    def number(pattern: str) -> int:
        match = re.search(pattern, report)
        return int(match[1]) if match else 0

    return Resources(
        registers=number(r"Used (\d+) registers"),
        spilled=number(r"(\d+) bytes spill stores"),
        static_shared=number(r"(\d+) bytes smem"),
    )


def _messages(log: str, severity: str) -> list[re.Match[str]]:
    return [message for message in _MESSAGE.finditer(log) if message["severity"] == severity]


def _nvrtc_finding(message: re.Match[str], source: str, refused_lines: set[int]) -> Finding:
    line = _source_line(message)
    text = message["text"]
    if line in refused_lines and "preprocessing directive" in text:
        advice = f"You may include the common C headers, and CUDA headers such as {', '.join(_EXAMPLE_HEADERS)}."
        return Finding("refused", line, "This is not a plain `#include` of an allowed header.", advice)
    if line or message["at_end"]:
        last_line = source.rstrip().count("\n") + 1
        line = min(line or last_line, last_line)  # what is missing at the end is reported after the text
    return Finding("compile", line, _sentence(text), _advice(text))


def _with_missing_brace(found: list[Finding], source: str) -> list[Finding]:
    """Puts the block that is not closed in place of the errors that it causes: those after where it should end."""
    block = braces.unclosed_block(source)
    if block is None:
        return found
    if block.next_line:
        advice = f"By the indentation, its `}}` is missing before line {block.next_line}."
    else:
        advice = "Add a `}` at the end of its block."
    end = block.next_line or source.rstrip().count("\n") + 1
    earlier = [finding for finding in found if finding.line and finding.line < end]
    unclosed = Finding("compile", block.line, "The `{` on this line is never closed.", advice, block.next_line)
    return [*earlier[: MAX_REPORTED - 1], unclosed]


def _source_line(message: re.Match[str]) -> int | None:
    """The line of the error. For an error inside a header, the line of the source that led there."""
    if message["file"] == SOURCE_NAME:
        return int(message["line"])
    details = message.string[message.end() :].partition("\n\n")[0]
    caller = _CALLING_LINE.search(details)
    return int(caller[1]) if caller else None


def _ptxas_finding(text: str) -> Finding:
    if sizes := _TOO_MUCH_SHARED.search(text):
        used, limit = (int(size, 16) for size in sizes.groups())
        message = f"The `__shared__` arrays take {used:,} bytes, but those of a fixed size may total only {limit:,}."
        advice = (
            "Make them smaller, or use dynamic shared memory: declare `extern __shared__ float name[];`, "
            "and give its size in bytes as `shared=` in the launch."
        )
        return Finding("compile", None, message, advice)
    return Finding("compile", None, _sentence(text), _advice(text))


def _sentence(text: str) -> str:
    text = text.partition(". Consider using -default-device")[0]  # a learner cannot pass options to the compiler
    return text[:1].upper() + text[1:_MAX_MESSAGE_CHARACTERS].rstrip(". ") + "."


def _advice(text: str) -> str:
    return next((advice for symptom, advice in _ADVICE.items() if symptom in text), "")
