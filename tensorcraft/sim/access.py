"""Checked loads and stores. Every access to memory passes through the sanitizer and the counters here.

An instruction's addresses are first resolved: they are checked for bounds and alignment, and grouped into one `Access`
for each region. Reading or writing an `Access` then checks for races and tracks uninitialized values.

A `verb`, such as "reads" or "copies to", describes the access in a finding's message.
"""

import numpy as np

from tensorcraft.common.arrays import UNSIGNED, Array
from tensorcraft.findings import Finding
from tensorcraft.sim import race_findings
from tensorcraft.sim.lanes import BulkLanes, Lanes
from tensorcraft.sim.memory import RANK_BITS, RANK_SHIFT, SHARED_ADDRESS_LIMIT, Access, Region, RepeatedAccess
from tensorcraft.sim.order import Strength
from tensorcraft.sim.state import State
from tensorcraft.sim.tensor_maps import CHUNK

# The shadow memory of global memory is kept from batch to batch. Each newly touched cell is charged for its shadow, so
# that the budget limits the simulator's memory as well as its time.
_COST_OF_A_GLOBAL_CELL = 20
COST_OF_A_NEW_SHADOW_CELL = {"reads": 360, "writes": 180}

_MAX_CACHED_LANES = 1 << 18
_MAX_RECENT_ACCESSES = 8
_WORD_BYTES = 4
# Shared arrays lie in the upper half of their address windows, so this bit is set in their addresses: see memory.py.
_UPPER_HALF_SHIFT = RANK_SHIFT + 4

_BOUNDS_ADVICE = {
    "global": "Threads at the edge of the grid or of a tile need a guard on every index, for loads as well as "
    "for stores. If they have one, check the row length in the index.",
    "shared": "Compare the index with the array's declared size, or with `shared=` for an extern array.",
}


def resolve(state: State, address: Array, item_size: int, count: int, line: int, verb: str) -> list[Access]:
    """Group the running lanes' accesses by region. Invalid ones are reported and left out."""
    lanes = state.lanes
    is_same_in_all_blocks = len(address) == 1 < len(lanes.mask) and state.cluster_size == 1
    if is_same_in_all_blocks and address[0, 0] < SHARED_ADDRESS_LIMIT and (first := lanes.first_block):
        access = _in_the_first_block(state, first, address, item_size, count, line)
        if access and access.region.space == "shared":
            return [RepeatedAccess(access, lanes, line)]
    # An update such as `x[i] += y` uses its addresses twice, and in a loop many times.
    key = (lanes, item_size, count, address.shape, int(address[0, 0]))
    if (recent := state.recent.get(key)) and (recent[0] == address).all():
        return [recent[1].on_line(line)]
    accesses = resolve_for(state, lanes, lanes.pick(address), item_size, count, line, verb)
    if len(accesses) == 1 and accesses[0].lanes is lanes and state.cluster_size == 1:
        if len(state.recent) == _MAX_RECENT_ACCESSES:
            state.recent.clear()
        state.recent[key] = (address, accesses[0])
    return accesses


def _in_the_first_block(
    state: State, lanes: Lanes, address: Array, item_size: int, count: int, line: int
) -> Access | None:
    """`_in_one_region` with a cache, because every tile and every batch repeats the same shared addresses."""
    key = (item_size, count, address.tobytes(), lanes.full or lanes.mask.tobytes())
    if key not in state.resolved:
        if len(state.resolved) * lanes.mask.size > _MAX_CACHED_LANES:
            state.resolved.clear()
        state.resolved[key] = _in_one_region(state, lanes, lanes.pick(address), item_size, count, line)
    return state.resolved[key]


def _in_one_region(
    state: State, lanes: Lanes, addresses: Array, item_size: int, count: int, line: int, rows: Array | None = None
) -> Access | None:
    """The usual case: all the addresses are aligned, and inside one region."""
    width = item_size * count
    low = int(addresses.min())
    high = int(addresses.max()) + width
    region = state.memory.region_at(low)
    inside = region and region.base <= low and high <= region.base + region.size
    if region and inside and not np.bitwise_or.reduce(addresses) % width:
        span = (low - region.base, high - region.base)
        return Access(region, lanes, addresses - region.base, item_size, count, line, span, rows)
    return None


def resolve_for(
    state: State, lanes: Lanes, addresses: Array, item_size: int, count: int, line: int, verb: str
) -> list[Access]:
    """Like `resolve`, for any lanes. There is one address for each of those lanes."""
    width = item_size * count
    rows = None  # the block whose memory each lane addresses, if any lane addresses another block's
    if state.cluster_size > 1:
        addresses, rows = _decode_cluster_addresses(state, lanes, addresses, line, verb)

    if access := _in_one_region(state, lanes, addresses, item_size, count, line, rows):
        return [access]

    def log_fault(kind: str, region: Region | None, faulty: Array) -> None:
        if state.counters and faulty.any() and not isinstance(lanes, BulkLanes):
            state.counters.fault(kind, line, region, lanes.part(faulty), addresses[faulty], width, verb != "reads")

    # Otherwise take one region at a time, and report its first invalid address of each kind.
    accesses = []
    remaining = np.ones(len(addresses), bool)
    while remaining.any():
        first = int(remaining.argmax())
        region = state.memory.region_at(int(addresses[first]))
        if region is None:
            state.report(_in_no_array(state, f"{_who(state, lanes, first)} {verb}", int(addresses[first]), line))
            in_some_region = state.memory.claims(addresses)
            log_fault("out_of_bounds", None, remaining & ~in_some_region)
            remaining &= in_some_region
            continue
        in_region = remaining & region.claims(addresses)
        remaining &= ~in_region
        offsets = addresses - region.base
        outside = in_region & ((offsets < 0) | (offsets + width > region.size))
        misaligned = in_region & (addresses % width != 0)
        for invalid, make_finding in ((outside, _out_of_bounds), (misaligned, _misaligned)):
            if invalid.any():
                which = int(invalid.argmax())
                action = f"{_who(state, lanes, which)} {verb}"
                state.report(make_finding(action, region, int(offsets[which]), item_size, width, line))
        log_fault("out_of_bounds", region, outside)
        log_fault("misaligned", region, misaligned & ~outside)
        valid = in_region & ~outside & ~misaligned
        if valid.any():
            accesses.append(Access(region, lanes, offsets, item_size, count, line, (0, region.size), rows).part(valid))
    return accesses


def resolve_chunks(state: State, ids: Array, addresses: Array, line: int, verb: str, overrun: str) -> Access:
    """Resolve the 16-byte chunks of a bulk operation. `ids` gives the lane that counts as accessing each chunk.

    All the chunks must lie in one array. Otherwise the launch halts, with the message `overrun`.
    """
    bulk_lanes = BulkLanes(state.lanes.mask.shape, ids)
    parts = resolve_for(state, bulk_lanes, addresses, _WORD_BYTES, CHUNK // _WORD_BYTES, line, verb)
    if len(parts) != 1 or parts[0].lanes.count != bulk_lanes.count:
        raise state.halt(Finding("out_of_bounds", line, overrun))
    return parts[0]


def _decode_cluster_addresses(
    state: State, lanes: Lanes, addresses: Array, line: int, verb: str
) -> tuple[Array, Array | None]:
    """Decode the addresses of distributed shared memory, which `mapa` makes.

    Return the plain addresses, and the block that each one refers to (None if there is no such address).
    """
    rank_fields = (addresses & RANK_BITS) >> RANK_SHIFT  # the block's rank in the cluster + 1, or 0 in a plain address
    is_shared = (addresses < SHARED_ADDRESS_LIMIT) & (((addresses >> _UPPER_HALF_SHIFT) & 1) == 1)
    remote = is_shared & (rank_fields > 0) & (rank_fields <= state.cluster_size)
    if not remote.any():
        return addresses, None
    rows = np.where(remote, lanes.rows - lanes.rows % state.cluster_size + rank_fields - 1, lanes.rows)
    exited = ~state.live.blocks[rows]
    if exited.any():
        message = f"{_who(state, lanes, int(exited.argmax()))} {verb} the shared memory of a block that has ended."
        state.report(Finding("race", line, message, "A block must stay, at a cluster barrier, while others use it."))
    return np.where(remote, addresses & ~RANK_BITS, addresses), rows


def load(state: State, address: Array, item_size: int, count: int, line: int) -> tuple[Array, Array | None]:
    """Load raw items and their origins (see undefined.py), each in the shape (blocks, threads, count)."""
    return gather(state, resolve(state, address, item_size, count, line, "reads"), item_size, count, Strength.WEAK)


def gather(
    state: State, accesses: list[Access], item_size: int, count: int, strength: Strength
) -> tuple[Array, Array | None]:
    """`load`, for resolved accesses. A lane whose address was invalid gets a value with all bits set."""
    values = origins = None
    for access in accesses:
        items, item_origins = read(state, access, strength)
        if access.lanes is state.lanes:
            values = access.lanes.spread(items)
        else:
            values = _poison(state, item_size, count) if values is None else values
            values[access.lanes.mask] = items
        if item_origins is not None:
            origins = access.lanes.spread(item_origins) + (0 if origins is None else origins)
    return _poison(state, item_size, count) if values is None else values, origins


def read(state: State, access: Access, strength: Strength) -> tuple[Array, Array | None]:
    """The items of a resolved access and their origins, each in the shape (lanes, count)."""
    check_read(state, access, strength)
    items = access.take(access.region.rows(access.item_size, access.count))
    origins = state.origins.load(access)
    state.count_access(access, is_store=False, items=items, origins=origins)
    return items, origins


def store(
    state: State, address: Array, values: Array, origins: Array | None, line: int, strength: Strength = Strength.WEAK
) -> list[Access]:
    """Store raw items given in the shape (blocks, threads, count). Return the accesses that were valid."""
    count = values.shape[2]
    accesses = resolve(state, address, values.itemsize, count, line, "writes")
    for access in accesses:
        item_origins = None if origins is None else _of_lanes(origins, access.lanes)
        write(state, access, _of_lanes(values, access.lanes), item_origins, strength)
    return accesses


def _of_lanes(items: Array, lanes: Lanes) -> Array:
    """From the shape (blocks, threads, count) to (lanes, count)."""
    by_lane = items.reshape(-1, items.shape[2])
    return by_lane if lanes.full else by_lane.take(lanes.ids, axis=0)


def write(
    state: State, access: Access, items: Array, origins: Array | None, strength: Strength, is_reduction: bool = False
) -> None:
    """Write the items of a resolved access. A reduction is an atomic whose result is not used."""
    region = access.region
    if region.read_only:
        message = f"{_who(state, access.lanes, 0)} writes {access.name_element(0)}, which is an input."
        state.report(Finding("input_modified", access.line, message, "Inputs must be left as they were."))
        return
    unreported = origins
    if origins is not None and region.space == "global":
        unreported = _report_uninitialized_results(state, access, origins)
    if state.watcher and region.space == "global":
        state.watcher.before_write(access, state.blocks, atomic=strength >= Strength.BLOCK)
    state.origins.store(access, unreported)
    rows = region.rows(access.item_size, access.count)
    changes = access.take(rows) != items
    access.put(rows, items)
    if changes.any():
        state.progress += 1
    if _may_race(state, access, strength, "writes"):
        # If a lane does not read back what it wrote, another lane wrote a different value to the same address.
        overwritten = access.take(rows) != items
        _test_write(state, access, strength, changes.any(axis=1), overwritten.any(axis=1), is_reduction)
    state.count_access(access, is_store=True, items=items, origins=origins)


def _report_uninitialized_results(state: State, access: Access, origins: Array) -> Array | None:
    """Report the uninitialized values that reach global memory, and return the origins of the ones left out.

    Those may be a struct's padding, which is copied with the struct. They are reported only if something uses them.
    """
    offsets = access.offsets[:, None] + access.item_size * np.arange(access.count)
    may_be_padding = access.region.may_be_padding(offsets)
    for finding in state.origins.findings(origins[~may_be_padding]):
        state.report(finding)
    kept = origins * may_be_padding
    return kept if kept.any() else None


def check_read(state: State, access: Access, strength: Strength) -> None:
    if state.watcher and access.region.space == "global" and _is_checked_for_races(state, access.region):
        state.watcher.before_read(access, state.blocks)
    if _may_race(state, access, strength, "reads") and (race := state.races.read(access, strength)):
        state.report(race_findings.of_race(state, access, race, "reads"))


def check_write(state: State, access: Access, strength: Strength, changes: Array) -> None:
    if _may_race(state, access, strength, "writes"):
        _test_write(state, access, strength, changes, None, False)


def _may_race(state: State, access: Access, strength: Strength, verb: str) -> bool:
    """Make the checks that every access needs, and return whether it also needs the exact test for races."""
    access.region.uses.add(verb)
    if not _is_checked_for_races(state, access.region):
        return False
    _charge(state, access, verb)
    _report_asynchronous_conflict(state, access, verb)
    return not state.races.defer(access, strength, is_write=verb == "writes")


def _test_write(
    state: State, access: Access, strength: Strength, changes: Array, overwritten: Array | None, is_reduction: bool
) -> None:
    if race := state.races.write(access, strength, changes, overwritten, is_reduction):
        state.report(race_findings.of_race(state, access, race, "writes"))


def _charge(state: State, access: Access, verb: str) -> None:
    """Charge an access to global memory to the budget."""
    if access.region.space == "global":
        cells = access.lanes.count * (access.width // state.cell_size)
        state.spent += _COST_OF_A_GLOBAL_CELL * cells
        charge_new_cells(state, access.region, verb, cells)


def charge_new_cells(state: State, region: Region, verb: str, cells: int) -> None:
    """Any cell may be new, until as many have been charged as the region has."""
    maybe_new = min(cells, region.size // state.cell_size - state.cells_touched[region, verb])
    state.cells_touched[region, verb] += maybe_new
    state.spent += COST_OF_A_NEW_SHADOW_CELL[verb] * maybe_new


def _is_checked_for_races(state: State, region: Region) -> bool:
    return region.space != "local" and not region.storage.read_only and state.recording is None


def _poison(state: State, item_size: int, count: int) -> Array:
    """Items with all bits set, which is NaN in the floating-point types."""
    all_ones = 256**item_size - 1
    return np.full((*state.lanes.mask.shape, count), all_ones, UNSIGNED[item_size])


def _who(state: State, lanes: Lanes, which: int) -> str:
    return state.name_lane(lanes.ids[which]).capitalize()


def _in_no_array(state: State, action: str, address: int, line: int) -> Finding:
    if state.memory.heap.is_host_address(address):
        advice = "A kernel cannot use memory from `malloc`, `new` or the host's stack. Copy it to `cudaMalloc` memory."
        return Finding("invalid_pointer", line, f"{action} the host's memory.", advice)
    advice = "The pointer is null, or the index overflowed or is far out of range."
    return Finding("out_of_bounds", line, f"{action} address {address:#x}, which is in no array.", advice)


def _out_of_bounds(action: str, region: Region, offset: int, item_size: int, width: int, line: int) -> Finding:
    if region.allocation and region.allocation.is_freed:
        message = f"{action} {region.name_element(offset, item_size)}, but {region.name} has been freed."
        return Finding("use_after_free", line, message, "Free memory only after its last use.")
    first_outside = max(offset, region.size) if offset >= 0 else offset
    message = (
        f"{action} {region.name_element(first_outside, item_size)}, "
        f"but {region.name} has {region.name_extent(item_size)}."
    )
    return Finding("out_of_bounds", line, message, _BOUNDS_ADVICE.get(region.space, ""))


def _misaligned(action: str, region: Region, offset: int, item_size: int, width: int, line: int) -> Finding:
    message = (
        f"{action} {width} bytes at {region.name_element(offset, item_size)}, "
        f"whose address is not a multiple of {width}."
    )
    advice = f"A {width}-byte access needs an address, and so a row length, that is a multiple of {width} bytes."
    if region.base % width:
        advice = f"Declare the array with `__align__({width})`."
    return Finding("misaligned", line, message, advice)


def _report_asynchronous_conflict(state: State, access: Access, verb: str) -> None:
    if conflict := state.pending.conflict(access, is_write=verb == "writes"):
        state.report(race_findings.of_conflict(state, access, conflict, verb))
