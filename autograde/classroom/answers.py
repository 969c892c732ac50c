"""Find a student's answers in whatever notebook they handed in."""

import re

from nbformat import NotebookNode

from autograde.editions import role_of

_MAGICS = {"exercise": "%%exercise", "prediction": "%%predict"}


def body(source: str) -> str:
    """A magic cell's text, less the line of the magic."""
    return source.partition("\n")[2]


def answers_to(released: NotebookNode, submitted: NotebookNode) -> list[str]:
    """The different texts given for a released cell, in the notebook's order. An untouched stub is none."""
    role, name = role_of(released)
    if role in _MAGICS:
        # By the magic's own line, which survives pasting, and editors that drop metadata.
        magic = re.compile(rf"^[ \t]*{_MAGICS[role]}[ \t]+{re.escape(name)}(?!\S).*", re.M)
        code = (cell.source for cell in submitted.cells if cell.cell_type == "code")
        texts = [f"{_MAGICS[role]} {name}{text[match.end() :]}" for text in code if (match := magic.search(text))]
        if not texts:  # the magic's line was lost, but the cell is there
            texts = [f"{_MAGICS[role]} {name}\n{magic.sub('', text)}" for text in _in_same_cell(released, submitted)]
    else:
        texts = _in_same_cell(released, submitted)
    changed = [text for text in texts if text.split() != released.source.split()]
    return list(dict.fromkeys(reversed(changed)))[::-1]


def _in_same_cell(released: NotebookNode, submitted: NotebookNode) -> list[str]:
    wanted = released.metadata.nbgrader.grade_id

    def matches(cell: NotebookNode) -> bool:
        tagged = cell.metadata.get("nbgrader")
        return cell.get("id") == released.id or (isinstance(tagged, dict) and tagged.get("grade_id") == wanted)

    return [cell.source for cell in submitted.cells if matches(cell)]
