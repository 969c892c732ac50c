// A graph built node by node, whose kernel gets new arguments between launches.
#include "check.h"

const int N = 256;

__global__ void countMultiples(const int *values, int divisor, int *count) {
    if (values[blockIdx.x * blockDim.x + threadIdx.x] % divisor == 0) atomicAdd(count, 1);
}

void CUDART_CB report(void *count) { printf("count = %d\n", *(int *)count); }

int main() {
    int *h_values, *h_count, *d_values, *d_count;
    CUDA_CHECK(cudaMallocHost(&h_values, N * sizeof(int)));
    CUDA_CHECK(cudaMallocHost(&h_count, sizeof(int)));
    CUDA_CHECK(cudaMalloc(&d_values, N * sizeof(int)));
    CUDA_CHECK(cudaMalloc(&d_count, sizeof(int)));
    for (int i = 0; i < N; i++) h_values[i] = i + 1;

    cudaGraph_t graph;
    cudaGraphNode_t inputs[2], kernel, download, print;
    CUDA_CHECK(cudaGraphCreate(&graph, 0));
    CUDA_CHECK(cudaGraphAddMemcpyNode1D(&inputs[0], graph, nullptr, 0, d_values, h_values, N * sizeof(int),
                                        cudaMemcpyHostToDevice));
    cudaMemsetParams fill = {};
    fill.dst = d_count;
    fill.value = 1000;
    fill.elementSize = sizeof(int);
    fill.width = 1;
    fill.height = 1;
    CUDA_CHECK(cudaGraphAddMemsetNode(&inputs[1], graph, nullptr, 0, &fill));

    int divisor = 2;
    void *arguments[] = {&d_values, &divisor, &d_count};
    cudaKernelNodeParams launch = {};
    launch.func = (void *)countMultiples;
    launch.gridDim = dim3(N / 64);
    launch.blockDim = dim3(64);
    launch.kernelParams = arguments;
    CUDA_CHECK(cudaGraphAddKernelNode(&kernel, graph, inputs, 2, &launch));

    cudaMemcpy3DParms copy = {};
    copy.srcPtr = make_cudaPitchedPtr(d_count, sizeof(int), 1, 1);
    copy.dstPtr = make_cudaPitchedPtr(h_count, sizeof(int), 1, 1);
    copy.extent = make_cudaExtent(sizeof(int), 1, 1);
    copy.kind = cudaMemcpyDeviceToHost;
    CUDA_CHECK(cudaGraphAddMemcpyNode(&download, graph, &kernel, 1, &copy));
    cudaHostNodeParams call = {report, h_count};
    CUDA_CHECK(cudaGraphAddHostNode(&print, graph, &download, 1, &call));

    cudaGraphExec_t exec;
    CUDA_CHECK(cudaGraphInstantiate(&exec, graph));
    divisor = 5;  // The node has its own copy of the arguments, so the first launch still divides by 2.
    CUDA_CHECK(cudaGraphLaunch(exec, 0));
    CUDA_CHECK(cudaGraphExecKernelNodeSetParams(exec, kernel, &launch));
    CUDA_CHECK(cudaGraphLaunch(exec, 0));
    CUDA_CHECK(cudaDeviceSynchronize());

    cudaGraph_t clone;
    cudaGraphExec_t cloneExec;
    CUDA_CHECK(cudaGraphClone(&clone, graph));
    CUDA_CHECK(cudaGraphInstantiate(&cloneExec, clone));
    CUDA_CHECK(cudaGraphLaunch(cloneExec, 0));
    CUDA_CHECK(cudaDeviceSynchronize());

    for (cudaGraphExec_t each : {exec, cloneExec}) CUDA_CHECK(cudaGraphExecDestroy(each));
    for (cudaGraph_t each : {graph, clone}) CUDA_CHECK(cudaGraphDestroy(each));
    return 0;
}
