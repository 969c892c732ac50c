"""Take NumPy, CuPy or PyTorch arrays to the backend, and results back to the caller's kind of array."""

import sys
from contextlib import ExitStack
from typing import Any, Literal

import numpy as np

from tensorcraft.runtime.backend import Backend
from tensorcraft.runtime.selection import BackendError, choose, current_backend, gpu_backend
from tensorcraft.runtime.tensor_maps import TensorMap, with_array

Library = Literal["NumPy", "CuPy", "PyTorch"]


def library_of(value: Any) -> Library | None:
    if isinstance(value, np.ndarray):
        return "NumPy"
    if (cupy := sys.modules.get("cupy")) and isinstance(value, cupy.ndarray):
        return "CuPy"
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        return "PyTorch"
    return None


class Call(ExitStack):
    """A context in which the backend works on the caller's device and stream."""

    backend: Backend

    def __init__(self, arrays: dict[str, Any], optional: dict[str, Any]) -> None:
        super().__init__()
        given = arrays | {name: array for name, array in optional.items() if array is not None}
        first_name, self._first = next(iter(given.items()))
        self.library = library_of(self._first)
        for name, array in given.items():
            if (library := library_of(array)) is None:
                raise TypeError(f"{name} must be a NumPy, CuPy or PyTorch array, not {type(array).__name__}")
            if library != self.library:
                raise TypeError(f"{name} is a {library} array, but {first_name} is a {self.library} array")
            if library == "PyTorch" and not array.is_cuda:
                raise TypeError(f"{name} is a tensor on the {array.device}: move it to the GPU, or pass {name}.numpy()")
            if array is not self._first and array.device != self._first.device:
                raise ValueError(f"{name} is on {array.device}, but {first_name} is on {self._first.device}")
        if self.library == "NumPy":
            self.backend = current_backend()
        elif reason := choose().why_no_gpu:
            raise BackendError(f"{first_name} is on a GPU, and the simulator takes NumPy arrays. {reason}")
        else:
            device = self._first.device
            self._ordinal = device.id if self.library == "CuPy" else device.index
            self.backend = gpu_backend(self._ordinal)

    def __enter__(self) -> "Call":
        if self.library == "NumPy":
            return self
        cuda, ordinal = self.backend.xp.cuda, self._ordinal
        if cuda.runtime.getDevice() != ordinal:
            self.enter_context(cuda.Device(ordinal))
        if self.library == "PyTorch":
            stream = sys.modules["torch"].cuda.current_stream(ordinal)
            if stream.cuda_stream != cuda.get_current_stream().ptr:
                self.enter_context(cuda.Stream.from_external(stream))
        return self

    def to_backend(self, array: Any) -> Any:
        """Device arrays are viewed, not copied."""
        if array is None or self.library == "CuPy":
            return array
        xp = self.backend.xp
        if self.library == "NumPy":
            return xp.asarray(array)
        # DLPack would do, but takes longer than a small kernel.
        dtype = np.dtype(str(array.dtype).removeprefix("torch."))
        memory = xp.cuda.UnownedMemory(array.data_ptr(), array.untyped_storage().nbytes(), array, self._ordinal)
        strides = [stride * dtype.itemsize for stride in array.stride()]
        return xp.ndarray(tuple(array.shape), dtype, xp.cuda.MemoryPointer(memory, 0), strides)

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        """An empty array of the caller's kind, from the caller's allocator."""
        if self.library == "PyTorch":
            return self._first.new_empty(shape, dtype=getattr(sys.modules["torch"], dtype.name))
        return (np if self.library == "NumPy" else self.backend.xp).empty(shape, dtype)

    def destination(self, out: Any) -> Any:
        """Where the backend can write what `deliver` will put in `out`."""
        return self.backend.xp.empty(out.shape, out.dtype) if self._crosses_the_bus else self.to_backend(out)

    def deliver(self, destination: Any, out: Any) -> None:
        if self._crosses_the_bus:
            out[...] = destination.get()

    @property
    def _crosses_the_bus(self) -> bool:
        return self.library == "NumPy" and self.backend.xp is not np


def to_host(value: Any) -> Any:
    """A NumPy copy of an array on a GPU; anything else as it is."""
    if isinstance(value, TensorMap):
        return with_array(value, to_host(value.array))
    if library_of(value) == "PyTorch":
        return value.detach().cpu().numpy()
    return value.get() if library_of(value) == "CuPy" else value
