"""Check what a picture was given, and pick from a trace the accesses that it shows."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from numbers import Integral

import numpy as np

from tensorcraft.common.hardware import WARP
from tensorcraft.kernel import Kernel
from tensorcraft.plots import omissions
from tensorcraft.sim.counters import LoggedAccess
from tensorcraft.trace import Trace

Traces = Trace | Mapping[str, Trace]
_PICTURE_OF = {"global": "sectors", "shared": "banks"}


def checked_trace(given: object) -> Trace:
    if isinstance(given, Trace):
        return given
    kernel, what = (given.name, "the kernel") if isinstance(given, Kernel) else ("kernel", type(given).__name__)
    raise TypeError(f"This picture takes a trace, not {what}. Make one with {kernel}.trace(grid, block, ...).")


def named_traces(given: Traces) -> dict[str, Trace]:
    if isinstance(given, list | tuple) or (isinstance(given, Mapping) and not given):
        raise TypeError('Give one trace, or several by name: {"before": first, "after": second}.')
    if isinstance(given, Mapping):
        return {str(name): checked_trace(trace) for name, trace in given.items()}
    return {checked_trace(given).name: given}


def check_index(name: str, value: object, count: int) -> None:
    if not isinstance(value, Integral) or not 0 <= int(value) < count:
        raise ValueError(f"{name} must be from 0 to {count - 1}, not {value!r}.")


def by_array(
    trace: Trace, names: Sequence[str], space: str | None = None, line: int | None = None, warp: int | None = None
) -> list[list[LoggedAccess]]:
    """The first block's accesses to each named array, or with no names to each array that it touches."""
    touched = {access.array: access.space for access in checked_trace(trace).accesses}
    if line is not None and not isinstance(line, Integral):
        raise TypeError(f"line must be a line's number, not {line!r}.")
    for name in names:
        if not isinstance(name, str):
            example = next(iter(touched), "x")
            raise TypeError(f'Give an array\'s name in the kernel, such as "{example}", not {type(name).__name__}.')
        if name not in touched and omissions.of_the_accesses(trace):
            raise ValueError(nothing_touched(trace, repr(name)))
        if name not in touched:
            raise ValueError(f"The first block does not touch {name!r}; it touches {', '.join(touched) or 'no array'}.")
        if space not in (None, touched[name]):
            raise ValueError(f"{name!r} is in {touched[name]} memory: use plots.{_PICTURE_OF[touched[name]]}.")
    groups: dict[tuple[str, str], list[LoggedAccess]] = {(name, touched[name]): [] for name in names}
    for access in trace.accesses if warp is None else requests_of_warp(trace, warp):
        if access.fault:
            continue
        if (not names or access.array in names) and space in (None, access.space) and line in (None, access.line):
            groups.setdefault((access.array, access.space), []).append(access)
    for (name, _), accesses in groups.items():
        if not accesses:
            raise ValueError(nothing_touched(trace, repr(name), line, warp))
    return list(groups.values())


def nothing_touched(trace: Trace, what: str, line: int | None = None, warp: int | None = None) -> str:
    who = "The first block" if warp is None else f"Warp {warp}"
    where = what if line is None else f"{what} on line {line}"
    if caveats := omissions.of_the_accesses(trace):
        return " ".join([f"{who} has no recorded access to {where}.", *caveats])
    return f"{who} does not touch {where}."


def requests(accesses: Iterable[LoggedAccess]) -> Iterator[LoggedAccess]:
    """Each access, split into one for each warp."""
    for access in accesses:
        for warp in np.unique(access.threads // WARP):
            yield _of_warp(access, warp)


def requests_of_warp(trace: Trace, warp: int) -> list[LoggedAccess]:
    """The faulty ones too."""
    check_index("warp", warp, checked_trace(trace).geometry.width // WARP)
    return [request for access in trace.log if (request := _of_warp(access, warp)).threads.size]


def _of_warp(access: LoggedAccess, warp: int) -> LoggedAccess:
    own = access.threads // WARP == warp
    values = access.values and access.values.of_lanes(own)
    return replace(
        access, threads=access.threads[own], offsets=access.offsets[own], addresses=access.addresses[own], values=values
    )
