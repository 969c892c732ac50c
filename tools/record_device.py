"""Record what the CUDA runtime says about this GPU. The simulator tells whole programs the same."""

import json
from typing import Any

from tensorcraft.programs.api.devices import RECORDED_DEVICE
from tensorcraft.programs.host.header import runtime_header

# These tell one card from another of its kind, or nothing.
_LEFT_OUT = ("uuid", "luid", "reserved")


def record() -> dict[str, Any]:
    header = runtime_header()
    ffi, cuda = header.ffi, header.library

    def answers(function: Any, result_type: str, enum: str, *more: int) -> dict[str, int]:
        result = ffi.new(f"{result_type} *")
        questions = ffi.typeof(f"enum {enum}").elements.items()
        return {name: result[0] for number, name in questions if not function(result, number, *more)}

    properties = ffi.new("struct cudaDeviceProp *")
    if status := cuda.cudaGetDeviceProperties(properties, 0):
        raise SystemExit(ffi.string(cuda.cudaGetErrorString(status)).decode())
    fields = {name: getattr(properties, name) for name in dir(properties) if name not in _LEFT_OUT}
    fields["name"] = ffi.string(fields["name"]).decode()
    priorities, memory = ffi.new("int[2]"), ffi.new("size_t[2]")
    cuda.cudaDeviceGetStreamPriorityRange(priorities, priorities + 1)
    cuda.cudaMemGetInfo(memory, memory + 1)
    return {
        "properties": {name: value if isinstance(value, int | str) else list(value) for name, value in fields.items()},
        "attributes": answers(cuda.cudaDeviceGetAttribute, "int", "cudaDeviceAttr", 0),
        "limits": answers(cuda.cudaDeviceGetLimit, "size_t", "cudaLimit"),
        "priorities": list(priorities),
        "free_memory": memory[0],
    }


if __name__ == "__main__":
    RECORDED_DEVICE.write_text(json.dumps(record(), indent=1) + "\n", encoding="utf-8")
