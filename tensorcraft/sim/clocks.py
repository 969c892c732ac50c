"""Happens-before from vector clocks, by the PTX memory model.

Each thread has a logical time, its tick, which advances whenever it releases something. A vector clock holds a tick for
every thread, and so stands for a set of accesses: those that each thread made up to that tick.

A thread carries several clocks, which together are its view. A barrier passes on the whole view. A flag in memory takes
three steps, and so needs the further clocks:

    writer   fence          what happens before the writer is now FENCED
             strong write   the flag holds what is FENCED
    reader   strong read    what the flag holds is now OBSERVED
             fence          what is OBSERVED now happens before the reader

A fence and a flag work only among the threads of their scope, so those two clocks exist once for each scope.

Each operation takes all the lanes of an instruction at once, and works once for each distinct view among them.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, reduce

import numpy as np

from tensorcraft.common.arrays import Array
from tensorcraft.common.hardware import WARP
from tensorcraft.sim.lane_groups import LaneGroups, numbered
from tensorcraft.sim.lanes import Lanes
from tensorcraft.sim.order import (
    EPOCH_BITS,
    EPOCH_SHIFT,
    LANE_BITS,
    TICK_SHIFT,
    WARP_BITS,
    Strength,
    make_stamps,
    thread_of,
    tick_of,
    warp_groups,
)
from tensorcraft.sim.values import Unsupported
from tensorcraft.sim.vector_clocks import (
    Clock,
    Ticks,
    TickTable,
    Tree,
    as_array,
    as_tree,
    join_clocks,
    join_parts,
    ticks_in,
)

View = tuple[Clock, ...]
# What a flag holds: for a clock of the reader's view, and the block or cluster that may read it, what to add to it.
Flag = dict[tuple[int, int], Tree]

# The places of the clocks in a view.
_SCOPES = (Strength.BLOCK, Strength.CLUSTER, Strength.DEVICE)
_BEFORE = 0  # what happens before the thread's present
_PROXY_FENCED = 1  # what a proxy fence has made visible to TMA and `wgmma`
_FENCED = dict(zip(_SCOPES, (2, 3, 4), strict=True))
_OBSERVED = dict(zip(_SCOPES, (5, 6, 7), strict=True))  # these have only a remote part
_SEEN = (_BEFORE, *_OBSERVED.values())
_PLACES_WITH_OWN_TICKS = 5
_EMPTY_CLOCK = Clock()
EMPTY_VIEW: View = (_EMPTY_CLOCK,) * 8

# An asynchronous copy belongs to no thread. Its writes are made by an agent, and each mbarrier has one. They go to
# shared memory, so the agent is always of the cluster that asks about them, and its stamps need not name a block.
AGENTS = 256  # in each cluster
NO_BLOCK = -1
_AGENT_SERIAL = EPOCH_BITS >> EPOCH_SHIFT
_AGENT_STAMPS = make_stamps(_AGENT_SERIAL, np.arange(AGENTS)).tolist()

_SPARE_VIEWS = 1024  # unused views are dropped when there are this many
_CACHED_VIEWS = 1 << 10
_COST_OF_A_JOIN = 20_000
_COST_OF_A_REPEATED_JOIN = 2_000  # whose result is that of another group of lanes
_EVERYWHERE = 0  # in a flag's key, in place of a block or a cluster


@lru_cache(_CACHED_VIEWS)
def join(first: View, second: View) -> View:
    pairs = zip(first, second, strict=True)
    return _simplified([own if other is _EMPTY_CLOCK else join_clocks(own, other) for own, other in pairs])


def _extended(view: View, additions: Iterable[tuple[int, Clock]]) -> View:
    """The view, with each clock joined to the one in its place."""
    clocks = list(view)
    for place, clock in additions:
        clocks[place] = join_clocks(clocks[place], clock)
    return _simplified(clocks)


def _simplified(clocks: list[Clock]) -> View:
    """Drop what is observed if it happens before anyway. After a barrier of the grid, all views are then equal."""
    before = clocks[_BEFORE].remote
    for place in _OBSERVED.values():
        observed = clocks[place].remote
        if not observed or (before and join_parts(before, observed) == before):
            clocks[place] = _EMPTY_CLOCK
    return tuple(clocks)


def _scopes_within(scope: Strength) -> tuple[Strength, ...]:
    return _SCOPES[: scope - Strength.BLOCK + 1]


@lru_cache(_CACHED_VIEWS)
def _with_agent(view: View, columns: int, column: int, tick: int) -> View:
    ticks = np.zeros(columns, np.int32)
    ticks[column] = tick
    return _extended(view, [(_BEFORE, Clock(ticks.tobytes()))])


@lru_cache(_CACHED_VIEWS)
def _reaches_any(known: Ticks, moments: Ticks) -> bool:
    return bool(known) and bool(((as_array(moments) > 0) & (as_array(moments) <= as_array(known))).any())


class ClockOrder:
    """A stamp's epoch holds the serial number of its block, so that stamps stay valid from one batch to the next."""

    thread_bits = EPOCH_BITS | WARP_BITS | LANE_BITS
    _local_rows: Array

    def __init__(self, cluster_size: int) -> None:
        self._cluster_size = cluster_size
        # By serial number. None has the number 0, so that no stamp is 0, and dividing one gives its cluster's number.
        self._blocks = [NO_BLOCK] * cluster_size
        self.cost = 0  # of work that an instruction's weight does not cover, in the units of the budget

    def start_batch(self, blocks: Array, width: int) -> None:
        """A batch has whole clusters, one after another."""
        self._width = width
        self._cluster_lanes = self._cluster_size * width
        self._first_serial = len(self._blocks)
        self._blocks += blocks.tolist()
        if len(self._blocks) > _AGENT_SERIAL:
            raise Unsupported("so many blocks of a kernel with fences or mbarriers")
        serials = self._first_serial + np.arange(len(blocks), dtype=np.int64)
        self.stamps = make_stamps(serials[:, None], np.arange(width)) | (1 << TICK_SHIFT)
        # For each lane: the number of its cluster, and its column in that cluster's ticks.
        self._clusters = np.repeat(serials // self._cluster_size, width)
        self._columns = np.arange(self.stamps.size, dtype=np.int32) % self._cluster_lanes
        self._column_count = self._cluster_lanes + AGENTS
        self._agent_ticks: dict[tuple[int, int], int] = {}
        # Lanes with equal views share one: that of a lane is `_views[_view_index[lane]]`. So that they can, the lane's
        # own entry in each clock is kept apart.
        self._keep_views([EMPTY_VIEW])
        self._view_index = np.zeros(self.stamps.size, np.int64)
        self._own_ticks = np.zeros((_PLACES_WITH_OWN_TICKS, self.stamps.size), np.int32)
        self._own_ticks[_BEFORE] = 1
        self._places_in_use = 1  # the own ticks in the later places are all 0
        self._are_alike: bool | None = True  # None after a change, until `blocks_are_alike` has looked again

    # Barriers

    def release(self, groups: LaneGroups, relaxed: bool = False) -> list[View]:
        """The view that each group passes on as it arrives at a barrier. It does not cover the later accesses.

        A `relaxed` arrival passes on only what a fence has released before it.
        """
        views = self._views_with_own_ticks(groups)
        self._advance(groups.ids)
        return [(view[_FENCED[Strength.BLOCK]], *view[1:]) for view in views] if relaxed else views

    def acquire(self, groups: LaneGroups, views: Sequence[View]) -> None:
        """The lanes of each group add its view to their own."""
        numbers: dict[View, int] = {}
        choices = groups.for_each_lane([numbers.setdefault(view, len(numbers)) for view in views])
        distinct = list(numbers)
        least_cost = self.cost + _COST_OF_A_REPEATED_JOIN * len(views)
        self._change_views(groups.ids, lambda own, choice: join(own, distinct[choice]), choices)
        self.cost = max(self.cost, least_cost)

    def release_agent(self, block: int, agent: int, view: View) -> tuple[int, View]:
        """The stamp for an asynchronous copy's write to a block of the batch, and the view extended to cover it."""
        key = (block // self._cluster_size, agent)
        tick = self._agent_ticks[key] = self._agent_ticks.get(key, 0) + 1
        stamp = _AGENT_STAMPS[agent] | (tick << TICK_SHIFT)
        return stamp, _with_agent(view, self._column_count, self._cluster_lanes + agent, tick)

    def synchronize(self, ids: Array, keys: Array) -> None:
        """Act as a barrier among the lanes that have the same key."""
        groups = LaneGroups(ids, keys)
        self._set_views(groups, self._views_with_own_ticks(groups))
        self._own_ticks[_BEFORE + 1 : self._places_in_use, ids] = 0  # they are in the views now
        self._advance(ids)

    def block_barrier(self, lanes: Lanes, live: Lanes) -> None:
        """A thread that has exited counts as arrived."""
        ids = np.flatnonzero(lanes.mask | (lanes.blocks[:, None] & ~live.mask))
        self.synchronize(ids, ids // self._width)

    def warp_barrier(self, lanes: Lanes, members: Array, live: Lanes) -> None:
        """`members` has each lane's mask. A lane of the mask that has exited counts as arrived."""
        masks = lanes.pick(members)
        keys = warp_groups(lanes.ids, masks)
        groups = LaneGroups(lanes.ids, keys)
        first = groups.positions[groups.starts]
        warps = lanes.ids[first] // WARP
        exited_bits = masks[first] & ~live.warp_bits.reshape(-1)[warps]
        group, lane = np.nonzero((exited_bits[:, None] >> np.arange(WARP)) & 1)
        self.synchronize(np.append(lanes.ids, warps[group] * WARP + lane), np.append(keys, keys[first][group]))

    def share_in_warps(self, lanes: Lanes) -> None:
        """At a shuffle or a vote, the lanes learn what others have acquired. Their own accesses stay unordered."""
        ids = lanes.ids
        warps = ids // WARP
        disagrees = (np.diff(self._view_index[ids]) != 0) & (np.diff(warps) == 0)
        if disagrees.any():
            chosen = np.isin(warps, warps[1:][disagrees])
            groups = LaneGroups(ids[chosen], warps[chosen])
            views = self._joined_views(groups)
            self._charge(views)
            self._set_views(groups, views)

    # Fences and flags

    def acquire_fence(self, ids: Array, scope: Strength) -> None:
        places = [_OBSERVED[inner] for inner in _scopes_within(scope)]
        self._change_views(ids, lambda view, _: _extended(view, [(_BEFORE, view[place]) for place in places]))

    def release_fence(self, ids: Array, scope: Strength) -> None:
        self._remember_present(ids, [_FENCED[inner] for inner in _scopes_within(scope)])

    def proxy_fence(self, ids: Array) -> None:
        self._remember_present(ids, [_PROXY_FENCED])

    def have_fenced(self, ids: Array) -> Array:
        """For each lane, whether a strong write of it would publish anything."""
        place = _FENCED[Strength.BLOCK]
        by_view = np.array([any(view[place]) for view in self._views])
        return by_view[self._view_index[ids]] | (self._own_ticks[place, ids] > 0)

    def published_by(self, groups: LaneGroups, scope: Strength, is_release: bool) -> list[Flag]:
        """What the strong write of each group, which is of one block, adds to its flag. A release needs no fence."""
        views = self._views_with_own_ticks(groups)
        self.cost += (_COST_OF_A_JOIN - _COST_OF_A_REPEATED_JOIN) * (len(views) - len(set(views)))
        if is_release:
            self._advance(groups.ids)
        flags = []
        for view, lane in zip(views, groups.first_ids.tolist(), strict=True):
            clocks = {(_PROXY_FENCED, _EVERYWHERE): view[_PROXY_FENCED]}
            for inner in _scopes_within(scope):
                clocks[_OBSERVED[inner], self._instance(inner, lane)] = view[_BEFORE if is_release else _FENCED[inner]]
            cluster = self._cluster_of(lane)
            flags.append({key: as_tree(clock, cluster) for key, clock in clocks.items() if any(clock)})
        return flags

    def observed_in(self, flag: Flag, lane: int, scope: Strength, is_acquire: bool) -> View:
        """What a lane acquires by reading a flag. An acquire needs no fence after it."""
        clocks = list(EMPTY_VIEW)
        if tree := flag.get((_PROXY_FENCED, _EVERYWHERE)):
            clocks[_PROXY_FENCED] = Clock(remote=tree)
        for inner in _scopes_within(scope):
            if tree := flag.get((_OBSERVED[inner], self._instance(inner, lane))):
                place = _BEFORE if is_acquire else _OBSERVED[inner]
                clocks[place] = Clock(remote=join_parts(tree, clocks[place].remote))
        return tuple(clocks)

    # Questions

    def unordered(self, earlier: Array, ids: Array, strength: Strength) -> Array:
        """Whether each `earlier` stamp fails to happen before an access of the matching lane in `ids`."""
        bypasses_cache = strength >= Strength.UNCACHED
        return self._uncovered(earlier, ids, _SEEN if bypasses_cache else (_BEFORE,))

    def lacks_proxy_fence(self, earlier: Array, ids: Array) -> Array:
        return self._uncovered(earlier, ids, (_PROXY_FENCED,))

    def blocks_are_alike(self) -> bool:
        """Whether the same accesses would be ordered in the same way within each block of the batch."""
        if self._are_alike is None:
            tables = (self._view_index, *self._own_ticks[: self._places_in_use])
            self._are_alike = all((table[self._width :] == table[: -self._width]).all() for table in tables)
            # A remote part names blocks, so it may order the accesses of one and not of another.
            views = (self._views[index] for index in set(self._view_index[: self._width].tolist()))
            self._are_alike &= not any(clock.remote for view in views for clock in view)
        return self._are_alike

    def moments(self, groups: LaneGroups) -> list[Ticks]:
        """The present ticks of each group's lanes."""
        return groups.map(
            self._as_ticks, np.stack([self._columns[groups.ids], self._own_ticks[_BEFORE, groups.ids]], 1)
        )

    def has_seen_any(self, view: View, lane: int, moments: Ticks) -> bool:
        """Whether the view of a lane covers any of these moments of its own cluster."""
        if _reaches_any(view[_BEFORE].local, moments):
            return True
        return any(_reaches_any(ticks_in(view[place].remote, self._cluster_of(lane)), moments) for place in _SEEN)

    def narrowest_scope(self, earlier: Array, ids: Array) -> Array:
        """For each stamp and lane, the narrowest scope that includes both threads."""
        serials = earlier >> EPOCH_SHIFT
        same_block = serials == self._first_serial + ids // self._width
        same_cluster = (serials // self._cluster_size == self._clusters[ids]) | (serials == _AGENT_SERIAL)
        same_cluster &= self._cluster_size > 1
        return np.select([same_block, same_cluster], [Strength.BLOCK, Strength.CLUSTER], Strength.DEVICE)

    def block_of(self, stamp: int) -> int:
        """The block in the grid that made a stamp, or NO_BLOCK for an agent."""
        serial = stamp >> EPOCH_SHIFT
        return NO_BLOCK if serial == _AGENT_SERIAL else self._blocks[serial]

    def _uncovered(self, earlier: Array, ids: Array, places: tuple[int, ...]) -> Array:
        """Whether each stamp is covered by none of these clocks of the matching lane."""
        ticks, serials, columns = tick_of(earlier), earlier >> EPOCH_SHIFT, thread_of(earlier)
        own_clusters, indices = self._clusters.take(ids), self._view_index.take(ids)
        clusters = serials
        if self._cluster_size > 1:
            clusters = serials // self._cluster_size
            columns += np.where(serials == _AGENT_SERIAL, 0, (serials - clusters * self._cluster_size) * self._width)
        if self._agent_ticks:
            is_agent = serials == _AGENT_SERIAL
            clusters = np.where(is_agent, own_clusters, clusters)
            columns += is_agent * self._cluster_lanes
        is_local = clusters == own_clusters
        known = self._table.at(self._local_rows[places[0]].take(indices), columns) * is_local
        uncovered = known < ticks
        if not uncovered.any():
            return uncovered
        is_own = is_local & (columns == self._columns.take(ids))
        uncovered &= ~is_own | (self._own_ticks[places[0]].take(ids) < ticks)
        rest = np.flatnonzero(uncovered)
        if len(rest):
            uncovered[rest] = self._remote_ticks(indices[rest], clusters[rest], columns[rest], places) < ticks[rest]
        return uncovered

    def _remote_ticks(self, indices: Array, clusters: Array, columns: Array, places: tuple[int, ...]) -> Array:
        """The largest tick that these clocks of each view have in their remote parts, for one thread each."""
        pairs, numbers = numbered(indices * _AGENT_SERIAL + clusters)
        table = TickTable(self._column_count)
        rows = []
        for pair in pairs:
            index, cluster = divmod(pair, _AGENT_SERIAL)
            trees = (tree for place in places if (tree := self._views[index][place].remote))
            rows.append(table.row_of(reduce(join_parts, (ticks_in(tree, cluster) for tree in trees), b"")))
        return table.at(np.array(rows)[numbers], columns)

    def _cluster_of(self, lane: int) -> int:
        return (self._first_serial + lane // self._width) // self._cluster_size

    def _instance(self, scope: Strength, lane: int) -> int:
        """A number for the block or the cluster of a lane."""
        if scope == Strength.DEVICE:
            return _EVERYWHERE
        return self._cluster_of(lane) if scope == Strength.CLUSTER else self._first_serial + lane // self._width

    def _remember_present(self, ids: Array, places: list[int]) -> None:
        """Add all that happens before these lanes' present to further clocks of their views."""
        self._change_views(ids, lambda view, _: _extended(view, [(place, view[_BEFORE]) for place in places]))
        self._own_ticks[np.ix_(np.array(places), ids)] = self._own_ticks[_BEFORE, ids]
        self._places_in_use = max(self._places_in_use, max(places) + 1)
        self._advance(ids)

    def _advance(self, ids: Array) -> None:
        self._are_alike = None
        advances = np.zeros(self.stamps.size, bool)
        advances[ids] = True
        self._own_ticks[_BEFORE] += advances
        # A new array, because the race detector's deferred reads still refer to the old one.
        self.stamps = self.stamps + advances.reshape(self.stamps.shape) * (1 << TICK_SHIFT)

    def _joined_views(self, groups: LaneGroups) -> list[View]:
        def joined(indices: Array) -> View:
            return reduce(join, (self._views[index] for index in set(indices.tolist())))

        return groups.map(joined, self._view_index[groups.ids])

    def _views_with_own_ticks(self, groups: LaneGroups) -> list[View]:
        def own_view(members: Array) -> View:
            clocks = [Clock(self._as_ticks(members[:, [0, column]])) for column in range(1, members.shape[1])]
            return (*clocks, *EMPTY_VIEW[len(clocks) :])

        ids = groups.ids
        members = np.stack([row.take(ids) for row in (self._columns, *self._own_ticks[: self._places_in_use])], axis=1)
        views = list(map(join, self._joined_views(groups), groups.map(own_view, members)))
        self._charge(views)
        return views

    def _as_ticks(self, members: Array) -> Ticks:
        """Each member is a column and its tick."""
        ticks = np.zeros(self._column_count, np.int32)
        ticks[members[:, 0]] = members[:, 1]
        return ticks.tobytes() if members[:, 1].any() else b""

    def _charge(self, views: list[View]) -> None:
        distinct = len(set(views))
        self.cost += _COST_OF_A_JOIN * distinct + _COST_OF_A_REPEATED_JOIN * (len(views) - distinct)

    def _change_views(self, ids: Array, change: Callable[[View, int], View], choices: Array | int = 0) -> None:
        """`change` gets a lane's view and its entry in `choices`."""
        count = len(self._views)
        pairs, numbers = numbered(choices * count + self._view_index[ids])
        self.cost += _COST_OF_A_JOIN * len(pairs)
        indices = [self._index_of(change(self._views[pair % count], pair // count)) for pair in pairs]
        self._assign(ids, np.array(indices)[numbers])

    def _set_views(self, groups: LaneGroups, views: list[View]) -> None:
        self._assign(groups.ids, groups.for_each_lane([self._index_of(view) for view in views]))

    def _index_of(self, view: View) -> int:
        index = self._indices.setdefault(view, len(self._views))
        if index == len(self._views):
            self._views.append(view)
            if index == self._local_rows.shape[1]:
                self._local_rows = np.hstack([self._local_rows, np.zeros_like(self._local_rows)])
            for place in (_BEFORE, _PROXY_FENCED):
                self._local_rows[place, index] = self._table.row_of(view[place].local)
        return index

    def _assign(self, ids: Array, indices: Array) -> None:
        self._view_index[ids] = indices
        self._are_alike = None
        if len(self._views) > 2 * self._views_in_use + _SPARE_VIEWS:  # drop the unused ones
            in_use, self._view_index = numbered(self._view_index)
            self._keep_views([self._views[index] for index in in_use])

    def _keep_views(self, views: list[View]) -> None:
        self._views: list[View] = []
        self._indices: dict[View, int] = {}
        self._table = TickTable(self._column_count)
        self._local_rows = np.zeros((2, len(views)), np.int64)  # in `_table`, by place and view
        self._views_in_use = len(views)
        for view in views:
            self._index_of(view)
