"""Before `main`, code that nvcc has generated tells the runtime each file's kernels and variables."""

from tensorcraft.programs.api.registry import provides
from tensorcraft.programs.device.context import Context
from tensorcraft.programs.device.functions import Function, RegisteredModule
from tensorcraft.programs.device.memory import Kind
from tensorcraft.programs.host.values import Pointer


@provides("__cudaRegisterFatBinary")
def register_module(cuda: Context, fat_binary: int) -> int:
    """Files register in the order in which they were linked."""
    return cuda.handles.of(RegisteredModule(next(cuda.unregistered_modules), cuda.memory))


@provides("__cudaRegisterFatBinaryEnd", "__cudaUnregisterFatBinary", "__cudaInitModule")
def nothing_to_do(cuda: Context, module: int) -> int:
    return True


@provides("__cudaRegisterFunction")
def register_function(cuda: Context, module: int, stub: int, symbol: Pointer) -> int:
    cuda.functions[stub] = Function(cuda.handles.get(module, RegisteredModule), symbol.string())
    return True


@provides("__cudaRegisterVar")
def register_variable(cuda: Context, module: int, shadow: int, symbol: Pointer) -> int:
    cuda.symbols[shadow] = (cuda.handles.get(module, RegisteredModule), symbol.string())
    return True


@provides("__cudaRegisterManagedVar")
def register_managed_variable(cuda: Context, module: int, pointer: Pointer, symbol: Pointer) -> int:
    """Host code reaches a `__managed__` variable through a pointer, so the variable moves to managed memory."""
    registered, name = cuda.handles.get(module, RegisteredModule), symbol.string()
    on_device = registered.loaded.variables[name]
    managed = registered.loaded.variables[name] = cuda.memory.create(Kind.MANAGED, on_device.size, stack=())
    managed.name = on_device.name
    cuda.host.write(managed.base, on_device.data)
    pointer.store(managed.base)
    cuda.symbols[managed.base] = (registered, name)
    return True
