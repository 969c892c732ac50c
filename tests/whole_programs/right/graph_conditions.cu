// A graph with a while loop and an if-else, whose conditions kernels set.
#include <initializer_list>

#include "check.h"

__device__ int value, steps;

__global__ void collatz_step(cudaGraphConditionalHandle goes_on) {
    value = value % 2 ? 3 * value + 1 : value / 2;
    ++steps;
    cudaGraphSetConditional(goes_on, value != 1);
}

__global__ void test_steps(cudaGraphConditionalHandle is_long) { cudaGraphSetConditional(is_long, steps > 10); }

__global__ void report(bool is_long) {
    printf("%d steps: %s\n", steps, is_long ? "long" : "short");
    steps = 0;
}

// Adds a conditional node after all that the stream has captured, and returns its bodies.
cudaGraph_t* add_condition(cudaStream_t stream, cudaGraphConditionalHandle handle, bool is_loop) {
    cudaStreamCaptureStatus status;
    cudaGraph_t graph;
    const cudaGraphNode_t* last;
    size_t count;
    CUDA_CHECK(cudaStreamGetCaptureInfo(stream, &status, nullptr, &graph, &last, nullptr, &count));
    cudaGraphNodeParams parameters = {cudaGraphNodeTypeConditional};
    parameters.conditional = {handle, is_loop ? cudaGraphCondTypeWhile : cudaGraphCondTypeIf, is_loop ? 1u : 2u};
    cudaGraphNode_t node;
    CUDA_CHECK(cudaGraphAddNode(&node, graph, last, nullptr, count, &parameters));
    CUDA_CHECK(cudaStreamUpdateCaptureDependencies(stream, &node, nullptr, 1, cudaStreamSetCaptureDependencies));
    return parameters.conditional.phGraph_out;
}

template <class Launch>
void capture(cudaStream_t stream, cudaGraph_t graph, Launch launch) {
    CUDA_CHECK(cudaStreamBeginCaptureToGraph(stream, graph, nullptr, nullptr, 0, cudaStreamCaptureModeGlobal));
    launch();
    CUDA_CHECK(cudaStreamEndCapture(stream, &graph));
}

int main() {
    cudaStream_t stream;
    cudaGraph_t graph, *loop, *branches;
    cudaGraphConditionalHandle goes_on, is_long;
    CUDA_CHECK(cudaStreamCreate(&stream));
    CUDA_CHECK(cudaGraphCreate(&graph, 0));
    CUDA_CHECK(cudaGraphConditionalHandleCreate(&goes_on, graph, 1, cudaGraphCondAssignDefault));
    CUDA_CHECK(cudaGraphConditionalHandleCreate(&is_long, graph));
    capture(stream, graph, [&] {
        loop = add_condition(stream, goes_on, true);
        test_steps<<<1, 1, 0, stream>>>(is_long);
        branches = add_condition(stream, is_long, false);
    });
    capture(stream, loop[0], [&] { collatz_step<<<1, 1, 0, stream>>>(goes_on); });
    capture(stream, branches[0], [&] { report<<<1, 1, 0, stream>>>(true); });
    capture(stream, branches[1], [&] { report<<<1, 1, 0, stream>>>(false); });

    cudaGraphExec_t executable;
    CUDA_CHECK(cudaGraphInstantiate(&executable, graph));
    for (int start : {7, 6, 7}) {
        CUDA_CHECK(cudaMemcpyToSymbol(value, &start, sizeof start));
        CUDA_CHECK(cudaGraphLaunch(executable, stream));
        CUDA_CHECK(cudaStreamSynchronize(stream));
    }
}
