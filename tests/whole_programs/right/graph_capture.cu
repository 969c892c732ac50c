// Captures a fork and a join into a graph, replays it, and updates it from a second capture.
#include "check.h"

const int N = 96;
int *host, *x, *left, *right;
cudaStream_t origin, side;
cudaEvent_t forked, joined;

__global__ void scale(const int *in, int *out, int factor) { out[threadIdx.x] += factor * in[threadIdx.x]; }
__global__ void subtract(const int *a, const int *b, int *out) { out[threadIdx.x] = a[threadIdx.x] - b[threadIdx.x]; }

cudaGraph_t capture(int factor) {
    CUDA_CHECK(cudaStreamBeginCapture(origin, cudaStreamCaptureModeGlobal));
    CUDA_CHECK(cudaMemcpyAsync(x, host, N * sizeof(int), cudaMemcpyHostToDevice, origin));
    CUDA_CHECK(cudaEventRecord(forked, origin));
    CUDA_CHECK(cudaStreamWaitEvent(side, forked));

    CUDA_CHECK(cudaMemsetAsync(left, 0, N * sizeof(int), origin));
    scale<<<1, N, 0, origin>>>(x, left, factor);
    CUDA_CHECK(cudaMemsetAsync(right, 0, N * sizeof(int), side));
    scale<<<1, N, 0, side>>>(x, right, 1);

    cudaStreamCaptureStatus status;
    CUDA_CHECK(cudaStreamIsCapturing(side, &status));
    printf("the side stream is %s\n", status == cudaStreamCaptureStatusActive ? "capturing" : "not capturing");

    CUDA_CHECK(cudaEventRecord(joined, side));
    CUDA_CHECK(cudaStreamWaitEvent(origin, joined));
    subtract<<<1, N, 0, origin>>>(left, right, x);
    CUDA_CHECK(cudaMemcpyAsync(host, x, N * sizeof(int), cudaMemcpyDeviceToHost, origin));
    cudaGraph_t graph;
    CUDA_CHECK(cudaStreamEndCapture(origin, &graph));
    return graph;
}

int main() {
    CUDA_CHECK(cudaMallocHost(&host, N * sizeof(int)));
    for (int **array : {&x, &left, &right}) CUDA_CHECK(cudaMalloc(array, N * sizeof(int)));
    for (int i = 0; i < N; i++) host[i] = i;
    CUDA_CHECK(cudaStreamCreate(&origin));
    CUDA_CHECK(cudaStreamCreate(&side));
    CUDA_CHECK(cudaEventCreate(&forked));
    CUDA_CHECK(cudaEventCreate(&joined));

    cudaGraph_t graph = capture(3);
    size_t nodes;
    CUDA_CHECK(cudaGraphGetNodes(graph, nullptr, &nodes));
    CUDA_CHECK(cudaDeviceSynchronize());
    printf("%zu nodes; nothing has run: %d\n", nodes, host[N - 1]);

    cudaGraphExec_t exec;
    CUDA_CHECK(cudaGraphInstantiate(&exec, graph, nullptr, nullptr, 0));
    CUDA_CHECK(cudaGraphDestroy(graph));
    for (int i = 0; i < 4; i++) CUDA_CHECK(cudaGraphLaunch(exec, origin));
    CUDA_CHECK(cudaStreamSynchronize(origin));
    printf("after four replays: %d\n", host[N - 1]);

    graph = capture(11);
    cudaGraphExecUpdateResultInfo info;
    CUDA_CHECK(cudaGraphExecUpdate(exec, graph, &info));
    CUDA_CHECK(cudaGraphLaunch(exec, side));
    CUDA_CHECK(cudaStreamSynchronize(side));
    printf("after the update (result %d): %d\n", (int)info.result, host[N - 1]);

    CUDA_CHECK(cudaGraphExecDestroy(exec));
    CUDA_CHECK(cudaGraphDestroy(graph));
    return 0;
}
