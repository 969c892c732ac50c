"""See through `@triton.autotune` and `@triton.heuristics` to the function, and to the arguments that they add."""

import copy
from collections.abc import Sequence
from typing import Any

from triton.runtime import Autotuner, Heuristics, JITFunction


def jit_function(kernel: Any) -> JITFunction:
    while isinstance(kernel, Autotuner | Heuristics):
        kernel = kernel.fn
    if type(kernel).__name__ == "InterpretedFunction":
        raise TypeError("With TRITON_INTERPRET set, Triton compiles nothing. Unset it, and define the kernel again.")
    if not isinstance(kernel, JITFunction):
        given = type(kernel).__name__
        raise TypeError(f"triton takes a function with `@triton.jit`, not a {given}. As a decorator, it goes on top.")
    if kernel.is_gluon():
        raise TypeError("triton takes a function with `@triton.jit`, and no Gluon kernel.")
    return kernel


def with_added_keywords(kernel: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> dict[str, Any]:
    """Nothing is tuned: the first configuration that is not pruned is taken."""
    keywords = dict(keywords)
    positional = dict(zip(jit_function(kernel).arg_names, arguments, strict=False))
    while not isinstance(kernel, JITFunction):
        if isinstance(kernel, Heuristics):
            for name, heuristic in kernel.values.items():
                keywords[name] = heuristic(positional | keywords)
        else:
            config = _first_config(kernel, positional, keywords)
            if conflicts := keywords.keys() & config.all_kwargs().keys():
                raise TypeError(
                    f"`{min(conflicts)}` is set by `@triton.autotune`. To choose it, wrap the kernel's `fn`."
                )
            keywords |= config.all_kwargs()
            if config.pre_hook:
                config.pre_hook(positional | keywords)
        kernel = kernel.fn
    return keywords


def _first_config(tuner: Autotuner, positional: dict[str, Any], keywords: dict[str, Any]) -> Any:
    if len(tuner.configs) == 1:
        return tuner.configs[0]
    tuner = copy.copy(tuner)  # pruning reads the arguments from the tuner
    tuner.nargs = positional
    configs = list(tuner.prune_configs(keywords))
    if not configs:
        raise ValueError("`@triton.autotune` has pruned every configuration")
    return configs[0]
