"""Ways of synchronizing that the race detector must recognize before a kernel runs."""

from collections import defaultdict

from tensorcraft.sim.flow import reads, writes
from tensorcraft.sim.linked import Instruction, registers_in
from tensorcraft.sim.order import Strength

_FENCES = ("membar", "fence")
_ORDERINGS = ("acquire", "release", "acq_rel")


def _orders_accesses(instruction: Instruction) -> bool:
    return instruction.name in _FENCES or instruction.choice(*_ORDERINGS) is not None


def has_lock(code: list[Instruction], loop_bodies: list[list[Instruction]]) -> bool:
    """Whether threads may take turns: with swaps and fences, or by polling with one atomic until an exchange."""

    def has_exchange(instructions: list[Instruction]) -> bool:
        return any(item.choice("exch") for item in instructions)

    if any(item.choice("cas", "exch") for item in code) and any(item.name in _FENCES for item in code):
        return True
    polls = any(any(item.name == "atom" for item in body) and not has_exchange(body) for body in loop_bodies)
    return polls and has_exchange(code)


def polls_global_memory(instruction: Instruction) -> bool:
    """Whether it may show a thread what another block has just written. The strengths must have been assigned."""
    is_strong_read = instruction.name in ("ld", "atom") and instruction.strength >= Strength.BLOCK
    return is_strong_read and not any(word.startswith(("shared", "local")) for word in instruction.modifiers)


def may_wait_for_other_blocks(loop_body: list[Instruction]) -> bool:
    """Whether a loop polls global memory, and branches on the value."""
    polled = {slot for item in loop_body if polls_global_memory(item) for slot in writes(item)}
    return bool(polled) and not polled.isdisjoint(_decide_branches(loop_body))


def looks_back(loop_body: list[Instruction]) -> bool:
    """Whether a loop only reads, and polls one flag after another, as a decoupled look-back does."""
    if any(item.name == "st" and item.choice("global") for item in loop_body):
        return False
    polls = filter(polls_global_memory, loop_body)
    addresses = sources_of([slot for poll in polls for slot in registers_in(poll.operands[1])], loop_body)
    steps = [item for item in loop_body if not addresses.isdisjoint(writes(item))]
    return any(not sources_of(reads(step), steps).isdisjoint(writes(step)) for step in steps)


def signals_within_a_cluster(code: list[Instruction]) -> bool:
    """Whether some threads of a block signal and others wait, as with an mbarrier or a flag."""
    return any(
        (_orders_accesses(item) and item.choice("cta"))
        or item.name in ("mbarrier", "wgmma", "await")
        or item.choice("arrive", "bulk")
        for item in code
    )


def has_fences(code: list[Instruction]) -> bool:
    """An acquire and a release count too."""
    return any(map(_orders_accesses, code))


def scope_of(instruction: Instruction) -> Strength:
    scopes = {"cta": Strength.BLOCK, "cluster": Strength.CLUSTER, None: Strength.DEVICE}
    return scopes[instruction.choice("cta", "cluster")]


def assign_strengths(code: list[Instruction], loop_bodies: list[list[Instruction]]) -> None:
    """Decide which loads and stores are strong, and so do not race with each other or with atomics.

    PTX counts every `volatile` access as strong, but that makes neither `v[0] += x` atomic nor the lanes of a warp run
    in lockstep. So here a `volatile` load is strong only if it reads a flag. In shared memory, a `volatile` access is
    an ordinary one unless the kernel has a fence or a flag there.
    """
    flag_loads = _flag_loads(code, loop_bodies)
    has_shared_flags = has_fences(code) or any(not item.choice("global") for item in flag_loads)
    expected = _expected_by_compare_and_swap(code)
    for item in code:
        if item.name in ("atom", "red") or item.choice("relaxed", *_ORDERINGS):
            item.strength = scope_of(item)
        elif item.name == "ld" and not expected.isdisjoint(writes(item)):
            item.strength = Strength.DEVICE
        elif _bypasses_the_cache(item) and (has_shared_flags or item.choice("global")):
            is_data = item.name == "ld" and not any(item is load for load in flag_loads)
            item.strength = Strength.UNCACHED if is_data else Strength.VOLATILE


def _bypasses_the_cache(access: Instruction) -> bool:
    """`__ldcg` and `__ldcv` serve the same purposes as a `volatile` load."""
    return bool(access.choice("volatile") or (access.name == "ld" and access.choice("cg", "cv")))


def _flag_loads(code: list[Instruction], loop_bodies: list[list[Instruction]]) -> list[Instruction]:
    """The `volatile` loads that decide a branch, and either wait in a loop or take no part in an update."""
    loads = [item for item in code if item.name == "ld" and _bypasses_the_cache(item)]
    if not loads:
        return []
    stores = [item for item in code if item.name == "st" and item.choice("volatile")]
    deciding = _decide_branches(code)
    stored = sources_of([slot for store in stores for slot in reads(store)], code)
    updated_places = [store.operands[0] for store in stores]
    # The compiler may copy a waiting loop's first round to before the loop, so its loads are known by their address.
    waiting_loops = [body for body in loop_bodies if not any(item.name == "st" for item in body)]
    awaited_places = [item.operands[1] for body in waiting_loops for item in body if item.name == "ld"]

    def is_flag(load: Instruction) -> bool:
        place = load.operands[1]
        is_in_an_update = place in updated_places or not stored.isdisjoint(writes(load))
        return not deciding.isdisjoint(writes(load)) and (place in awaited_places or not is_in_an_update)

    return list(filter(is_flag, loads))


def _expected_by_compare_and_swap(code: list[Instruction]) -> set[int]:
    """The registers with the first guess of a compare-and-swap loop, which is commonly an ordinary load."""
    expected = {slot for item in code if item.choice("cas") for slot in registers_in(item.operands[2])}
    for item in reversed(code if expected else []):
        if item.name == "mov" and not expected.isdisjoint(writes(item)):
            expected.update(reads(item))
    return expected


def _decide_branches(code: list[Instruction]) -> set[int]:
    """The registers on which branches depend, also through a shared variable by which one thread tells its block."""
    branches = [item for item in code if item.name in ("bra", "brx", "ret", "exit")]
    deciding = sources_of([slot for branch in branches for slot in reads(branch)], code)
    shared = [item for item in code if item.choice("shared")]
    places = {item.operands[1] for item in shared if item.name == "ld" and not deciding.isdisjoint(writes(item))}
    variables = {place for place in places if not list(registers_in(place))}
    told = [slot for item in shared if item.name == "st" and item.operands[0] in variables for slot in reads(item)]
    return deciding | sources_of(told, code) if told else deciding


def sources_of(slots: list[int], code: list[Instruction]) -> set[int]:
    """These registers, and those on which the code may make them depend."""
    sources: dict[int, list[int]] = defaultdict(list)
    for item in code:
        for slot in writes(item):
            sources[slot] += reads(item)
    frontier = list(slots)
    found = set()
    while frontier:
        if (slot := frontier.pop()) not in found:
            found.add(slot)
            frontier += sources[slot]
    return found
