"""Which answers match beyond names, comments and layout. A match is a reason to look, and proves nothing."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations

from pygments.lexers import CudaLexer
from pygments.token import Comment, Name
from scipy.cluster.hierarchy import DisjointSet

RUN = 12  # tokens
FEWEST_TOKENS = 120  # of the student's own: honest answers shorter than this often agree
SHARED = 0.9
_LEXER = CudaLexer()

Run = tuple[str | int, ...]


@dataclass(frozen=True)
class Matches:
    reference: list[str]  # the students whose answer matches the model answer
    groups: list[list[str]]  # of the others, those who match each other


def _tokens(source: str) -> list[tuple[str, bool]]:
    """Each with whether it is a name that its author chose."""
    found: list[tuple[str, bool]] = []
    for kind, text in _LEXER.get_tokens(source):
        is_chosen = kind in Name and kind not in Name.Builtin and not (found and found[-1][0] == ".")
        if text.strip() and kind not in Comment and text not in ("const", "{", "}"):
            found.append((text, is_chosen))
    return found


def _runs(source: str) -> list[Run]:
    """Within a run, names are numbered as they first appear."""
    tokens, runs = _tokens(source), []
    for start in range(len(tokens) - RUN + 1):
        numbers: dict[str, int] = {}
        window = tokens[start : start + RUN]
        runs.append(tuple(numbers.setdefault(text, len(numbers)) if is_chosen else text for text, is_chosen in window))
    return runs


def _own_runs(source: str, given: set[Run]) -> set[Run]:
    """Those with no token of the stub. None, if the answer is short."""
    runs = _runs(source)
    of_stub = {start + step for start, run in enumerate(runs) if run in given for step in range(RUN)}
    if len(runs) + RUN - 1 - len(of_stub) < FEWEST_TOKENS:
        return set()
    return {run for run in runs if run not in given}


def _match(one: set[Run], other: set[Run]) -> bool:
    """By the smaller of the two, so that padding a copy does not hide it."""
    return bool(one and other) and len(one & other) >= SHARED * min(len(one), len(other))


def find_matches(answers: Mapping[str, str], stub: str, reference: str) -> Matches:
    given = set(_runs(stub))
    runs, model = (
        {student: _own_runs(source, given) for student, source in answers.items()},
        _own_runs(reference, given),
    )
    like_model = sorted(student for student in runs if _match(runs[student], model))
    others = DisjointSet(sorted(set(runs) - set(like_model)))
    for one, other in combinations(others, 2):
        if _match(runs[one], runs[other]):
            others.merge(one, other)
    return Matches(like_model, sorted(sorted(group) for group in others.subsets() if len(group) > 1))
