"""Keep the redundant loads of Triton's spare threads from counting as races.

If a tensor has fewer elements than its program has threads, several threads load each element, and only one stores it.
In an update in place, that store races with the other threads' loads, but their values are never used. So a load from
an array that is also written runs only in the threads whose value can reach a store.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import reduce
from operator import and_, or_

from tensorcraft.common.hardware import WARP
from tensorcraft.sim.ptx import Statement, parse
from tensorcraft.triton_kernels.statements import address, inputs, results, statements_in, with_lines

_ALL_BITS = 1024 - 1  # of a thread's index
_LANE_BITS = WARP - 1
_ACROSS_LANES = ("shfl", "vote", "redux", "match", "mma", "movmatrix")
_WRITE_MEMORY = ("st.global", "atom.global", "red.global")


def without_redundant_loads(ptx: str, symbol: str, overlapping: Collection[tuple[int, int]]) -> str:
    """`overlapping` has the positions of each two parameters whose arrays share memory."""
    function = parse(ptx).functions[symbol]
    code = list(statements_in(function.body))
    flow = _DataFlow(code)
    derived = [flow.derived_from([parameter.name]) for parameter in function.parameters]
    stored_to = {name for item in code if item.opcode.startswith(_WRITE_MEMORY) for name in address(item)}
    written = {position for position, names in enumerate(derived) if names & stored_to}
    written |= {position for pair in overlapping if written.intersection(pair) for position in pair}
    into_written = set().union(*(derived[position] for position in written))

    lines = ptx.split("\n")
    guarded = {}
    for load in code:
        is_plain = load.opcode.startswith("ld.global") and lines[load.ptx_line - 1].count(";") == 1
        if is_plain and into_written.intersection(address(load)):
            users = flow.users_of_value(load)
            if spare := flow.bits_of_spare_threads(users):
                exchanged = reduce(or_, map(_exchanged_bits, users), 0)
                guarded[load.ptx_line] = _guarded(load, spare & ~exchanged)
                if spare & exchanged:  # such lanes must load, and the exchange waits until they have
                    guarded[load.ptx_line] += " bar.warp.sync -1;"
    return with_lines(ptx, guarded)


def _guarded(load: Statement, bits: int) -> str:
    """Triton has set the load's registers before, so they have a value in the other threads too."""
    test = f"setp.eq.and.u32 needed, spare, 0, {load.guard};" if load.guard else "setp.eq.u32 needed, spare, 0;"
    return (
        f"{{ .reg .b32 spare; .reg .pred needed; mov.u32 spare, %tid.x; and.b32 spare, spare, {bits}; "
        f"{test} @needed {load.opcode} {load.operands}; }}"
    )


def _exchanged_bits(statement: Statement) -> int:
    """The bits in which the indices of two threads may differ, if the statement takes a value from one to the other."""
    if statement.opcode.startswith("shfl.sync.bfly") and (distance := _number(statement, 2)) is not None:
        return distance
    return _LANE_BITS if statement.opcode.startswith(_ACROSS_LANES) else 0


class _DataFlow:
    """It ignores the order of the statements, so it may find too many uses of a value, and never too few."""

    def __init__(self, code: list[Statement]) -> None:
        self._users: defaultdict[str, list[Statement]] = defaultdict(list)
        self._writers: defaultdict[str, list[Statement]] = defaultdict(list)
        for statement in code:
            for name in inputs(statement):
                self._users[name].append(statement)
            for name in results(statement):
                self._writers[name].append(statement)

    def derived_from(self, pointers: Iterable[str]) -> set[str]:
        """The registers that are computed from these names. What is loaded through a pointer is not among them."""
        found = set(pointers)
        pending = list(found)
        while pending:
            for user in self._users[pending.pop()]:
                if not address(user) or user.opcode.startswith("ld.param"):
                    pending += set(results(user)) - found
                    found.update(results(user))
        return found

    def users_of_value(self, load: Statement) -> list[Statement]:
        return [user for name in self.derived_from(results(load)) for user in self._users[name]]

    def bits_of_spare_threads(self, users: list[Statement]) -> int:
        """If one of these bits is set in a thread's index, these statements do nothing but compute in its registers."""
        effects = [user for user in users if address(user) or not results(user) or user.opcode.startswith("wgmma")]
        return reduce(and_, (self._bits_that_falsify(effect.guard) for effect in effects), _ALL_BITS)

    def _bits_that_falsify(self, predicate: str) -> int:
        """Triton guards a store with `(tid & bits) == 0`, and with its mask."""
        writer = self._only_writer(predicate)
        if writer and writer.opcode == "and.pred":
            first, second = map(self._bits_that_falsify, _operands(writer)[1:])
            return first | second
        if writer and writer.opcode in ("setp.eq.b32", "setp.eq.s32", "setp.eq.u32") and _number(writer, 2) == 0:
            return self._bits_that_set(_operands(writer)[1], wanted=-1)
        if writer and writer.opcode == "setp.lt.u32" and (limit := _number(writer, 2)):
            return self._bits_that_set(_operands(writer)[1], wanted=-1 << (limit - 1).bit_length())
        return 0

    def _bits_that_set(self, register: str, wanted: int) -> int:
        """The bits of the thread's index, each of which sets some of the `wanted` bits of the register."""
        writer = self._only_writer(register)
        if writer is None:
            return 0
        _, source, *others = [*_operands(writer), ""]
        match writer.opcode, [int(other) for other in others if other.isdecimal()]:
            case "mov.u32", _ if source == "%tid.x":
                return wanted & _ALL_BITS
            case "and.b32", [kept]:
                return self._bits_that_set(source, wanted & kept)
            case "or.b32", _:
                return self._bits_that_set(source, wanted) | self._bits_that_set(others[0], wanted)
            case "shr.u32", [shift]:
                return self._bits_that_set(source, wanted << shift)
            case "bfe.u32", [start, length]:
                return self._bits_that_set(source, (wanted & ((1 << length) - 1)) << start)
            case "shfl.sync.idx.b32", _:  # Triton broadcasts the index of a warp, to show that it is uniform
                return self._bits_that_set(source, wanted) & ~_LANE_BITS
        return 0

    def _only_writer(self, register: str) -> Statement | None:
        writers = self._writers[register]
        is_only = len(writers) == 1 and not writers[0].guard and register not in inputs(writers[0])
        return writers[0] if is_only else None


def _operands(statement: Statement) -> list[str]:
    return [operand.strip() for operand in statement.operands.split(",")]


def _number(statement: Statement, position: int) -> int | None:
    operand = _operands(statement)[position]
    return int(operand) if operand.isdecimal() else None
