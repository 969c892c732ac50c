"""Check one block's shared memory for races in place of a whole batch's.

The blocks of a batch usually run in lockstep: they make the same accesses to their shared memory, and have equal vector
clocks. Then the first block has a race if any has. Once the blocks differ, the others' shadow memory is filled in from
a log of the first one's accesses, and from then on all are checked.
"""

from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from tensorcraft.common.arrays import Array
from tensorcraft.sim.lanes import BulkLanes
from tensorcraft.sim.memory import Access, Region, RepeatedAccess
from tensorcraft.sim.order import EPOCH_SHIFT, Strength
from tensorcraft.sim.races import Race, RaceDetector

_MAX_LOGGED = 1024  # accesses to one array
_Kind = Literal["read", "write", "reduction", "completed write"]


class _Logged(NamedTuple):
    kind: _Kind
    access: Access
    strength: Strength
    stamps: Array  # of the first block's lanes
    agent_stamp: int | None


class LockstepRaceDetector(RaceDetector):
    """For a launch with vector clocks and no clusters."""

    def __init__(self, cell_size: int) -> None:
        super().__init__(cell_size, needs_clocks=True, cluster_size=1)
        self._bytes_per_cell = cell_size

    def start_batch(self, blocks: Array, width: int) -> None:
        super().start_batch(blocks, width)
        self._grid_blocks = blocks
        self._lane_offsets = width * np.arange(len(blocks))[:, None]
        self._logs: dict[Region, list[_Logged]] = {}
        self._out_of_step: set[Region] = set()

    def note_reader(self, access: Access, strength: Strength) -> None:
        super().note_reader(self._standing_for("read", access, strength), strength)

    def read(self, access: Access, strength: Strength) -> Race | None:
        return super().read(self._standing_for("read", access, strength), strength)

    def note_writer(self, access: Access, strength: Strength, stamp: int | None) -> None:
        super().note_writer(self._standing_for("completed write", access, strength, stamp), strength, stamp)

    def write(
        self, access: Access, strength: Strength, changes: Array, overwritten: Array | None, is_reduction: bool
    ) -> Race | None:
        # What these leave in shadow memory depends on their values.
        if strength == Strength.VOLATILE or (overwritten is not None and overwritten.any()):
            self._leave_lockstep(access.region)
        first = self._standing_for("reduction" if is_reduction else "write", access, strength)
        if first is access:
            return super().write(access, strength, changes, overwritten, is_reduction)
        by_block = changes.reshape(len(self._grid_blocks), -1)
        race = super().write(first, strength, np.any(by_block, axis=0), None, is_reduction)
        if race is None or not race.other_wrote:
            return race
        row = int(by_block[:, race.which].argmax())  # two writes race only in a block where their values differ
        other = race.other and race.other._replace(block=int(self._grid_blocks[row]))
        return replace(race, which=race.which + row * first.lanes.count, other=other)

    def _standing_for(self, kind: _Kind, access: Access, strength: Strength, agent_stamp: int | None = None) -> Access:
        """The first block's part of the access if that can stand for all, and else the whole."""
        region = access.region
        if region.space != "shared" or len(self._grid_blocks) == 1 or region in self._out_of_step:
            return access
        if len(self._logs.setdefault(region, [])) == _MAX_LOGGED:
            self._logs[region] = self._still_in_shadow_memory(self._logs[region])
            if len(self._logs[region]) > _MAX_LOGGED // 2:
                self._leave_lockstep(region)
                return access
        first = self._in_first_block(access) if self.clocks.blocks_are_alike() else None
        if first is None:
            self._leave_lockstep(region)
            return access
        self._logs[region].append(_Logged(kind, first, strength, self.clocks.stamps[0].copy(), agent_stamp))
        return first

    def _in_first_block(self, access: Access) -> Access | None:
        """None unless all the blocks make the same access."""
        blocks = len(self._grid_blocks)
        if isinstance(access, RepeatedAccess):
            return replace(access.first, line=access.line)
        if access.lanes.count % blocks:
            return None
        ids = access.lanes.ids.reshape(blocks, -1) - self._lane_offsets
        offsets = access.offsets.reshape(blocks, -1)
        width = self.clocks.stamps.shape[1]
        if ids[0].max() >= width or (ids != ids[0]).any() or (offsets != offsets[0]).any():
            return None
        return _like(access, BulkLanes((1, width), ids[0].copy()), offsets[0].copy())

    def _still_in_shadow_memory(self, log: list[_Logged]) -> list[_Logged]:
        """A write replaces the reads and writes of its cells, and a read replaces the same read by the same lanes."""
        is_rewritten = np.zeros(log[0].access.region.stride // self._bytes_per_cell, bool)
        later_reads = set()
        kept = []
        for entry in reversed(log):
            access = entry.access
            cells = access.cells(self._bytes_per_cell)
            read = (access.line, entry.strength, cells.tobytes(), access.lanes.ids.tobytes())
            is_replaced = is_rewritten[cells].all() or (entry.kind == "read" and read in later_reads)
            if entry.kind == "reduction" or not is_replaced:
                kept.append(entry)
            if entry.kind == "read":
                later_reads.add(read)
            elif entry.kind == "write":
                is_rewritten[cells] = True
        return kept[::-1]

    def _leave_lockstep(self, region: Region) -> None:
        """Repeat the logged accesses in the other blocks. Their races have been reported for the first."""
        self._out_of_step.add(region)
        clocks, present = self.clocks, self.clocks.stamps
        for kind, first, strength, stamps, agent_stamp in self._logs.pop(region, []):
            lanes = BulkLanes(present.shape, (first.lanes.ids + self._lane_offsets[1:]).reshape(-1))
            access = _like(first, lanes, np.tile(first.offsets, len(present) - 1))
            clocks.stamps = stamps + (np.arange(len(present))[:, None] << EPOCH_SHIFT)
            if kind == "read":
                super().note_reader(access, strength)
            elif kind == "completed write":
                super().note_writer(access, strength, agent_stamp)
            else:
                super().write(access, strength, np.ones(lanes.count, bool), None, is_reduction=kind == "reduction")
        clocks.stamps = present


def _like(access: Access, lanes: BulkLanes, offsets: Array) -> Access:
    return Access(access.region, lanes, offsets, access.item_size, access.count, access.line, access.span)
