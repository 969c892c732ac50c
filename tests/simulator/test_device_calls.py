"""Recursion, function pointers, and what a kernel calls in the CUDA runtime."""

import numpy as np
import pytest
from loaded_kernels import LoadedKernels
from support import edited, kinds, line_of

import tensorcraft as tc
from tensorcraft.sim.recording import Recording

T = np.arange(40)
FIBONACCI = "__device__ int fib(int n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }"


def fib(n):
    return n if n < 2 else fib(n - 1) + fib(n - 2)


def ackermann(m, n):
    return n + 1 if m == 0 else ackermann(m - 1, ackermann(m, n - 1) if n else 1)


def kernel(functions, body):
    source = f"{functions}\n__global__ void k(int* out) {{ int t = blockIdx.x * blockDim.x + threadIdx.x;\n{body}\n}}"
    return tc.Kernel(source, "k")


# Each has its functions, the kernel's body, and what that leaves in `out`.
PROGRAMS = {
    "two calls": (FIBONACCI, "out[t] = fib(t % 11) + 1000 * fib(t % 3);", [fib(t % 11) + 1000 * fib(t % 3) for t in T]),
    "a call as an argument": (
        "__device__ int a(int m, int n) { return m == 0 ? n + 1 : a(m - 1, n ? a(m, n - 1) : 1); }",
        "out[t] = a(t % 3, t % 4);",
        [ackermann(t % 3, t % 4) for t in T],
    ),
    "mutual, around another recursion": (
        FIBONACCI
        + """__device__ double odd(int n);
        __device__ __noinline__ double even(int n) { return n ? fib(n) + 2 * odd(n - 1) : 0.5; }
        __device__ __noinline__ double odd(int n) { return n ? even(n - 1) - n : 4; }""",
        "out[t] = even(t % 5);",
        np.array([0, 9, 0, 2 + 2 * (9 - 2), 3 + 2 * (0 - 3)])[T % 5],
    ),
    "calls in a loop, with a local array for each": (
        """
        __device__ int queens(int n, int row, const int* above) {
            if (row == n) return 1;
            int columns[8], count = 0;
            for (int r = 0; r < row; ++r) columns[r] = above[r];
            for (int c = 0; c < n; ++c) {
                bool is_free = true;
                for (int r = 0; r < row; ++r) is_free &= columns[r] != c && abs(columns[r] - c) != row - r;
                columns[row] = c;
                if (is_free) count += queens(n, row + 1, columns);
            }
            return count;
        }""",
        "out[t] = queens(t % 6, 0, nullptr);",
        np.array([1, 1, 0, 0, 2, 10])[T % 6],
    ),
    "structs by value": (
        """struct Pair { char small; long long large; };
        __device__ __noinline__ Pair f(Pair p, int n) {
            if (n == 0) return p;
            Pair q = f({char(p.small - 1), 2 * p.large}, n - 1);
            return {char(q.small + p.small), q.large + p.large};
        }""",
        "Pair p = f({0, t}, t % 4); out[t] = 100 * p.large + p.small;",
        100 * T * (2 ** (T % 4 + 1) - 1) - (T % 4) * (T % 4 + 1) // 2,
    ),
    "barriers": (
        """__device__ __noinline__ void scan(int* s, int step) {
            if (step > 1) scan(s, step / 2);
            int left = threadIdx.x >= step ? s[threadIdx.x - step] : 0;
            __syncthreads();
            s[threadIdx.x] += left;
            __syncthreads();
        }""",
        "__shared__ int s[20]; s[threadIdx.x] = t; __syncthreads(); scan(s, 16); out[t] = s[threadIdx.x];",
        T.reshape(2, 20).cumsum(axis=1).ravel(),
    ),
    "a barrier that only the outer calls reach": (
        """__device__ __noinline__ int f(int n, bool waits) {
            if (n == 0) return 1;
            int inner = waits && threadIdx.x % 2 ? f(2, false) : 0;
            if (waits) __syncthreads();
            return inner + 2 * f(n - 1, waits) + f(0, false);
        }""",
        "out[t] = f(2, true);",
        7 + 21 * (T % 2),
    ),
    "a table of functions": (
        FIBONACCI
        + """__device__ int twice(int n) { return 2 * n; }
        __device__ int (*table[2])(int) = {twice, fib};""",
        "out[t] = table[t % 2](t % 7) + 100 * (table[t % 2] == twice);",
        [fib(t % 7) if t % 2 else 100 + 2 * (t % 7) for t in T],
    ),
    "a tree of objects with virtual functions": (
        """struct Node { __device__ virtual int value() = 0; __device__ virtual ~Node() {} };
        struct Leaf : Node { int n; __device__ Leaf(int n) : n(n) {} __device__ int value() { return n; } };
        struct Sum : Node {
            Node *a, *b;
            __device__ Sum(Node* a, Node* b) : a(a), b(b) {}
            __device__ int value() { return a->value() + b->value(); }
            __device__ ~Sum() { delete a; delete b; }
        };
        __device__ Node* tree(int n) { return n < 2 ? (Node*)new Leaf(n) : new Sum(tree(n - 1), tree(n - 2)); }""",
        "Node* root = tree(t % 7); out[t] = root->value(); delete root;",
        [fib(t % 7) for t in T],
    ),
    "printf counts its arguments": (
        "",
        'out[t] = printf("%*d%% %s\\n", 2, t, "") + 10 * printf("none\\n");',
        np.full(40, 3),
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_results(name):
    functions, body, expected = PROGRAMS[name]
    out = np.zeros(40, np.int32)
    assert kernel(functions, body).trace(2, 20, out).findings == []
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize("name", ["two calls", "a table of functions", "a tree of objects with virtual functions"])
def test_estimates(name):
    functions, body, _ = PROGRAMS[name]
    estimate = kernel(functions, body).estimate(2, 20, np.zeros(40, np.int32))
    assert 1e-6 < estimate.seconds < 1e-2


FAULTS = {
    "no base case": ("out_of_bounds", "overflows its stack", "out[t] = fall(out, t);"),
    "frames without end": ("out_of_bounds", "overflows its stack", "out[t] = chain(out);"),
    "uninitialized across a call": (
        "uninitialized",
        "s[",
        "__shared__ int s[9]; if (t > 99) s[t] = 1; out[t] = keep(s, 2);",
    ),
    "null function": ("invalid_pointer", "calls address 0x0", "out[t] = ((int (*)(int))(size_t)out[t])(1);"),
    "overrun": ("out_of_bounds", "offset 8 of a block", "int* p = new int[2]; p[out[t] + 2] = 1; out[t] = (size_t)p;"),
    "underrun": ("out_of_bounds", "offset -4 of a block", "int* p = new int[2]; out[t] = p[out[t] - 1];"),
    "never set": ("uninitialized", "malloc_heap", "int* p = new int[2]; p[0] = 1; if (p[out[t] + 1]) drop(p);"),
    "after free": ("use_after_free", "been freed", "int* p = new int(1); drop(p); out[t] = *p;"),
    "freed twice": ("use_after_free", "freed already", "int* p = new int; drop(p); drop(p);"),
    "foreign pointer": ("invalid_pointer", "no kernel got", "drop(nullptr); drop(out);"),
    "inner pointer": ("invalid_pointer", "no kernel got", "drop(new int[4] + 1);"),
}
FAULTY_FUNCTIONS = """
__device__ __noinline__ int fall(int* p, int n) { return n < *p ? 0 : fall(p, n + 1) / (n + 2); }
__device__ __noinline__ int chain(int* p) { int copy[64]; copy[*p & 63] = 0; return *p ? 1 : chain(copy) / (*p + 2); }
__device__ __noinline__ int keep(volatile int* s, int n) { int v = s[n]; return n ? keep(s, n - 1) / v : 1; }
__device__ __noinline__ void drop(int* p) { free(p); }"""


@pytest.mark.parametrize("name", FAULTS)
def test_faults(name):
    kind, words, body = FAULTS[name]
    (finding,) = kernel(FAULTY_FUNCTIONS, body).trace(1, 2, np.zeros(2, np.int32)).findings
    assert finding.kind == kind
    assert words in finding.message


def test_a_program_may_raise_the_limit_of_the_stack():
    source = """__device__ __noinline__ int depth(int n) { return n ? max(depth(n - 1), n - 5) + 1 : 0; }
    __global__ void k(int* out, int n) { *out = depth(n); }"""
    program = LoadedKernels(source, "k")
    out = program.copy(np.zeros(1, np.int32))
    (finding,) = program.launch("k", 1, 1, out, np.int32(900)).findings
    assert (finding.line, finding.callers[-1]) == (line_of(source, "int depth"), line_of(source, "void k"))
    program.heap.limits.stack = 32 * 1024
    assert program.launch("k", 1, 1, out, np.int32(900)).findings == []
    assert out.data.view(np.int32) == 900


def test_function_addresses_and_blocks_last_from_launch_to_launch():
    source = """__device__ int negated(int n) { return -n; }
    __device__ int (*chosen)(int) = negated;
    __global__ void make(int** cells) { cells[threadIdx.x] = new int(threadIdx.x); }
    __global__ void use(int** cells, int (*f)(int), int* out) {
        out[threadIdx.x] = f(*cells[threadIdx.x]);
        delete cells[threadIdx.x];
    }"""
    program = LoadedKernels(source, "make", "use")
    cells, out = program.copy(np.zeros(40, np.uint64)), program.copy(np.zeros(40, np.int32))
    function = program.module.variables["chosen"].data.view(np.uint64)[0]
    assert program.launch("make", 1, 40, cells).findings == []
    assert program.launch("use", 1, 40, cells, function, out, recording=Recording()).findings == []  # it frees nothing
    assert program.launch("use", 1, 40, cells, function, out).findings == []
    np.testing.assert_array_equal(out.data.view(np.int32), -T)
    assert kinds(program.launch("use", 1, 40, cells, function, out)) == {"use_after_free"}


@pytest.mark.parametrize(("frees", "successes"), [(False, 8), (True, 12)])
def test_malloc_returns_null_when_the_heap_is_full(frees, successes):
    body = """out[0] = 0;
    for (int i = 0; i < 12; ++i) { void* volatile p = malloc(1 << 20); out[0] += p != nullptr; FREE; }"""
    out = np.zeros(1, np.int32)
    assert kernel("", edited(body, "FREE", "free(p)" * frees)).trace(1, 1, out).findings == []
    assert out[0] == successes


def test_only_a_whole_program_shows_every_print():
    source = '__global__ void k() { printf("%d\\n", blockIdx.x * 600 + threadIdx.x); }'
    assert LoadedKernels(source, "k").launch("k", 2, 600).printed.split() == list(map(str, range(1200)))
    assert tc.Kernel(source, "k").trace(2, 600).printed.endswith("999\n(only the first 1000 printf calls are shown)\n")


def test_the_heaps_version_shows_what_its_allocations_do_not():
    source = "__global__ void make(void** p) { *p = malloc(4); } __global__ void drop(void** p) { free(*p); }"
    program = LoadedKernels(source, "make", "drop")
    pointer, versions = program.copy(np.zeros(1, np.uint64)), {program.heap.version}
    for name in ("make", "drop"):
        program.launch(name, 1, 1, pointer)
        versions.add(program.heap.version)
    assert len(versions) == 3
