"""How a call of the runtime fails."""

from tensorcraft.findings import Finding


class CudaError(Exception):
    """The call returns this error, as CUDA's would. If it has a `finding`, the call is also a fault of the program."""

    def __init__(self, name: str = "cudaErrorInvalidValue", finding: Finding | None = None) -> None:
        self.name, self.finding = name, finding


class Stop(Exception):
    """The program cannot go on. The reason has been reported."""


class Refused(Exception):
    """The simulator lacks what the call asks for, which the text names."""
