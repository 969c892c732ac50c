"""The operators: one module each, with its public function, its float64 reference and its cost."""

from tensorcraft.ops.elementwise import ADD, BIAS
from tensorcraft.ops.gemm import GEMM

OPERATORS = {operator.name: operator for operator in (ADD, BIAS, GEMM)}


def stages(operator: str) -> list[str]:
    """The names of an operator's stages, in teaching order."""
    if operator not in OPERATORS:
        raise ValueError(f"operator must be one of {', '.join(OPERATORS)}, not {operator!r}")
    return list(OPERATORS[operator].stages)
