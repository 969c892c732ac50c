"""Record what some blocks execute, by PTX instruction, for the performance model in tensorcraft/perf."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from tensorcraft.common.arrays import Array
from tensorcraft.common.hardware import SECTOR, WARP
from tensorcraft.sim.lanes import IDLE_LANE, BulkLanes, Lanes
from tensorcraft.sim.linked import Instruction
from tensorcraft.sim.memory import Access, Region

# A site keeps the addresses of its first executions, and then of ever fewer: about this many in each doubling.
_KEPT_EXECUTIONS = 4
_COST_OF_A_SECTOR = 500  # in a stream, so that the budget limits the recording's memory too


@dataclass(eq=False)
class Site:
    """The loads, or the stores, that one PTX instruction makes in one array."""

    instruction: Instruction
    region: Region
    is_store: bool
    is_bulk: bool  # made by the TMA or by a `wgmma`, and not by the lanes of a warp
    width: int  # bytes for each lane
    executions: int = 0
    requests: int = 0  # one for each warp of an execution
    bytes: int = 0  # in global memory, or of bulk accesses
    addresses: list[Array] = field(default_factory=list)  # of some requests, each a row of 32

    @property
    def keeps_next_addresses(self) -> bool:
        interval = (self.executions // _KEPT_EXECUTIONS) | 1  # odd, so that it does not keep step with a loop
        return not self.is_bulk and self.executions % interval == 0


@dataclass
class Stream:
    """The sectors of global memory that one block asks for, in order. Each execution has an entry in both lists."""

    sites: list[Site] = field(default_factory=list)
    sectors: list[Array] = field(default_factory=list)


class Recording:
    def __init__(self) -> None:
        self.instruction: Instruction  # the one that is accessing memory now
        self.sites: dict[tuple[int, Region, bool], Site] = {}  # by the PTX line, the array and `is_store`
        self.streams: defaultdict[int, Stream] = defaultdict(Stream)  # by block
        self.copy_barriers: set[int] = set()  # the addresses of the mbarriers that TMA loads signal
        self._shared_sites: dict[int, Site] = {}  # by the PTX line
        self._cost = 0
        self._batches: list[dict[int, Array]] = []
        self._sizes: list[tuple[int, int]] = []

    def start_batch(self, blocks: Array, width: int) -> None:
        self._blocks = blocks.tolist()
        self._sizes.append((len(blocks), width // WARP))
        self._batches.append({})

    def take_cost(self) -> int:
        """What has been recorded since the last call costs this much of the launch's budget."""
        cost, self._cost = self._cost, 0
        return cost

    def executed(self, rank: int, lanes: Lanes) -> None:
        """These lanes run the basic block of this rank."""
        if rank not in self._batches[-1]:
            self._batches[-1][rank] = np.zeros((2, *self._sizes[-1]), np.int64)
        warp_counts, lane_counts = self._batches[-1][rank]
        warp_counts += lanes.warp_bits != 0
        lane_counts += np.bitwise_count(lanes.warp_bits)

    def counts(self, ranks: int) -> tuple[Array, Array]:
        """How often each warp ran each basic block, and the same summed over its lanes: (ranks, blocks, warps)."""
        parts = [np.zeros((2, ranks, *size), np.int64) for size in self._sizes]
        for part, batch in zip(parts, self._batches, strict=True):
            for rank, counts in batch.items():
                part[:, rank] = counts
        warp_counts, lane_counts = np.concatenate(parts, axis=2)
        return warp_counts, lane_counts

    def access(self, access: Access, is_store: bool) -> None:
        region, lanes = access.region, access.lanes
        if region.space not in ("global", "shared"):
            return
        key = (self.instruction.ptx_line, region, is_store)
        if key not in self.sites:
            self.sites[key] = Site(self.instruction, region, is_store, isinstance(lanes, BulkLanes), access.width)
        site = self.sites[key]
        addresses = access.offsets + region.base
        site.bytes += lanes.count * access.width
        site.requests += 1 if site.is_bulk else lanes.warps
        if site.keeps_next_addresses:
            by_warp = lanes.spread(addresses, fill=IDLE_LANE).reshape(-1, WARP)
            site.addresses.append(by_warp[lanes.warp_bits.reshape(-1) != 0])
        site.executions += 1
        if region.space == "global":
            self._extend_streams(site, addresses // SECTOR, lanes.rows)
        elif "shared" in self.instruction.opcode:
            self._shared_sites[self.instruction.ptx_line] = site

    def counted_without_addresses(self, lanes: Lanes) -> bool:
        """Count an access to shared memory whose addresses would not be kept, to save working them out."""
        site = self._shared_sites.get(self.instruction.ptx_line)
        if site is None or site.keeps_next_addresses:
            return False
        site.executions += 1
        site.requests += lanes.warps
        return True

    def _extend_streams(self, site: Site, sectors: Array, rows: Array) -> None:
        """`rows` has the position in the batch of each lane's block, in rising order."""
        is_new = np.ones(len(sectors), bool)
        is_new[1:] = (sectors[1:] != sectors[:-1]) | (rows[1:] != rows[:-1])
        sectors = sectors[is_new]
        self._cost += _COST_OF_A_SECTOR * len(sectors)
        starts = rows[is_new].searchsorted(np.arange(len(self._blocks) + 1)).tolist()
        for block, start, end in zip(self._blocks, starts, starts[1:], strict=False):
            if end > start:
                self.streams[block].sites.append(site)
                self.streams[block].sectors.append(sectors[start:end])
