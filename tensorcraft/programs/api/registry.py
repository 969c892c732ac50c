"""The table of the runtime's functions that the simulator provides."""

from collections.abc import Callable
from typing import Any, TypeVar

Handler = Callable[..., Any]
H = TypeVar("H", bound=Handler)

HANDLERS: dict[str, Handler] = {}


def provides(*names: str) -> Callable[[H], H]:
    """A handler gets the context and then the call's arguments. It raises `CudaError` to fail.

    If the C function returns a `cudaError_t`, the handler returns None, or the name of an error that is only an answer.
    """

    def register(handler: H) -> H:
        HANDLERS.update(dict.fromkeys(names, handler))
        return handler

    return register
