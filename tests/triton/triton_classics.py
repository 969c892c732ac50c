"""Add, softmax, GEMM and attention in Triton. Each launcher takes the kernel, so that it can be wrapped or plain."""

import triton
import triton.language as tl


def strides(array):
    """In elements, for an array of NumPy, CuPy or PyTorch."""
    return array.stride() if hasattr(array, "stride") else [stride // array.itemsize for stride in array.strides]


@triton.jit
def add(x, y, out, n, BLOCK: tl.constexpr = 128):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < n
    total = tl.load(x + offsets, mask=inside) + tl.load(y + offsets, mask=inside)
    tl.store(out + offsets, total, mask=inside)


def launch_add(kernel, x, y, out, **options):
    n = len(x)
    return kernel[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](x, y, out, n, **options)


@triton.jit
def softmax(x, out, row_stride, col_stride, cols, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    col = tl.arange(0, BLOCK)
    scores = tl.load(x + row * row_stride + col * col_stride, mask=col < cols, other=-float("inf"))
    weights = tl.exp(scores - tl.max(scores, axis=0))
    tl.store(out + row * cols + col, weights / tl.sum(weights, axis=0), mask=col < cols)


def launch_softmax(kernel, x, out, **options):
    rows, cols = x.shape
    return kernel[(rows,)](x, out, *strides(x), cols, BLOCK=triton.next_power_of_2(cols), **options)


@triton.jit
def gemm(a, b, c, m, n, k, a_row, a_col, b_row, b_col, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    rows = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    cols = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    accumulator = tl.zeros((BM, BN), tl.int32 if a.dtype.element_ty == tl.int8 else tl.float32)
    for start in range(0, k, BK):
        inner = start + tl.arange(0, BK)
        a_tile = tl.load(a + rows * a_row + inner[None, :] * a_col, mask=(rows < m) & (inner[None, :] < k), other=0.0)
        b_tile = tl.load(b + inner[:, None] * b_row + cols * b_col, mask=(inner[:, None] < k) & (cols < n), other=0.0)
        accumulator = tl.dot(a_tile, b_tile, accumulator, out_dtype=accumulator.dtype)
    tl.store(c + rows * n + cols, accumulator, mask=(rows < m) & (cols < n))


def launch_gemm(kernel, a, b, c, BM=64, BN=64, BK=32, **options):
    (m, k), n = a.shape, b.shape[1]
    grid = (triton.cdiv(m, BM), triton.cdiv(n, BN))
    return kernel[grid](a, b, c, m, n, k, *strides(a), *strides(b), BM=BM, BN=BN, BK=BK, **options)


@triton.jit
def attention(q, k, v, out, length, scale, CAUSAL: tl.constexpr, DIM: tl.constexpr, BLOCK: tl.constexpr):
    head = tl.program_id(1) * length * DIM
    queries = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    dims = tl.arange(0, DIM)
    query_offsets = head + queries[:, None] * DIM + dims[None, :]
    q_tile = tl.load(q + query_offsets, mask=queries[:, None] < length, other=0.0)
    running_max = tl.full((BLOCK,), -float("inf"), tl.float32)
    running_sum = tl.zeros((BLOCK,), tl.float32)
    accumulator = tl.zeros((BLOCK, DIM), tl.float32)
    end = tl.minimum(length, (tl.program_id(0) + 1) * BLOCK) if CAUSAL else length
    for start in range(0, end, BLOCK):
        keys = start + tl.arange(0, BLOCK)
        key_offsets = head + keys[:, None] * DIM + dims[None, :]
        k_tile = tl.load(k + key_offsets, mask=keys[:, None] < length, other=0.0)
        v_tile = tl.load(v + key_offsets, mask=keys[:, None] < length, other=0.0)
        visible = keys[None, :] < length
        if CAUSAL:
            visible = visible & (keys[None, :] <= queries[:, None])
        scores = tl.where(visible, scale * tl.dot(q_tile, tl.trans(k_tile)), -float("inf"))
        new_max = tl.maximum(running_max, tl.max(scores, axis=1))
        weights = tl.exp(scores - new_max[:, None])
        correction = tl.exp(running_max - new_max)
        running_sum = correction * running_sum + tl.sum(weights, axis=1)
        accumulator = tl.dot(weights.to(v_tile.dtype), v_tile, correction[:, None] * accumulator)
        running_max = new_max
    tl.store(out + query_offsets, accumulator / running_sum[:, None], mask=queries[:, None] < length)


def launch_attention(kernel, q, k, v, out, causal, BLOCK=64, **options):
    heads, length, dim = q.shape
    grid = (triton.cdiv(length, BLOCK), heads)
    return kernel[grid](q, k, v, out, length, dim**-0.5, CAUSAL=causal, DIM=dim, BLOCK=BLOCK, **options)
