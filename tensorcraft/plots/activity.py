"""What kinds of memory instruction a kernel runs: how many of each, and in what order."""

from itertools import groupby

import numpy as np

from tensorcraft import display
from tensorcraft.plots.picture import BLUE, GREEN, GREY, ORANGE, Picture, title
from tensorcraft.plots.selection import Traces, named_traces


def load_mix(traces: Traces) -> Picture:
    """Memory instructions for every 100 multiply-adds, for one trace or for several by name."""
    traces = named_traces(traces)
    picture = Picture("memory instructions for every 100 multiply-adds", 9, 1.1 + 0.4 * len(traces))
    (axes,) = picture.axes
    totals, ends = [trace.total for trace in traces.values()], np.zeros(len(traces))
    for kind, colour in (("global_loads", ORANGE), ("shared_stores", GREEN), ("shared_loads", BLUE)):
        counts = [200 * getattr(total, kind).accesses / total.flops if total.flops else 0 for total in totals]
        bars = axes.barh(list(traces), counts, 0.65, left=ends, color=colour, label=kind.replace("_", " "))
        ends += counts
    labels = [display.number(end) if total.flops else "no arithmetic" for end, total in zip(ends, totals, strict=True)]
    axes.bar_label(bars, labels, padding=4, fontsize=9)
    axes.set(xlim=(0, 1.08 * ends.max() or 1), ylim=(len(traces) - 0.4, -0.6))
    picture.name_series(columns=3)
    title(axes, "Loads and stores for every 100 multiply-adds, as the source has them")
    return picture


_ACTIVITIES = {
    ("global", False): ("loads global memory", ORANGE, 1.0),
    ("shared", True): ("stores shared memory", GREEN, 1.0),
    ("shared", False): ("reads shared memory and multiplies", BLUE, 3.0),
    ("global", True): ("stores global memory", GREY, 1.0),
}


def timeline(traces: Traces) -> Picture:
    """The order in which thread 0 does things, with the barriers between them. Lengths are not times."""
    traces = named_traces(traces)
    picture = Picture("the order of one thread's accesses and barriers", 9, 1.1 + 0.5 * len(traces))
    (axes,) = picture.axes
    for row, trace in enumerate(traces.values()):
        end, phase = 0.0, 0
        own = (access for access in trace.accesses if access.threads[0] == 0)
        for (next_phase, *activity), _ in groupby(own, lambda access: (access.phase, access.space, access.is_store)):
            if next_phase != phase:
                axes.barh(row, 0.12, 0.85, left=end + 0.1, color="black")
                end, phase = end + 0.32, next_phase
            _, colour, length = _ACTIVITIES[tuple(activity)]
            axes.barh(row, length, 0.55, left=end, color=colour, edgecolor="white")
            end += length
        if not end:
            axes.annotate("thread 0 touches no memory", (0.01, row), xycoords=("axes fraction", "data"), fontsize=9)
    axes.set(
        xticks=[],
        yticks=range(len(traces)),
        yticklabels=list(traces),
        ylim=(len(traces) - 0.4, -0.6),
        frame_on=False,
    )
    axes.tick_params(length=0)
    picture.legend({label: colour for label, colour, _ in _ACTIVITIES.values()} | {"barrier": "black"})
    title(axes, "What one thread does, in order (the lengths are not times)")
    return picture
