// The codes for a device or an attribute that does not exist, and the names and strings of common errors.
#include "check.h"

#define SHOW(call) show(#call, call)

void show(const char *what, cudaError_t error) {
    printf("%s\n    %d %s: %s\n", what, (int)error, cudaGetErrorName(error), cudaGetErrorString(error));
}

int main() {
    int value;
    size_t limit;
    cudaDeviceProp prop;
    SHOW(cudaGetLastError());
    SHOW(cudaSetDevice(99));
    SHOW(cudaSetDevice(-1));
    SHOW(cudaGetDevice(&value));
    printf("the device is still %d\n", value);
    SHOW(cudaGetLastError());
    SHOW(cudaGetDeviceProperties(&prop, 99));
    SHOW(cudaDeviceGetAttribute(&value, cudaDevAttrWarpSize, 99));
    SHOW(cudaDeviceGetAttribute(&value, (cudaDeviceAttr)9999, 0));
    SHOW(cudaPeekAtLastError());
    SHOW(cudaGetDeviceCount(nullptr));
    SHOW(cudaDeviceGetLimit(&limit, (cudaLimit)99));
    SHOW(cudaDeviceCanAccessPeer(&value, 0, 99));
    SHOW(cudaDeviceEnablePeerAccess(0, 0));
    SHOW(cudaGetLastError());
    SHOW(cudaDeviceReset());
    SHOW(cudaDeviceSynchronize());

    for (int code : {3, 9, 35, 98, 100, 209, 600, 700, 701, 702, 710, 716, 719, 801, 999, 12345})
        show("by number", (cudaError_t)code);
    return 0;
}
