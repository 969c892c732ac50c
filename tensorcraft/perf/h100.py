"""The H100 SXM as the model sees it. Times are in cycles of an SM's clock.

Each figure is a property of the device. `python -m benchmarks.device` measures them, and docs/estimates.md names the
few that it does not.
"""

from tensorcraft.runtime.devices import SIMULATOR
from tensorcraft.runtime.occupancy import GPUS

GPU = GPUS["H100"]
SMS = SIMULATOR.multiprocessors
CLOCK_HZ = 1.98e9
TENSOR_CLOCK_HZ = 1.79e9  # the SMs slow down while their tensor cores are in use
SCHEDULERS = 4  # in an SM. Each issues one instruction in a cycle, and has its own quarter of the arithmetic pipes.
REGISTER_BANKS = 2  # of each scheduler. A bank delivers one operand of a warp in a cycle.

# The results that one SM can deliver in a cycle.
FP32_LANES = 128
INTEGER_LANES = 64
FP64_LANES = 64
SPECIAL_FUNCTION_LANES = 16
# The FP16 FLOPs of an SM's tensor cores in a cycle. Narrower types are faster in proportion, and wider ones slower.
WGMMA_FLOPS = 3800
MMA_SYNC_FLOPS = 2640

# From an instruction's issue until its result can be used.
SHARED_LATENCY = 29
SHUFFLE_LATENCY = 24
L1_LATENCY = 40
L2_LATENCY = 320
DRAM_LATENCY = 690
SHORT_LATENCY = 17  # special functions, conversions, special registers and constants
WGMMA_LATENCY = 60  # after its last multiplication
TMA_LATENCY = 40  # more than a load's
# Some parts of L2 and of DRAM are farther from an SM than others, and a warp waits for the slowest of its loads. Each
# doubling of the pages that they come from adds this part to the latency, up to MOST_PAGES.
LATENCY_SPREAD = 0.11
MOST_PAGES = 32
PAGE_BYTES = 4096
# A busy memory answers later. At the utilization u, a request waits u / (1 - u) times this long in its queues.
DRAM_READ_QUEUEING = 48
DRAM_COPY_QUEUEING = 250  # if half of the traffic is writes, so that the bus must keep changing its direction
L2_QUEUEING = 100

# These come on top of the stalls that the compiler writes into the instructions.
BARRIER_LATENCY = 4
BARRIER_CYCLES_PER_WARP = 2
BRANCH_LATENCY = 5

LINE_BYTES = 128  # of L1 and L2. L1 and shared memory deliver this much in a cycle, which is one wavefront.
L1_LINES_IN_A_CYCLE = 4  # that it can look up
L1_AND_SHARED_BYTES = 256 * 1024  # of an SM; what the resident blocks do not take as shared memory is its L1
L2_BYTES = 50 * 2**20  # in two halves. An SM's own half keeps a copy of what it reads from the other one.
L2_DIRTY_PART = 1 / 3  # of L2: earlier work wrote it, so a launch must write it back before it can use the room
L2_SLICE_BYTES = 512  # this many neighbouring bytes belong to the same slice of L2

# An SM sends L2 one packet in a cycle. A packet asks for sectors of one line, or it carries one sector of a store.
L2_PACKETS = 68  # that all slices together take in a cycle
# Bytes in a cycle.
L2_BANDWIDTH = 8.35e12 / CLOCK_HZ
DRAM_BANDWIDTH = 3.1e12 / CLOCK_HZ
DRAM_BURST_BYTES = 64
# The cost of a burst in DRAM, against that of one in a stream.
SCATTERED_BURST_COST = 1.5
PARTIAL_BURST_COST = 3.5  # a store that does not fill it: DRAM must read it, and then write it

# Atomics on one address take turns, each for this long.
FLOAT_ATOMIC_CYCLES = 3.5
INTEGER_ATOMIC_CYCLES = 1.45
L2_SLICE_SECTOR_CYCLES = 1.35  # and so do those on the sectors of one slice
SHARED_FLOAT_ATOMIC_CYCLES = 48  # shared memory has no such instruction, so it is a loop of compare-and-swap

BLOCK_START_CYCLES = 285  # from the end of a block until the next one runs in its place
BLOCK_START_CYCLES_PER_WARP = 2
BLOCK_DISPATCH_CYCLES = 1.18  # the whole GPU starts one block at a time
FIRST_LAUNCH_SECONDS = 3.1e-6  # as CUDA's events measure an empty kernel
NEXT_LAUNCH_SECONDS = 1.7e-6

# Copies between the host and the device, over PCIe 5. Pageable memory goes through a buffer, at the host's own speed.
COPY_SECONDS = 4.5e-6  # however small it is
PINNED_BYTES_PER_SECOND = 55e9
PAGEABLE_BYTES_PER_SECOND = 9.6e9
