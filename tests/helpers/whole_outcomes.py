"""All that a simulated launch produces, in a form that can be compared."""

from functools import cache

from tensorcraft.runtime.compiling.compiler import compile_kernels
from tensorcraft.sim.launch import simulate
from tensorcraft.sim.memory import Buffer


@cache
def ptx_of(source):
    return compile_kernels(source, ["k"], "sm_90a").kernels["k"].ptx


def summary(outcome):
    return {
        "findings": outcome.findings,
        "finished": outcome.finished,
        "printed": outcome.printed,
        "cost": outcome.cost,
        "counts": [(line, vars(counts)) for line, counts in outcome.lines.items()],
        "log": [(entry.line, entry.threads.tolist(), entry.addresses.tolist()) for entry in outcome.accesses],
    }


def whole_outcome(source, geometry, arrays, *scalars, writers_of=None):
    buffers = [Buffer(name, array) for name, array in arrays.items()]
    outcome = simulate(ptx_of(source), "k", geometry, [*buffers, *scalars], count=True)
    writers = writers_of and [outcome.last_writer(writers_of, i) for i in range(0, arrays[writers_of].size, 97)]
    return summary(outcome) | {"arrays": [array.tobytes() for array in arrays.values()], "writers": writers}
