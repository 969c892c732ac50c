"""Small kernels, each for one feature of Triton or one fault. Tests find a line by its comment."""

import triton
import triton.language as tl
import triton_helpers
from triton.language.extra import libdevice


@triton.jit
def copy(x, out, n, MASK_LOAD: tl.constexpr = True, MASK_STORE: tl.constexpr = True):
    offsets = tl.program_id(0) * 128 + tl.arange(0, 128)
    values = tl.load(x + offsets, mask=offsets < n if MASK_LOAD else None)  # the load
    tl.store(out + offsets, values, mask=offsets < n if MASK_STORE else None)  # the store


@triton.jit
def affine(x, out, bias, scale, negate, BLOCK: tl.constexpr = 8):
    offsets = tl.arange(0, BLOCK)
    values = scale * tl.load(x + offsets)
    if bias is not None:
        values += tl.load(bias + offsets)
    tl.store(out + offsets, tl.where(negate, -values, values))


@triton.jit(do_not_specialize=["plain"])
def store_scalars(out, plain, wide: tl.int64, pair):
    tl.store(out, plain)
    tl.store(out + 1, wide << 40)
    tl.store(out + 2, pair[0] + tl.load(pair[1]))


@triton.jit
def convert(x, out, BLOCK: tl.constexpr):
    offsets = tl.arange(0, BLOCK)
    tl.store(out + offsets, tl.load(x + offsets).to(tl.float32).to(out.dtype.element_ty))


@triton.jit
def apply(x, out, FUNCTION: tl.constexpr):
    offsets = tl.arange(0, 128)
    tl.store(out + offsets, FUNCTION(x, offsets))


@triton.jit
def double(x, out):
    offsets = tl.arange(0, 128)
    values = triton_helpers.doubled(x, offsets)  # the call
    total = tl.sum(values)  # a function of Triton's
    tl.store(out + offsets, values + 0 * total)


@triton.jit
def call_misspelled(x):
    tl.store(x, triton_helpers.misspelled(x))  # calls a wrong helper


@triton.jit
def limited(x, BLOCK: tl.constexpr):
    tl.static_assert(BLOCK <= 64, "BLOCK is too large")  # the limit
    tl.store(x + tl.arange(0, BLOCK), 0)  # the range


@triton.jit
def chatty(x):
    value = tl.load(x + tl.program_id(0))
    tl.device_print("value", value)
    tl.device_assert(value < 8, "too large")  # the assertion


@triton.jit
def in_place(x, out, ROWS: tl.constexpr, COLS: tl.constexpr, OPERATION: tl.constexpr):
    offsets = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None] * COLS + tl.arange(0, COLS)[None, :]
    values = tl.load(x + offsets)
    if OPERATION == "center":
        values -= tl.max(values, axis=1)[:, None]
    elif OPERATION == "cumsum":
        values = tl.cumsum(values, axis=1)
    elif OPERATION == "sort":
        values = tl.sort(values)
    tl.store(out + offsets, values + 1)


@triton.jit
def count(counter, ATOMIC: tl.constexpr):
    if ATOMIC:
        tl.atomic_add(counter, 1)
    else:
        tl.store(counter, tl.load(counter) + 1)  # not atomic


@triton.jit
def take_number(counter, out, BARRIER: tl.constexpr):
    number = tl.load(counter)  # every thread needs it
    if BARRIER:
        tl.debug_barrier()
    tl.store(counter, number + 1)  # one thread stores it
    tl.store(out + tl.arange(0, 128), number)


@triton.jit
def sum_rows(x, out, lock, BLOCK: tl.constexpr):
    offsets = tl.arange(0, BLOCK)
    values = tl.load(x + tl.program_id(0) * BLOCK + offsets)
    if lock is None:
        tl.atomic_add(out + offsets, values)
    else:
        while tl.atomic_cas(lock, 0, 1) == 1:
            pass
        tl.store(out + offsets, tl.load(out + offsets) + values)
        tl.debug_barrier()
        tl.atomic_xchg(lock, 0)


@triton.jit
def transpose(x, out, ROWS: tl.constexpr, COLS: tl.constexpr):
    rows, cols = tl.arange(0, ROWS), tl.arange(0, COLS)
    tile = tl.load(x + rows[:, None] * COLS + cols[None, :])
    tl.store(out + cols[:, None] * ROWS + rows[None, :], tl.trans(tile))


@triton.jit
def sine(x, out):
    offsets = tl.arange(0, 64)
    tl.store(out + offsets, libdevice.sin(tl.load(x + offsets)))


@triton.jit
def fill_halves(left, right, stride):
    offsets = tl.arange(0, 4)[:, None] * stride + tl.arange(0, 8)[None, :]
    tl.store(left + offsets, 1)
    tl.store(right + offsets, 2)


@triton.jit
def copy_tile(x, out):
    descriptor = tl.make_tensor_descriptor(x, [16, 16], [16, 1], [16, 16])
    tl.store(out + tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :], descriptor.load([0, 0]))


@triton.autotune(
    [
        triton.Config({"BLOCK": block}, num_warps=2, pre_hook=lambda meta: meta["out"].fill(0))
        for block in (256, 32, 16)
    ],
    key=["n"],
    prune_configs_by={
        "early_config_prune": lambda configs, meta, **_: [c for c in configs if c.kwargs["BLOCK"] <= meta["n"]]
    },
)
@triton.heuristics({"EVEN": lambda meta: meta["n"] % meta["BLOCK"] == 0})
@triton.jit
def tuned(out, n, BLOCK: tl.constexpr, EVEN: tl.constexpr):
    tl.store(out + tl.program_id(0), BLOCK + EVEN)
