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


@cache
def exclusive_use(backend: GpuBackend) -> FileLock:
    bus = backend.xp.cuda.Device(backend.ordinal).pci_bus_id.replace(":", "-")
    return FileLock(_COMMON_FOLDER / f"tensorcraft-gpu-{bus}.lock", mode=0o666, timeout=_LONGEST_QUEUE)
