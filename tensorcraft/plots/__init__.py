"""Pictures of traces, and of measured runs."""

from tensorcraft.plots.accesses import footprint, load_mix, sectors, timeline
from tensorcraft.plots.performance import Mine, ladder, roofline

__all__ = ["Mine", "footprint", "ladder", "load_mix", "roofline", "sectors", "timeline"]
