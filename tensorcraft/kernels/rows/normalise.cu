// Softmax, LayerNorm and RMSNorm. Each sums up a row in a small state, and then rescales the row by it. The row is read
// once and waits in registers, spread over part of a warp, a block or a cluster as its width demands.
// Threads take the aligned 16-byte vectors of the whole array, so a row of odd width has a ragged vector at either end.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "reduce.cuh"
#include "tiles.cuh"

using namespace tc;

// A state's `of` sums up some values. Those that are not `real` lie outside the row, and are ABSENT.
struct Softmax {
    static constexpr float ABSENT = -INFINITY;
    static constexpr int WEIGHTS = 0;
    float top, sum;  // of exp(x - top)

    template <int N>
    __device__ static Softmax of(const float (&x)[N], const bool (&)[N]) {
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
    static constexpr float ABSENT = 0.0f;
    static constexpr int WEIGHTS = 2;
    float count, mean, squares;  // of distances from the mean, which do not cancel when the mean is large

    template <int N>
    __device__ static LayerNorm of(const float (&x)[N], const bool (&real)[N]) {
        LayerNorm state{};
#pragma unroll
        for (int i = 0; i < N; ++i) state.count += real[i], state.mean += x[i];
        state.mean /= fmaxf(state.count, 1.0f);
#pragma unroll
        for (int i = 0; i < N; ++i) state.squares += real[i] ? (x[i] - state.mean) * (x[i] - state.mean) : 0.0f;
        return state;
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
    static constexpr float ABSENT = 0.0f;
    static constexpr int WEIGHTS = 1;
    float squares;

    template <int N>
    __device__ static RmsNorm of(const float (&x)[N], const bool (&)[N]) {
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

// One thread's share of a stretch of a row: VECTORS vectors, STEP elements apart, the first at column `first`.
template <class T, class State, int VECTORS, int STEP, bool ALIGNED>
struct Share {
    static constexpr int COUNT = 16 / sizeof(T);
    int first, cols;
    Vector<T> held[VECTORS];

    __device__ bool is_whole(int col) const { return ALIGNED ? col < cols : col >= 0 && col + COUNT <= cols; }
    __device__ bool is_real(int col, int i) const { return ALIGNED ? col < cols : unsigned(col + i) < unsigned(cols); }

    __device__ void load(const T* row) {
#pragma unroll
        for (int v = 0; v < VECTORS; ++v) {
            const int col = first + v * STEP;
            if (is_whole(col)) {
                held[v] = vector_at<COUNT>(row + col);
                continue;
            }
#pragma unroll
            for (int i = 0; i < COUNT; ++i) held[v].at[i] = !ALIGNED && is_real(col, i) ? row[col + i] : T(State::ABSENT);
        }
    }

    __device__ State sum_up() const {
        float x[VECTORS * COUNT];
        bool real[VECTORS * COUNT];
#pragma unroll
        for (int i = 0; i < VECTORS * COUNT; ++i) {
            x[i] = held[i / COUNT].at[i % COUNT];
            real[i] = is_real(first + i / COUNT * STEP, i % COUNT);
        }
        return State::of(x, real);
    }

    __device__ Vector<T> weights_at(const T* weights, int col) const {
        if constexpr (ALIGNED) return vector_at<COUNT>(weights + col);
        Vector<T> vector;
#pragma unroll
        for (int i = 0; i < COUNT; ++i) vector.at[i] = is_real(col, i) ? weights[col + i] : T(0.0f);
        return vector;
    }

    template <class Rescale>
    __device__ void store(T* row, const T* weight, const T* shift, Rescale rescale) const {
#pragma unroll
        for (int v = 0; v < VECTORS; ++v) {
            const int col = first + v * STEP;
            if (col >= cols) return;
            Vector<T> weights{}, shifts{}, y;
            if constexpr (State::WEIGHTS > 0) weights = weights_at(weight, col);
            if constexpr (State::WEIGHTS > 1) shifts = weights_at(shift, col);
#pragma unroll
            for (int i = 0; i < COUNT; ++i) y.at[i] = rescale(held[v].at[i], weights.at[i], shifts.at[i]);
            if (ALIGNED || is_whole(col)) {
                vector_at<COUNT>(row + col) = y;
                continue;
            }
#pragma unroll
            for (int i = 0; i < COUNT; ++i) {
                if (is_real(col, i)) row[col + i] = y.at[i];
            }
        }
    }
};

#if __CUDA_ARCH__ >= 900
#define CLUSTER_OF(blocks) __cluster_dims__(blocks, 1, 1)
#else
#define CLUSTER_OF(blocks)
#endif

// A row has ROW_THREADS threads in each of CLUSTER blocks. If it is too wide for them to hold, it is read TWICE.
template <class T, class State, int BLOCK, int ROW_THREADS, int CLUSTER, int VECTORS, bool ALIGNED, bool TWICE>
__global__ void __launch_bounds__(BLOCK) CLUSTER_OF(CLUSTER)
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
