"""Every exercise and prediction question, in the course's order. A module declares one chapter's."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import TypeVar

from autograde.catalog import first_kernel, gemm

T = TypeVar("T")

_CHAPTERS = (first_kernel, gemm)
EXERCISES = {exercise.id: exercise for chapter in _CHAPTERS for exercise in chapter.EXERCISES}
PREDICTIONS = {question.id: question for chapter in _CHAPTERS for question in chapter.PREDICTIONS}


def find(declared: Mapping[str, T], name: str) -> T:
    if name not in declared:
        nearest = get_close_matches(name, declared, n=3) or list(declared)
        raise LookupError(f"There is no {name!r}. Did you mean {' or '.join(nearest)}?")
    return declared[name]
