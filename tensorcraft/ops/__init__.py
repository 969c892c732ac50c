"""The operators: one module each, with its public function, its float64 reference and its cost."""

from tensorcraft.ops.elementwise import BIAS, ELEMENTWISE
from tensorcraft.ops.gemm import GEMM
from tensorcraft.ops.operator import Operator
from tensorcraft.ops.rows import LAYERNORM, RMSNORM, SOFTMAX
from tensorcraft.ops.staged import trace_on_random_inputs
from tensorcraft.ops.transpose import TRANSPOSE
from tensorcraft.trace import Trace

OPERATORS = {
    operator.name: operator for operator in (*ELEMENTWISE.values(), BIAS, TRANSPOSE, SOFTMAX, LAYERNORM, RMSNORM, GEMM)
}


def stages(operator: str) -> list[str]:
    """The names of an operator's stages, in teaching order."""
    return list(_find(operator).stages)


def trace_stage(operator: str, stage: str, **sizes: int) -> Trace:
    """Trace a library stage on random inputs, as in `trace_stage("gemm", "tiled", M=64, N=64, K=64)`."""
    return trace_on_random_inputs(_find(operator), stage, sizes)


def _find(operator: str) -> Operator:
    if operator not in OPERATORS:
        raise ValueError(f"operator must be one of {', '.join(OPERATORS)}, not {operator!r}")
    return OPERATORS[operator]
