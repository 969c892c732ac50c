"""The CUDA runtime's functions, grouped as in NVIDIA's reference manual. Importing a module registers its functions."""

from tensorcraft.programs.api import (
    allocations,
    copies,
    devices,
    driver,
    execution,
    graphs,
    registration,
    streams,
    textures,
)
from tensorcraft.programs.api.registry import HANDLERS

__all__ = [
    "HANDLERS",
    "allocations",
    "copies",
    "devices",
    "driver",
    "execution",
    "graphs",
    "registration",
    "streams",
    "textures",
]
