"""Work that a kernel starts (dynamic parallelism). A kernel cannot wait for it, so it may run after the kernel."""

from dataclasses import dataclass

from tensorcraft.sim.lanes import Geometry


@dataclass(frozen=True)
class ChildLaunch:
    function: int  # the kernel's address
    geometry: Geometry
    parameters: int  # the address of the buffer with its arguments
    line: int
    is_tail: bool = False  # it runs after all the other work that its parent starts, and all that this work starts


@dataclass(frozen=True)
class ChildCopy:
    destination: int
    source: int
    size: int
    line: int
    is_tail: bool
