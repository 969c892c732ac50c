"""One timing at a time on a GPU, among all TensorCraft's users on a machine."""

import os
import tempfile
from functools import cache
from pathlib import Path

from filelock import FileLock

from tensorcraft.runtime.gpu import GpuBackend

# Not $TMPDIR, which a lab may set apart for each user.
_COMMON_FOLDER = Path("/tmp" if os.name == "posix" else tempfile.gettempdir())
_LONGEST_QUEUE = 500  # seconds
_POLL = 0.005  # seconds for which the GPU may idle while someone waits


@cache
def exclusive_use(backend: GpuBackend) -> FileLock:
    return gpu_lock(backend.xp.cuda.Device(backend.ordinal).pci_bus_id)


def gpu_lock(bus: str) -> FileLock:
    path = _COMMON_FOLDER / f"tensorcraft-gpu-{bus.replace(':', '-')}.lock"
    lock = FileLock(path, mode=0o666, timeout=_LONGEST_QUEUE)
    lock.poll_interval = _POLL
    return lock
