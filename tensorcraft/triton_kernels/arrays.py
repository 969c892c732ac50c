"""A Triton kernel gets the address of an array's first element, and finds the others by strides that it is given."""

import sys
import warnings
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tensorcraft.common.arrays import DType
from tensorcraft.runtime.backends.interop import bits, library_of, numpy_dtype, to_host

_DTYPE_NAMES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float8_e4m3fn", "float8_e5m2", "bfloat16", "float16", "float32", "float64"),
)
_IN_ELEMENTS = "Triton counts strides in elements: pass `[stride // {0}.itemsize for stride in {0}.strides]`."


class Pointer:
    """An array of any library, with the two members that Triton reads of a tensor: `dtype` and `data_ptr`."""

    def __init__(self, name: str, array: Any) -> None:
        if isinstance(array, np.ma.MaskedArray):
            raise TypeError(f"{name} is a masked array, and kernels ignore masks: pass {name}.filled(...)")
        if library_of(array) == "PyTorch" and not array.is_cuda:
            array = to_host(array)  # a view, and no copy
        self.name, self.array = name, array
        self.dtype: DType = numpy_dtype(array.dtype)
        if self.dtype.name not in _DTYPE_NAMES or not self.dtype.isnative:
            raise TypeError(f"{name} is an array of {self.dtype}, and Triton has no such type")
        self.strides = self._strides_in_elements()
        # An axis of one element may have any stride, which is never used.
        self._axes = [(extent, stride) for extent, stride in zip(array.shape, self.strides, strict=True) if extent > 1]
        if any(stride < 0 for _, stride in self._axes):
            raise ValueError(f"{name} is a reversed view, with a negative stride: pass a copy of it")
        self._span = 1 + sum((extent - 1) * stride for extent, stride in self._axes)  # in elements

    def data_ptr(self) -> int:
        if isinstance(self.array, np.ndarray):
            return self.array.ctypes.data
        return self.array.data.ptr if library_of(self.array) == "CuPy" else self.array.data_ptr()

    @property
    def is_read_only(self) -> bool:
        return isinstance(self.array, np.ndarray) and not self.array.flags.writeable

    def overlaps(self, other: "Pointer") -> bool:
        first, second = sorted((self, other), key=Pointer.data_ptr)
        return second.data_ptr() < first.data_ptr() + first._span * first.dtype.itemsize

    def memory(self) -> Any:
        """A C-contiguous view of all that lies from the first element to the last, with the gaps of a strided view."""
        if not self._unusual_strides() or 0 in self.array.shape:
            return self.array
        length = self._span
        if isinstance(self.array, np.ndarray):
            return as_strided(bits(self.array), (length,), (self.dtype.itemsize,)).view(self.dtype)
        if library_of(self.array) == "CuPy":
            as_bytes = sys.modules["cupy"].ndarray(length * self.dtype.itemsize, np.uint8, self.array.data)
            return as_bytes.view(self.dtype)
        return self.array.as_strided((length,), (1,))

    def warn_if_strides_are_missing(self, integers: Collection[int]) -> None:
        """Only a warning, because a kernel may work out a stride from other arguments."""
        unusual = self._unusual_strides() - {1}
        if unusual and unusual.isdisjoint(integers) and 0 not in self.array.shape:
            message = f"{self.name} is not contiguous, and its strides {self.strides} are not among the arguments."
            warnings.warn(f"{message} Pass a contiguous copy, or its strides in elements.", stacklevel=4)

    def advice_on_byte_strides(self, integers: Mapping[str, int]) -> str:
        """Empty unless it seems that the strides were passed as NumPy and CuPy give them."""
        in_bytes = {stride * self.dtype.itemsize for _, stride in self._axes}
        given = {value for name, value in integers.items() if len(self._axes) > 1 or "stride" in name.lower()}
        if self.dtype.itemsize > 1 and in_bytes and in_bytes <= given:
            return f"`{self.name}.strides` are in bytes. {_IN_ELEMENTS.format(self.name)}"
        return ""

    def _strides_in_elements(self) -> tuple[int, ...]:
        if library_of(self.array) == "PyTorch":
            return tuple(self.array.stride())
        if any(part % self.dtype.itemsize for part in (self.data_ptr(), *self.array.strides)):
            raise ValueError(f"The elements of {self.name} are not aligned to their size: pass a copy of it")
        return tuple(stride // self.dtype.itemsize for stride in self.array.strides)

    def _unusual_strides(self) -> set[int]:
        """Those that a C-contiguous array of this shape would not have."""
        unusual, usual = set(), 1
        for extent, stride in reversed(self._axes):
            if stride != usual:
                unusual.add(stride)
            usual *= extent
        return unusual
