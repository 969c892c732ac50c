// Softmax, LayerNorm and RMSNorm. Each sums up a row in a small state, and then rescales the row by it. The row is read
// once and waits in registers, spread over part of a warp, a block or a cluster as its width demands.
// Threads take the aligned 16-byte vectors of the whole array, so a row of odd width has a ragged vector at either end.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "reduce.cuh"
#include "tiles.cuh"

using namespace tc;

// A state's `of` sums up values of which `count` are real. The others lie outside the row, and equal `filler`.
struct Softmax {
    static constexpr int WEIGHTS = 0;
    float top, sum;  // of exp(x - top)

    __device__ static float filler(float) { return -INFINITY; }
    template <int N>
    __device__ static Softmax of(const float (&x)[N], int, float) {
        Softmax state{-FLT_MAX, 0.0f};  // finite, so that a masked stretch gives exp(-inf), not exp(NaN)
#pragma unroll
        for (int i = 0; i < N; ++i) state.top = fmaxf(state.top, x[i]);
#pragma unroll
        for (int i = 0; i < N; ++i) state.sum += __expf(x[i] - state.top);
        return state;
    }
    __device__ static Softmax combine(Softmax a, Softmax b) {
        const float top = fmaxf(a.top, b.top);
        return {top, a.sum * __expf(a.top - top) + b.sum * __expf(b.top - top)};
    }
    __device__ auto rescaler(int, float) const {
        return [top = top, scale = 1.0f / sum](float x, float, float) { return __expf(x - top) * scale; };
    }
};

struct LayerNorm {
    static constexpr int WEIGHTS = 2;
    float count, mean, squares;  // of distances from the mean, which do not cancel when the mean is large

    // Among a thread's few values, distances from one of them are small enough for a single pass.
    __device__ static float filler(float sample) { return sample; }
    template <int N>
    __device__ static LayerNorm of(const float (&x)[N], int count, float sample) {
        float sum = 0.0f, squares = 0.0f;
#pragma unroll
        for (int i = 0; i < N; ++i) sum += x[i] - sample, squares += (x[i] - sample) * (x[i] - sample);
        const float offset = __fdividef(sum, max(count, 1));
        return {float(count), sample + offset, fmaxf(squares - offset * sum, 0.0f)};
    }
    __device__ static LayerNorm combine(LayerNorm a, LayerNorm b) {
        const float count = a.count + b.count, share = __fdividef(b.count, fmaxf(count, 1.0f)), gap = b.mean - a.mean;
        return {count, a.count ? a.mean + gap * share : b.mean, a.squares + b.squares + gap * a.count * share * gap};
    }
    __device__ auto rescaler(int cols, float eps) const {
        return [mean = mean, scale = rsqrtf(squares / cols + eps)](float x, float weight, float shift) {
            return (x - mean) * scale * weight + shift;
        };
    }
};

struct RmsNorm {
    static constexpr int WEIGHTS = 1;
    float squares;

    __device__ static float filler(float) { return 0.0f; }
    template <int N>
    __device__ static RmsNorm of(const float (&x)[N], int, float) {
        RmsNorm state{};
#pragma unroll
        for (int i = 0; i < N; ++i) state.squares += x[i] * x[i];
        return state;
    }
    __device__ static RmsNorm combine(RmsNorm a, RmsNorm b) { return {a.squares + b.squares}; }
    __device__ auto rescaler(int cols, float eps) const {
        return [scale = rsqrtf(squares / cols + eps)](float x, float weight, float) { return x * scale * weight; };
    }
};

// The vectors at the ends of a row of odd width. They are rare, and inlined they would cost every vector registers.
template <class T>
__device__ __noinline__ uint4 load_ragged(const T* row, int col, int cols, T filler) {
    Vector<T> vector;
#pragma unroll
    for (int i = 0; i < 16 / sizeof(T); ++i) vector.at[i] = unsigned(col + i) < unsigned(cols) ? row[col + i] : filler;
    return reinterpret_cast<const uint4&>(vector);
}

template <class T>
__device__ __noinline__ void store_ragged(T* row, int col, int cols, uint4 bits) {
#pragma unroll
    for (int i = 0; i < 16 / sizeof(T); ++i) {
        if (unsigned(col + i) < unsigned(cols)) row[col + i] = reinterpret_cast<const Vector<T>&>(bits).at[i];
    }
}

// One thread's share of a stretch of a row: VECTORS vectors, STEP elements apart, the first at column `first`.
template <class T, class State, int VECTORS, int STEP, bool ALIGNED>
struct Share {
    static constexpr int COUNT = 16 / sizeof(T);
    int first, cols;
    uint4 held[VECTORS];
    T filler;

    __device__ bool is_whole(int col) const { return ALIGNED ? col < cols : col >= 0 && col + COUNT <= cols; }
    __device__ bool is_ragged(int col) const { return !ALIGNED && col < cols && !is_whole(col); }
    __device__ static float item(const uint4& bits, int i) { return reinterpret_cast<const Vector<T>&>(bits).at[i]; }

    __device__ void load(const T* row) {
        filler = State::filler(first < cols && cols > 0 ? float(row[max(first, 0)]) : 0.0f);
#pragma unroll
        for (int v = 0; v < VECTORS; ++v) {
            if (is_whole(first + v * STEP)) held[v] = reinterpret_cast<const uint4&>(row[first + v * STEP]);
        }
        Vector<T> outside;
#pragma unroll
        for (int i = 0; i < COUNT; ++i) outside.at[i] = filler;
#pragma unroll
        for (int v = 0; v < VECTORS; ++v) {
            const int col = first + v * STEP;
            if (!is_whole(col)) held[v] = is_ragged(col) ? load_ragged(row, col, cols, filler) : reinterpret_cast<uint4&>(outside);
        }
    }

    __device__ State sum_up() {
        float x[VECTORS * COUNT];
        int count = 0;
#pragma unroll
        for (int v = 0; v < VECTORS; ++v) {
            count += max(0, min(first + v * STEP + COUNT, cols) - max(first + v * STEP, 0));
#pragma unroll
            for (int i = 0; i < COUNT; ++i) x[v * COUNT + i] = item(held[v], i);
        }
        const State state = State::of(x, count, filler);
        // Makes the compiler convert the values again later. Kept as floats, they would take twice the registers.
#pragma unroll
        for (uint4& bits : held) asm volatile("" : "+r"(bits.x), "+r"(bits.y), "+r"(bits.z), "+r"(bits.w));
        return state;
    }

    __device__ uint4 weights_at(const T* weights, int col) const {
        if constexpr (ALIGNED) return reinterpret_cast<const uint4&>(weights[col]);
        if (is_ragged(col)) return load_ragged(weights, col, cols, T(0.0f));
        Vector<T> vector;
#pragma unroll
        for (int i = 0; i < COUNT; ++i) vector.at[i] = weights[col + i];
        return reinterpret_cast<const uint4&>(vector);
    }

    template <class Rescale>
    __device__ void store(T* row, const T* weight, const T* shift, Rescale rescale) const {
#pragma unroll
        for (int v = 0; v < VECTORS; ++v) {
            const int col = first + v * STEP;
            if (col >= cols) return;
            const uint4 weights = State::WEIGHTS > 0 ? weights_at(weight, col) : uint4{};
            const uint4 shifts = State::WEIGHTS > 1 ? weights_at(shift, col) : uint4{};
            Vector<T> y;
#pragma unroll
            for (int i = 0; i < COUNT; ++i) y.at[i] = rescale(item(held[v], i), item(weights, i), item(shifts, i));
            if (is_ragged(col)) {
                store_ragged(row, col, cols, reinterpret_cast<const uint4&>(y));
            } else {
                vector_at<COUNT>(row + col) = y;
            }
        }
    }
};

#if __CUDA_ARCH__ >= 900
#define CLUSTER_OF(blocks) __cluster_dims__(blocks, 1, 1)
#else
#define CLUSTER_OF(blocks)
#endif

// How many threads an SM should hold, which caps their registers. Softmax passes over its values twice, and needs more.
template <class State>
__device__ constexpr int resident_threads(bool is_light) {
    return State::WEIGHTS ? (is_light ? 1280 : 1024) : (is_light ? 1024 : 512);
}

// A row has ROW_THREADS threads in each of CLUSTER blocks. If it is too wide for them to hold, it is read TWICE.
template <class T, class State, int BLOCK, int ROW_THREADS, int CLUSTER, int VECTORS, bool ALIGNED, bool TWICE>
__global__ void __launch_bounds__(BLOCK, resident_threads<State>(VECTORS <= 4 && ALIGNED) / BLOCK) CLUSTER_OF(CLUSTER)
normalise(const T* __restrict__ x, const T* __restrict__ weight, const T* __restrict__ shift, T* __restrict__ y,
          size_t rows, int cols, float eps) {
    constexpr int COUNT = 16 / sizeof(T), STEP = ROW_THREADS * COUNT, STRETCH = STEP * VECTORS;
    announce_start<CLUSTER>();
    const size_t row = size_t(blockIdx.x / CLUSTER) * (BLOCK / ROW_THREADS) + threadIdx.x / ROW_THREADS;
    x += row * cols, y += row * cols;
    const int first = blockIdx.x % CLUSTER * STRETCH + threadIdx.x % ROW_THREADS * COUNT - (ALIGNED ? 0 : row * cols % COUNT);
    // Past the last row, threads still take part in the shuffles, with a row of no columns.
    Share<T, State, VECTORS, STEP, ALIGNED> share{first, row < rows ? cols : 0};

    share.load(x);
    State state = share.sum_up();
    while (TWICE && cols - share.first > CLUSTER * STRETCH) {
        share.first += CLUSTER * STRETCH;
        share.load(x);
        state = State::combine(state, share.sum_up());
    }
    const auto rescale = reduce<ROW_THREADS, CLUSTER>(state).rescaler(cols, eps);
    share.store(y, weight, shift, rescale);
    while (TWICE && share.first > first) {  // backwards, since the end of the row is the likeliest to be in L2
        share.first -= CLUSTER * STRETCH;
        share.load(x);
        share.store(y, weight, shift, rescale);
    }
}
