"""The values that a warp's lanes load or store in one access, as text."""

from dataclasses import dataclass

from tensorcraft.common.arrays import FLOATS, Array, DType
from tensorcraft.common.hardware import WARP
from tensorcraft.listing import ptx_listing
from tensorcraft.sim.counters import LoggedAccess
from tensorcraft.sim.values import TYPES
from tensorcraft.trace import Trace

UNINITIALIZED, UNKNOWN = "?", "…"


@dataclass(frozen=True)
class Lane:
    index: int  # of its first element, in the flattened array
    texts: list[str]


@dataclass(frozen=True)
class LaneValues:
    type_name: str
    lanes: dict[int, Lane]  # those that take part

    @property
    def has_uninitialized(self) -> bool:
        return any(UNINITIALIZED in lane.texts for lane in self.lanes.values())


def lane_values(trace: Trace, request: LoggedAccess) -> LaneValues | None:
    """In the array's type, or else the instruction's. If neither says what the bits mean, they are in hexadecimal."""
    values = request.values
    if values is None:
        return None
    dtype = _array_type(trace, request)
    if dtype is None or dtype.itemsize == 1:  # an array of bytes is often only storage for another type
        dtype = _instruction_type(trace, request, values.item_size) or dtype
    size = values.item_size if dtype is None else dtype.itemsize

    def texts(lane: int) -> list[str]:
        elements = zip(
            values.data[lane].reshape(-1, size),
            values.is_known[lane].reshape(-1, size).all(axis=1),
            values.is_uninitialized[lane].reshape(-1, size).any(axis=1),
            strict=True,
        )
        return [
            UNKNOWN if not is_known else UNINITIALIZED if is_uninitialized else _as_text(data, dtype)
            for data, is_known, is_uninitialized in elements
        ]

    places = enumerate(zip(request.threads.tolist(), request.offsets.tolist(), strict=True))
    lanes = {thread % WARP: Lane(offset // size, texts(row)) for row, (thread, offset) in places}
    return LaneValues(f"{8 * size}-bit words" if dtype is None else dtype.name, lanes)


def _array_type(trace: Trace, request: LoggedAccess) -> DType | None:
    kernel = trace.kernel
    pointers = {parameter.name: parameter.dtype for parameter in kernel.parameters if request.space == "global"}
    dtype = pointers.get(request.array, kernel.variable_types.get(request.array))
    return dtype if dtype is not None and request.width % dtype.itemsize == 0 else None


def _instruction_type(trace: Trace, request: LoggedAccess, item_size: int) -> DType | None:
    """The compiler moves any bits as unsigned integers, so only a float or a signed integer tells something."""
    names = ("st", "atom", "red") if request.is_store else ("ld",)
    opcodes = [instruction.opcode.split(".") for instruction in ptx_listing(trace.kernel, "")[int(request.line)]]
    kinds = {words[-1] for words in opcodes if words[0] in names and request.space in words}
    if len(kinds) != 1:
        return None
    (kind,) = kinds
    dtype = FLOATS.get(kind, TYPES.get(kind) if kind.startswith("s") else None)
    return dtype if dtype is not None and dtype.itemsize == item_size else None


def _as_text(data: Array, dtype: DType | None) -> str:
    if dtype is None:
        return "0x" + data[::-1].tobytes().hex()
    value = data.view(dtype)[0]
    digits = 4 if dtype.itemsize <= 2 else 7
    return str(int(value)) if dtype.kind in "iub" else f"{float(value):.{digits}g}"
