"""Ask the compiler for a kernel's parameter types and for the values of constants.

PTX has neither. But NVRTC gives the mangled name of any expression, and the mangled name of a template instance spells
out its arguments. So we ask for the name of a "probe" variable whose template arguments are the numbers that we want.
"""

import re
from dataclasses import dataclass

import numpy as np

from tensorcraft.common.arrays import ELEMENTS, FLOATS, DType

# The C++ scalar types, with NumPy's character for each.
_SCALARS = {
    "bool": "?",
    "char": "b",
    "signed char": "b",
    "unsigned char": "B",
    "short": "h",
    "unsigned short": "H",
    "int": "i",
    "unsigned": "I",
    "long": "l",
    "unsigned long": "L",
    "long long": "q",
    "unsigned long long": "Q",
    "float": "f",
    "double": "d",
    "__half": "e",
}
_DTYPES: dict[str, DType] = {name: np.dtype(character) for name, character in _SCALARS.items()}
_DTYPES |= {"__nv_bfloat16": FLOATS["bf16"], "__nv_fp8_e4m3": ELEMENTS["e4m3"], "__nv_fp8_e5m2": ELEMENTS["e5m2"]}
# A pointer to one of these vector types takes an array of its elements.
_VECTORS = {"float2": "float", "float4": "float", "int2": "int", "int4": "int", "__half2": "__half"}
_OTHER_SPELLINGS = {"half": "__half", "half2": "__half2", "nv_bfloat16": "__nv_bfloat16", "unsigned int": "unsigned"}
_OTHER_SPELLINGS |= {"int8_t": "signed char", "int16_t": "short", "int32_t": "int", "int64_t": "long long"}
_OTHER_SPELLINGS |= {"uint8_t": "unsigned char", "uint16_t": "unsigned short", "uint32_t": "unsigned"}
_OTHER_SPELLINGS |= {"uint64_t": "unsigned long long", "size_t": "unsigned long long", "uint": "unsigned"}
_TYPE_NAMES = ["", *_DTYPES, *_VECTORS]  # index 0 is for all other types

# Each parameter is encoded as one number: its index in _TYPE_NAMES, two flags, and its size in bytes.
_TYPE_MASK = 63
_CONST_FLAG = 64
_POINTER_FLAG = 128
_SIZE_SHIFT = 8

HEADER = f"""
struct __half; struct __half2; struct __nv_bfloat16; struct __nv_fp8_e4m3; struct __nv_fp8_e5m2;
template <long long...> struct tc_numbers {{}};
template <class> __device__ char tc_probe;
template <class T> constexpr int tc_code = 0;
template <class T> constexpr int tc_code<const T> = tc_code<T> | {_CONST_FLAG};
template <class T> constexpr int tc_code<volatile T> = tc_code<T>;
template <class T> constexpr int tc_code<const volatile T> = tc_code<T> | {_CONST_FLAG};
template <class T> constexpr int tc_code<T*> = ((tc_code<T> & {_POINTER_FLAG}) ? 0 : tc_code<T>) | {_POINTER_FLAG};
template <class... T>
__device__ tc_numbers<((sizeof(T) << {_SIZE_SHIFT}) | tc_code<T>)...> tc_signature(void (*)(T...));
"""
HEADER += "".join(
    f"template <> constexpr int tc_code<{name}> = {index};\n" for index, name in enumerate(_TYPE_NAMES) if name
)


@dataclass(frozen=True)
class Parameter:
    name: str
    element: str  # the C++ type, or the type that it points to; empty for a struct or void
    is_pointer: bool
    is_const: bool
    size: int  # in bytes

    @classmethod
    def decode(cls, name: str, code: int) -> "Parameter":
        """`code` is one of the numbers that the probe of a signature gives."""
        return cls(
            name,
            element=_TYPE_NAMES[code & _TYPE_MASK],
            is_pointer=bool(code & _POINTER_FLAG),
            is_const=bool(code & _CONST_FLAG),
            size=code >> _SIZE_SHIFT,
        )

    @property
    def dtype(self) -> DType | None:
        """The dtype of the argument, or None for a struct or void."""
        return element_dtype(self.element) if self.is_pointer else _DTYPES.get(self.element)

    def __str__(self) -> str:
        if not self.is_pointer:
            return f"{self.element or 'struct'} {self.name}"
        qualifier = "const " if self.is_const else ""
        return f"{qualifier}{self.element or 'void'}* {self.name}"


def element_dtype(name: str) -> DType | None:
    """The dtype of a C++ scalar type, or of a vector type's elements."""
    name = _OTHER_SPELLINGS.get(name, name)
    return _DTYPES.get(_VECTORS.get(name, name))


def type_name(dtype: DType) -> str | None:
    """The C++ type of a dtype's elements, if it has one."""
    return next((name for name in reversed(_DTYPES) if _DTYPES[name] == dtype), None)


def of_signature(kernel: str) -> str:
    """An expression whose mangled name has one number for each of the kernel's parameters."""
    return f"&tc_probe<decltype(tc_signature({kernel}))>"


def of_constant(constant: str) -> str:
    """An expression whose mangled name has the value of an integer constant."""
    return f"&tc_probe<tc_numbers<({constant})>>"


def numbers_in(mangled: str) -> list[int]:
    """A `long long` template argument is mangled as Lx<digits>E, with n for a minus sign."""
    return [int(digits.replace("n", "-")) for digits in re.findall(r"Lx(n?\d+)E", mangled)]
