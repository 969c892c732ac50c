"""What this machine can run, found by trying it."""

import platform
from collections.abc import Iterator
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np

from tensorcraft.findings import KernelError
from tensorcraft.kernel import Kernel
from tensorcraft.runtime.compiling import confinement, nvcc, nvrtc
from tensorcraft.runtime.devices import FEATURES
from tensorcraft.runtime.isolation.worker import WorkerFault
from tensorcraft.runtime.selection import BackendError, choose

_TRIAL = """#include <cuda_fp16.h>
#include <mma.h>
__global__ void twice(float* x) { x[threadIdx.x] *= __half2float(__float2half(2.0f)); }
"""


class Check(NamedTuple):
    name: str
    ok: bool | None  # None: absent, but the course works without it
    detail: str


def examine() -> Iterator[Check]:
    yield Check("Python", True, f"{platform.python_version()} on {platform.system()} {platform.machine()}")
    try:
        yield Check("Compiler", True, f"NVRTC {nvrtc.version()}")
        choice = choose()
    except (nvrtc.CompilerMissing, BackendError) as error:
        yield Check("Compiler" if isinstance(error, nvrtc.CompilerMissing) else "GPU", False, str(error))
        return
    device = choice.device
    if device.backend == "gpu":
        features = ", ".join(f"{'' if device.has(name) else 'no '}{name}" for name in FEATURES)
        yield Check("GPU", True, f"{device}: {device.architecture}, {device.multiprocessors} SMs; {features}")
    else:
        consequence = "Kernels run in the simulator. Their speed is estimated, and speed marks stay pending."
        yield Check("GPU", False if choice.gpu_is_broken else None, f"{choice.why_no_gpu} {consequence}")
    yield _trial_launch(device.name)
    if confinement.is_available():
        yield Check("Confinement", True, "Landlock keeps the compiler to its header folders")
    else:
        yield Check("Confinement", None, "No Landlock here: only the list of allowed headers guards files")
    yield _whole_programs()
    missing = [name for name in ("jupyterlab", "nbgrader") if find_spec(name) is None]
    detail = f"{' and '.join(missing)} not installed" if missing else "JupyterLab and nbgrader are installed"
    yield Check("Notebooks", None if missing else True, detail)


def _whole_programs() -> Check:
    try:
        return Check("Programs", True, f"nvcc is in {nvcc.toolkit_folder()}")
    except nvrtc.CompilerMissing as error:
        return Check("Programs", None, str(error))


def _trial_launch(device: str) -> Check:
    values = np.arange(32, dtype=np.float32)
    try:
        Kernel(_TRIAL, "twice").launch(1, 32, values)
    except (KernelError, WorkerFault) as error:
        return Check("Trial kernel", False, str(error))
    right = bool((values == 2 * np.arange(32)).all())
    return Check("Trial kernel", right, f"gave the {'right' if right else 'wrong'} result on the {device}")
