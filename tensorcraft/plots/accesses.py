"""Pictures of what the first block of a trace did with memory."""

from collections.abc import Mapping
from itertools import groupby

import numpy as np
from matplotlib import colormaps
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from tensorcraft import display
from tensorcraft.plots.picture import BLUE, GREEN, GREY, ORANGE, PALE, Picture, title
from tensorcraft.sim.counters import SECTOR, LoggedAccess
from tensorcraft.sim.lanes import WARP
from tensorcraft.trace import Trace

_MOST_CELLS = 256


def _accesses(trace: Trace, array: str) -> list[LoggedAccess]:
    if found := [access for access in trace.accesses if access.array == array]:
        return found
    touched = ", ".join(dict.fromkeys(access.array for access in trace.accesses)) or "no array"
    raise ValueError(f"The first block does not touch {array!r}; it touches {touched}.")


def sectors(trace: Trace, *arrays: str) -> Picture:
    """For the first request to each array: the warp's lanes, and the 32-byte sectors that they reach into."""
    picture = Picture(f"sectors of {', '.join(arrays)} that one warp touches", 9, 1.75 * len(arrays), rows=len(arrays))
    for axes, array in zip(picture.axes, arrays, strict=True):
        access = _accesses(trace, array)[0]
        in_warp = access.threads // WARP == access.threads[0] // WARP
        lanes, addresses = access.threads[in_warp] % WARP, access.addresses[in_warp]
        touched, slot = np.unique(addresses // SECTOR, return_inverse=True)
        # Sectors are drawn side by side, with a gap wherever memory is skipped.
        lefts = np.arange(len(touched)) + 0.3 * np.cumsum(np.diff(touched, prepend=touched[0]) > 1)
        size = min(WARP / (lefts[-1] + 1), 8)
        lefts = lefts * size + (WARP - (lefts[-1] + 1) * size) / 2
        starts, width = lefts[slot] + addresses % SECTOR / SECTOR * size, access.width / SECTOR * size
        axes.bar(lefts, 0.6, size, align="edge", color=PALE)
        axes.bar(starts, 0.6, width, align="edge", color=ORANGE, edgecolor="white", linewidth=0.4)
        axes.bar(lefts, 0.6, size, align="edge", fill=False, edgecolor=GREY)
        axes.plot([lanes + 0.5, starts + width / 2], [1.8, 0.6], color=BLUE, linewidth=0.6)
        axes.bar(lanes + 0.5, 0.5, 0.9, bottom=1.8, color=BLUE)
        for lane in lanes:
            axes.text(lane + 0.5, 2.03, lane, ha="center", va="center", color="white", fontsize=7)
        axes.set(
            xlim=(-0.2, WARP + 0.2),
            xticks=[],
            yticks=[0.3, 2.05],
            yticklabels=["sectors", "lanes"],
            frame_on=False,
        )
        axes.tick_params(length=0)
        used, verb = len(np.unique(addresses)) * access.width, "store to" if access.is_store else "load from"
        count = f"{len(touched)} sector{'s' * (len(touched) != 1)}"
        title(axes, f"One {verb} {array}: {count}, {len(touched) * SECTOR} bytes moved, {used} used")
    return picture


def footprint(trace: Trace, *arrays: str) -> Picture:
    """How often the first block's threads touch each element of these pointer arguments."""
    is_vector = all(trace.arrays[array].ndim == 1 for array in arrays if array in trace.arrays)
    layout = (1.3 * len(arrays), len(arrays), 1) if is_vector else (2.9, 1, len(arrays))
    picture = Picture(f"elements of {', '.join(arrays)} that one block touches", 9, *layout)
    for axes, array in zip(picture.axes, arrays, strict=True):
        accesses = _accesses(trace, array)
        if array not in trace.arrays:
            raise ValueError(f"{array!r} is not an argument of the kernel.")
        data = trace.arrays[array]
        elements = [
            (a.offsets[:, None] + np.arange(0, a.width, data.itemsize)).ravel() // data.itemsize for a in accesses
        ]
        counts = np.bincount(np.concatenate(elements), minlength=data.size).reshape(-1, data.shape[-1])
        least, most = counts[counts > 0].min(), counts.max()
        colours = colormaps["Oranges"].with_extremes(bad=PALE)
        aspect = "auto" if is_vector else "equal"
        shown = counts
        for dimension, length in enumerate(counts.shape):  # a thin stripe must not fall between two pixels
            shown = np.maximum.reduceat(shown, np.arange(0, length, -(-length // _MOST_CELLS)), axis=dimension)
        style = {"vmin": -most, "vmax": 1.6 * most, "aspect": aspect, "interpolation": "nearest"}
        axes.imshow(np.ma.masked_equal(shown, 0), colours, extent=(0, counts.shape[1], len(counts), 0), **style)
        for axis in (axes.xaxis, axes.yaxis) if not is_vector else ():
            axis.set_major_locator(MaxNLocator(4, integer=True, steps=[1.6, 3.2, 6.4]))
        axes.ticklabel_format(style="plain")
        axes.yaxis.set_visible(not is_vector)
        times = "once" if most == 1 else f"{most} times" if least == most else f"{least} to {most} times"
        verb = "written" if all(access.is_store for access in accesses) else "read"
        title(axes, f"{array}: {np.count_nonzero(counts):,} elements, each {verb} {times}")
    return picture


def load_mix(traces: Mapping[str, Trace]) -> Picture:
    """Memory instructions for every 100 multiply-adds, for each of several traces."""
    picture = Picture("memory instructions for every 100 multiply-adds", 9, 1.1 + 0.4 * len(traces))
    (axes,) = picture.axes
    ends = np.zeros(len(traces))
    for kind, colour in (("global_loads", ORANGE), ("shared_stores", GREEN), ("shared_loads", BLUE)):
        counts = [200 * getattr(trace.total, kind).accesses / max(1, trace.total.flops) for trace in traces.values()]
        bars = axes.barh(list(traces), counts, 0.65, left=ends, color=colour, label=kind.replace("_", " "))
        ends += counts
    axes.bar_label(bars, [display.number(end) for end in ends], padding=4, fontsize=9)
    axes.set(xlim=(0, 1.08 * ends.max()), ylim=(len(traces) - 0.4, -0.6))
    picture.figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize=9)
    title(axes, "Loads and stores for every 100 multiply-adds, as the source has them")
    return picture


_ACTIVITIES = {
    ("global", False): ("loads global memory", ORANGE, 1.0),
    ("shared", True): ("stores shared memory", GREEN, 1.0),
    ("shared", False): ("reads shared memory and multiplies", BLUE, 3.0),
    ("global", True): ("stores global memory", GREY, 1.0),
}


def timeline(traces: Mapping[str, Trace]) -> Picture:
    """The order in which thread 0 does things, with the barriers between them. Lengths are not times."""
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
    axes.set(
        xticks=[],
        yticks=range(len(traces)),
        yticklabels=list(traces),
        ylim=(len(traces) - 0.4, -0.6),
        frame_on=False,
    )
    axes.tick_params(length=0)
    legend = [Patch(color=colour, label=label) for label, colour, _ in _ACTIVITIES.values()]
    legend.append(Patch(color="black", label="barrier"))
    picture.figure.legend(
        handles=legend, loc="outside lower center", ncols=5, frameon=False, fontsize=8, columnspacing=1
    )
    title(axes, "What one thread does, in order (the lengths are not times)")
    return picture
