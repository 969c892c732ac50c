// The codes of misused events, streams and graph captures.
#include "check.h"

#define SHOW(call) show(#call, call)

void show(const char *what, cudaError_t error) {
    cudaError_t last = cudaGetLastError();
    printf("%s\n    %d %s: %s; last error %d\n", what, (int)error, cudaGetErrorName(error), cudaGetErrorString(error),
           (int)last);
}

__global__ void nothing() {}

int main() {
    cudaEvent_t recorded, unrecorded, untimed, event;
    cudaStream_t stream, side, unused;
    float ms;
    CUDA_CHECK(cudaEventCreate(&recorded));
    CUDA_CHECK(cudaEventCreate(&unrecorded));
    CUDA_CHECK(cudaEventCreateWithFlags(&untimed, cudaEventDisableTiming));
    CUDA_CHECK(cudaStreamCreate(&stream));
    CUDA_CHECK(cudaStreamCreate(&side));
    nothing<<<1, 1>>>();
    CUDA_CHECK(cudaEventRecord(recorded));
    CUDA_CHECK(cudaEventRecord(untimed));
    CUDA_CHECK(cudaDeviceSynchronize());

    SHOW(cudaEventElapsedTime(&ms, recorded, unrecorded));
    SHOW(cudaEventElapsedTime(&ms, recorded, untimed));
    SHOW(cudaEventElapsedTime(&ms, recorded, recorded));
    SHOW(cudaEventQuery(unrecorded));
    SHOW(cudaEventSynchronize(unrecorded));
    SHOW(cudaStreamWaitEvent(stream, unrecorded));
    SHOW(cudaEventRecord(nullptr));
    SHOW(cudaEventCreateWithFlags(&event, 0x80));
    SHOW(cudaStreamCreateWithFlags(&unused, 0x80));
    SHOW(cudaStreamDestroy(0));

    cudaGraph_t graph = nullptr;
    cudaStreamCaptureStatus status;
    SHOW(cudaStreamEndCapture(stream, &graph));
    SHOW(cudaStreamBeginCapture(0, cudaStreamCaptureModeGlobal));

    SHOW(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    SHOW(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    SHOW(cudaStreamSynchronize(stream));
    SHOW(cudaStreamIsCapturing(stream, &status));
    printf("capture status %d\n", (int)status);
    nothing<<<1, 1, 0, stream>>>();
    show("a launch into the broken capture", cudaPeekAtLastError());
    SHOW(cudaStreamEndCapture(stream, &graph));
    printf("the graph is %s\n", graph == nullptr ? "null" : "not null");

    void *pointer;
    CUDA_CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    SHOW(cudaMalloc(&pointer, 16));
    SHOW(cudaStreamEndCapture(stream, &graph));

    CUDA_CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    SHOW(cudaDeviceSynchronize());
    SHOW(cudaStreamEndCapture(stream, &graph));

    CUDA_CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    nothing<<<1, 1>>>();
    show("a launch into the default stream during a capture", cudaPeekAtLastError());
    SHOW(cudaStreamEndCapture(stream, &graph));

    CUDA_CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    CUDA_CHECK(cudaEventRecord(untimed, stream));
    CUDA_CHECK(cudaStreamWaitEvent(side, untimed));
    nothing<<<1, 1, 0, side>>>();
    show("a fork with no join", cudaStreamEndCapture(stream, &graph));
    SHOW(cudaStreamSynchronize(stream));
    return 0;
}
