"""The CUDA runtime's functions, grouped as in NVIDIA's reference manual. Importing a module registers its functions."""

from tensorcraft.programs.api import (
    allocations,
    capture,
    copies,
    devices,
    driver,
    execution,
    graph_nodes,
    graphs,
    registration,
    streams,
    textures,
)
from tensorcraft.programs.api.registry import HANDLERS

__all__ = [
    "HANDLERS",
    "allocations",
    "capture",
    "copies",
    "devices",
    "driver",
    "execution",
    "graph_nodes",
    "graphs",
    "registration",
    "streams",
    "textures",
]
