"""Launch the kernels of faults.py with the driver alone: it starts quickly, and no pool hides the arrays' ends."""

import ctypes
import sys
from pathlib import Path

from cuda.bindings import driver

threads, shared = map(int, sys.argv[1:3])
driver.cuInit(0)
driver.cuCtxSetCurrent(driver.cuDevicePrimaryCtxRetain(driver.cuDeviceGet(0)[1])[1])
for path in map(Path, sys.argv[3:]):
    status, kernel = driver.cuModuleGetFunction(driver.cuModuleLoad(bytes(path))[1], b"k")
    arrays = [int(driver.cuMemAlloc(512)[1]) for _ in range(3)]
    for array in arrays[:2]:
        driver.cuMemcpyHtoD(array, (ctypes.c_float * 128)(*(i / 128 for i in range(128))), 512)
    arguments = (*arrays, 64), (ctypes.c_void_p,) * 3 + (ctypes.c_int,)
    blocks = int(path.suffixes[0][1:])
    (launched,) = driver.cuLaunchKernel(kernel, blocks, 1, 1, threads, 1, 1, shared, 0, arguments, 0)
    print("launched" if status == launched == 0 else "not launched", flush=True)
    driver.cuCtxSynchronize()
