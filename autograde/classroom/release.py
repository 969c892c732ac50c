"""`nbgrader generate_assignment`: cut the answers as the course's own build does."""

from typing import Any

from nbformat import NotebookNode
from nbgrader.preprocessors import ClearSolutions

from autograde import editions


class RemoveAnswers(ClearSolutions):
    """The stock stub is Python, which would not compile in a CUDA cell."""

    def preprocess_cell(self, cell: NotebookNode, resources: Any, cell_index: int) -> tuple[NotebookNode, Any]:
        if not editions.role_of(cell)[0]:
            return super().preprocess_cell(cell, resources, cell_index)
        editions.remove_answer(cell)
        return cell, resources
