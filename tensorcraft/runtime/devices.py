"""What a device can do, and which launches it accepts."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Literal

from tensorcraft.common.division import round_up
from tensorcraft.common.hardware import WARP
from tensorcraft.findings import Finding, KernelError
from tensorcraft.runtime.compiling.compiler import CompiledKernel
from tensorcraft.sim.lanes import Dim3, Geometry
from tensorcraft.sim.special_registers import MULTIPROCESSORS

OLDEST_CAPABILITY = 70  # compute capabilities are written without the dot: this is 7.0
_NO_END = 1000  # above the capability of any GPU
# The compute capabilities that have each feature.
FEATURES = {
    "tensor cores": range(70, _NO_END),
    "mma.sync": range(75, _NO_END),  # with `ldmatrix`, and in the shapes that the course uses
    "INT8 tensor cores": range(75, _NO_END),
    "BF16 tensor cores": range(80, _NO_END),
    "TF32 tensor cores": range(80, _NO_END),
    "cp.async": range(80, _NO_END),
    "FP8 tensor cores": range(89, _NO_END),
    "TMA": range(90, _NO_END),
    "clusters": range(90, _NO_END),
    "wgmma": range(90, 91),
}
MAX_THREADS = 1024
_MAX_GRID = (2**31 - 1, 65535, 65535)
_MAX_BLOCK = (1024, 1024, 64)
_PARTITIONS_PER_SM = 4  # each has a warp scheduler and a register file of its own
_REGISTERS_PER_PARTITION = 16384
_REGISTER_UNIT = 8  # a thread's registers are rounded up to a multiple of this
_MAX_LOCAL_BYTES = 512 * 1024
_H100_SHARED_PER_BLOCK = 227 * 1024  # an SM has 228 KiB, of which CUDA reserves 1 KiB for each block


@dataclass(frozen=True)
class Device:
    backend: Literal["gpu", "sim"]
    name: str
    capability: int
    multiprocessors: int
    shared_per_block: int
    memory: int  # bytes
    threads_per_multiprocessor: int

    @property
    def local_per_thread(self) -> int:
        """CUDA sets a kernel's local memory aside for every thread that the GPU can hold, whatever the grid."""
        return min(_MAX_LOCAL_BYTES, self.memory // (self.multiprocessors * self.threads_per_multiprocessor))

    @property
    def architecture(self) -> str:
        return architecture(self.capability)

    def has(self, feature: str) -> bool:
        return self.capability in FEATURES[feature]

    def require(self, feature: str, what: str) -> None:
        if not self.has(feature):
            first, last = FEATURES[feature][0], FEATURES[feature][-1]
            where = f"compute capability {first / 10}"
            if first != last:
                where += " and later"
            raise ValueError(f"{what} needs {feature} ({where}), and the {self} has {self.capability / 10}")

    def __str__(self) -> str:
        return self.name


def architecture(capability: int) -> str:
    """The compiler's target. Hopper's own instructions, such as wgmma, need the suffix "a"."""
    return "sm_90a" if capability == 90 else f"sm_{capability}"


# The simulator is always the same machine, like an H100, so that its counters are the same on every computer.
SIMULATOR = Device(
    "sim", "simulator", 90, MULTIPROCESSORS, _H100_SHARED_PER_BLOCK, memory=80 * 10**9, threads_per_multiprocessor=2048
)

Extents = int | Sequence[int]


def warps_by_registers(registers: int) -> int:
    """How many warps an SM has registers for. All the registers of a warp must come from one partition."""
    per_thread = max(_REGISTER_UNIT, round_up(registers, _REGISTER_UNIT))
    warps_per_partition = _REGISTERS_PER_PARTITION // (WARP * per_thread)
    return _PARTITIONS_PER_SM * warps_per_partition


def checked_geometry(
    kernel: CompiledKernel,
    device: Device,
    grid: Extents,
    block: Extents,
    shared: int,
    line: int | None = None,
) -> Geometry:
    """Refuses a launch that CUDA would refuse, with a finding on `line`."""

    def refuse(message: str, advice: str = "") -> KernelError:
        return KernelError(Finding("launch", line, message, advice))

    def extents(name: str, given: Extents, limits: Dim3) -> Dim3:
        parts = tuple(given) if isinstance(given, tuple | list) else (given,)
        if not 1 <= len(parts) <= 3 or not all(isinstance(part, Integral) for part in parts):
            raise refuse(f"{name} must be one to three integers, not {given!r}.")
        padded = (*parts, 1, 1)
        x, y, z = (int(part) for part in padded[:3])
        if min(x, y, z) < 1:
            advice = "Division rounds down: `cdiv(n, 32)` rounds up, so that the last elements get a block too."
            raise refuse(f"{name}={parts} is empty, so nothing would run.", advice if name == "grid" else "")
        if x > limits[0] or y > limits[1] or z > limits[2]:
            raise refuse(f"{name}={parts} exceeds CUDA's limits of {limits}.")
        return x, y, z

    if not isinstance(shared, Integral) or shared < 0:
        raise refuse(f"shared must be a number of bytes, not {shared!r}.")
    geometry = Geometry(extents("grid", grid, _MAX_GRID), extents("block", block, _MAX_BLOCK), int(shared))
    if geometry.threads > min(MAX_THREADS, kernel.max_threads or MAX_THREADS):
        limit = f"__launch_bounds__ allows {kernel.max_threads}" if kernel.max_threads else "CUDA allows 1024"
        raise refuse(f"The block has {geometry.threads} threads, but {limit}.")
    threads_that_fit = WARP * warps_by_registers(kernel.registers)
    if geometry.threads > threads_that_fit:
        raise refuse(
            f"The block has {geometry.threads} threads, but at {kernel.registers} registers each "
            f"only {threads_that_fit} fit.",
            f"Use a smaller block, or declare `__launch_bounds__({geometry.threads})` "
            "so that the compiler uses fewer registers.",
        )
    if kernel.local > device.local_per_thread:
        raise refuse(
            f"Each thread has {kernel.local:,} bytes of local arrays; the {device} allows {device.local_per_thread:,}.",
            "Every thread has its own copy of an array that the kernel declares. Work on a small part at a time.",
        )
    total = kernel.static_shared + geometry.shared
    if total > device.shared_per_block:
        raise refuse(f"The block needs {total:,} bytes of shared memory; the {device} has {device.shared_per_block:,}.")
    return geometry
