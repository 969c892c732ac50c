// Pointers as PTX's instructions for shared memory want them.
#pragma once

namespace tc {

__device__ inline uint32_t shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

}  // namespace tc
