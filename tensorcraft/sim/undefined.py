"""Origin tracking (taint tracking) for uninitialized values.

Reading an uninitialized value is harmless until it decides a branch or an address, or reaches global memory. For
example, a tile at the edge of a matrix may hold uninitialized values on which no stored result depends. So each lane of
each register, and each cell of memory, carries an origin, which flows from an instruction's inputs to its results:

    0                        the value is defined
    UNSET                    it was never written, and no line has used it yet
    the next 16 numbers      it is the result of a `wgmma` in flight; the number gives that one's group, modulo 16
    _FIRST_FINDING and up    it is uninitialized; the number selects the finding to report if the value ever matters

Where origins meet in one result, the largest wins.
"""

import numpy as np

from tensorcraft.common.arrays import UNSIGNED, Array
from tensorcraft.common.division import cdiv
from tensorcraft.findings import Finding
from tensorcraft.sim.lanes import Lanes
from tensorcraft.sim.memory import Access, Region, RepeatedAccess

UNSET = 1
_FIRST_IN_FLIGHT = UNSET + 1
_IN_FLIGHT_GROUPS = 16
_FIRST_FINDING = _FIRST_IN_FLIGHT + _IN_FLIGHT_GROUPS
_DEFINED_CELL = 0 ^ UNSET  # how shadow memory stores the origin 0
_MOST_PADDING_BYTES = 15  # in a row, in a struct that is aligned to 16 bytes

# By the source of the uninitialized value.
_ADVICE = {
    "register": "C++ does not zero a variable: write `float sum = 0.0f;`, and set it on every path.",
    "shared": "Shared memory starts uninitialized. Every element that is used must be written first, also at "
    "the edges: store 0 there, and do not let those threads return early.",
    "local": "C++ does not zero an array: write `float acc[4] = {};`. If other threads fill it, make it `__shared__`.",
    "global": "An output starts uninitialized, so write each element before it is read, the zeros too. Add up in a "
    "variable and store it once, instead of `+=` on memory.",
    "wgmma": "Commit it, and wait for its group before using the accumulators: `tc::wgmma_wait<0>()`, or in PTX "
    "`wgmma.wait_group`.",
    "shuffle": "A shuffle can read only from a lane that exists and takes part in it.",
}


class Origins:
    """The origins of all registers and all memory of a launch. In place of an array, None means "all defined"."""

    def __init__(self, cell_size: int) -> None:
        self._cell_size = cell_size
        self._findings: list[Finding] = []
        self._numbers: dict[tuple[int, str], int] = {}  # the origin for each line and source
        self.registers: dict[int, Array] = {}  # by slot; a register that is defined in all lanes has no entry
        # Shadow memory holds `origin ^ UNSET` for each cell, so that a new array of zeros means "never written".
        self._shadows: dict[Region, Array] = {}
        # For a shared array: the cells that are known to be defined in every block of the batch.
        self._defined_in_all: dict[Region, Array] = {}

    def start_batch(self, unset_registers: list[int]) -> None:
        self.registers = dict.fromkeys(unset_registers, np.full((1, 1), UNSET, np.uint16))
        self._shadows = {region: shadow for region, shadow in self._shadows.items() if region.space == "global"}
        self._defined_in_all = {}

    def number(self, line: int, source: str, message: str, name: str = "") -> int:
        """The origin for uninitialized values that enter on this line, from this source and array `name`."""
        key = (line, source + name)
        if key not in self._numbers:
            self._numbers[key] = _FIRST_FINDING + len(self._findings)
            self._findings.append(Finding("uninitialized", line, message, _ADVICE[source]))
        return self._numbers[key]

    def findings(self, origins: Array) -> list[Finding]:
        return [self._findings[number - _FIRST_FINDING] for number in np.unique(origins) if number >= _FIRST_FINDING]

    def of(self, slots: list[int], lanes: Lanes, used_on: int | None) -> Array | None:
        """The origins of a result that is computed from these registers; None if it is defined in all lanes.

        `used_on` is the line to blame for using a value that is unset or in flight. A plain copy passes None, because
        the compiler attributes copies to lines of its own choice.
        """
        merged = None
        for slot in slots:
            if (origins := self.registers.get(slot)) is not None:
                merged = origins if merged is None else np.maximum(merged, origins)
        if merged is None:
            return None
        merged = merged * lanes.mask  # clears the origins of inactive lanes
        if not merged.any():
            return None
        if used_on is not None:
            unset = merged == UNSET
            if unset.any():
                merged[unset] = self._unset_variable(used_on)
            in_flight = _is_in_flight(merged)
            if in_flight.any():
                message = "A result of `wgmma` is used while it is still being computed."
                merged[in_flight] = self.number(used_on, "wgmma", message)
        return merged

    def mark_running(self, origins: Array | None, committed: Array, line: int) -> Array:
        """The origins of the accumulators of a `wgmma` that has just been issued, given the origins of its inputs.

        `committed` is the number of groups that each lane has committed, and so the number of this `wgmma`'s group.
        """
        in_flight = (_FIRST_IN_FLIGHT + committed % _IN_FLIGHT_GROUPS).astype(np.uint16)
        if origins is None:
            return in_flight
        unset = origins == UNSET
        if unset.any():
            origins = np.where(unset, np.uint16(self._unset_variable(line)), origins)
        return np.where(origins >= _FIRST_FINDING, origins, in_flight)

    def _unset_variable(self, line: int) -> int:
        return self.number(line, "register", "A variable is used before it is given a value.")

    def finish_running(self, lanes: Lanes, committed: Array, still_running: int) -> None:
        """At a `wgmma.wait_group`, the results of all but the latest `still_running` groups become defined."""
        if not self.registers:
            return
        origins = np.stack([lanes.expand(of_register) for of_register in self.registers.values()])
        group = origins.astype(np.int32) - _FIRST_IN_FLIGHT
        age = (committed - group) % _IN_FLIGHT_GROUPS  # 1 for the latest committed group
        origins[lanes.mask & _is_in_flight(origins) & (age > still_running)] = 0
        self.registers = {slot: left for slot, left in zip(self.registers, origins, strict=True) if left.any()}

    def assign(self, slot: int, origins: Array | None, only: Lanes | None) -> None:
        """Set a register's origins. If `only` is given, the other lanes keep theirs."""
        if only is not None and (origins is not None or slot in self.registers):
            merged = np.where(only.mask, 0 if origins is None else origins, self.registers.get(slot, 0))
            origins = merged.astype(np.uint16) if merged.any() else None
        if origins is None:
            self.registers.pop(slot, None)
        else:
            self.registers[slot] = origins

    def load(self, access: Access) -> Array | None:
        """The origins of the items that a load reads, in the shape (lanes, items)."""
        if self._is_known_to_be_defined(access):
            return None
        cells = access.take(self._shadow_rows(access))
        if (cells == _DEFINED_CELL).all():
            self._note_as_defined(access)
            return None
        # A word that is only partly uninitialized, such as a padded struct or a last FP16 pair, counts as defined.
        origins = (cells ^ UNSET).reshape(len(cells), access.count, -1).min(axis=2)
        unset = origins == UNSET
        if unset.any():
            which, item = np.argwhere(unset)[0]
            offset = int(access.offsets[which] + item * access.item_size)
            element = access.region.name_element(offset, access.item_size)
            message = f"This line reads elements of {access.region.name} that nothing has written, such as {element}."
            origins[unset] = self.number(access.line, access.region.space, message, access.region.name)
        return origins

    def store(self, access: Access, origins: Array | None) -> None:
        """Put the origins of stored items in shadow memory."""
        if origins is not None:
            self._defined_in_all.pop(access.region, None)
            cells = np.repeat(origins, access.item_size // self._cell_size, axis=1) ^ UNSET
            access.put(self._shadow_rows(access), cells)
        elif not self._is_known_to_be_defined(access):
            access.put(self._shadow_rows(access), np.array(_DEFINED_CELL, np.uint16))
            self._note_as_defined(access)

    def _is_known_to_be_defined(self, access: Access) -> bool:
        if access.region.initialized and access.region not in self._shadows:
            return True
        known = self._defined_in_all.get(access.region)
        if known is None or not isinstance(access, RepeatedAccess):
            return False
        return bool(access.first.take(known.reshape(-1, access.width // self._cell_size)).all())

    def _note_as_defined(self, access: Access) -> None:
        if isinstance(access, RepeatedAccess):
            if access.region not in self._defined_in_all:
                self._defined_in_all[access.region] = np.zeros(access.region.stride // self._cell_size, bool)
            known = self._defined_in_all[access.region]
            access.first.put(known.reshape(-1, access.width // self._cell_size), np.array(True))

    def _shadow_rows(self, access: Access) -> Array:
        """The region's shadow memory, viewed as rows that are as wide as one lane's access."""
        return self._shadow(access.region).reshape(-1, access.width // self._cell_size)

    def _shadow(self, region: Region) -> Array:
        if region not in self._shadows:
            self._shadows[region] = self._new_shadow(region)
        return self._shadows[region]

    def _new_shadow(self, region: Region) -> Array:
        shadow = np.zeros(max(region.data.size, region.stride) // self._cell_size, np.uint16)
        if region.initialized:
            shadow[:] = _DEFINED_CELL
        elif region.written is not None and region.written.any():
            written_bytes = np.zeros(shadow.size * self._cell_size, bool)
            written_bytes[: region.size] = _repeated(region.written.reshape(-1), region.item_size or 1)
            np.multiply(written_bytes.view(UNSIGNED[self._cell_size]) != 0, np.uint16(_DEFINED_CELL), out=shadow)
        return shadow

    def copy_cells(self, region: Region, cells: slice, chosen: Array) -> Array | None:
        """Some of a region's shadow memory, for `set_cells` in another process. None if all those cells are defined."""
        copied = self._shadows[region][cells][chosen] if region in self._shadows else None
        return None if copied is None or (copied == _DEFINED_CELL).all() else copied

    def set_cells(self, region: Region, cells: slice, chosen: Array, copied: Array | None) -> None:
        if copied is not None or not region.initialized or region in self._shadows:
            self._shadow(region)[cells][chosen] = _DEFINED_CELL if copied is None else copied

    @property
    def count(self) -> int:
        """How many origins have been numbered."""
        return _FIRST_FINDING + len(self._findings)

    def has_later(self, copied: Array, count: int) -> bool:
        """Whether these cells have an origin that was numbered after the first `count`."""
        return bool((copied ^ UNSET).max() >= count)

    def write_back(self) -> list[Finding]:
        """At the end of a launch, note in each allocation of the heap which of its bytes now have a value.

        Return the findings for the uninitialized values that were stored there, and that cannot be a struct's padding.
        """
        findings = []
        for region, shadow in self._shadows.items():
            if region.allocation and not region.allocation.is_freed and "writes" in region.uses:
                cells = shadow[: cdiv(region.size, self._cell_size)]
                is_defined = cells == _DEFINED_CELL
                mask = None if is_defined.all() else _repeated(is_defined, self._cell_size)[: region.size]
                region.allocation.written = mask
                if cells.max(initial=0) <= _DEFINED_CELL:
                    continue
                stored = np.flatnonzero((cells ^ UNSET) >= _FIRST_FINDING)
                if is_defined.any():
                    run = _MOST_PADDING_BYTES // self._cell_size
                    stored = stored[run:][stored[run:] - stored[:-run] == run]
                findings += self.findings(cells[stored] ^ UNSET)
        return findings


def _repeated(mask: Array, times: int) -> Array:
    """`mask.repeat(times)`, but many times as fast if a word has that many bytes."""
    if times not in UNSIGNED:
        return mask.repeat(times)
    return np.asarray(mask * np.ones(times, bool).view(UNSIGNED[times])).view(bool)


def _is_in_flight(origins: Array) -> Array:
    return (origins >= _FIRST_IN_FLIGHT) & (origins < _FIRST_FINDING)
