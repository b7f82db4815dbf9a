// Copies from global memory to LDS, with addresses for each thread, that pass the registers by.
#pragma once

#include "kernels/device/amd/tile.cuh"
#include "kernels/device/gfx1250/address.cuh"

namespace warpkiln::gfx1250 {

// Both addresses are aligned to kBytes.
template <int kBytes>
  requires(kBytes == 4 || kBytes == 8 || kBytes == 16)
__device__ __forceinline__ void CopyAsync(void* lds, const void* global) {
  if constexpr (kBytes == 4) {
    __builtin_amdgcn_global_load_async_to_lds_b32(InGlobal<int>(global), InLds<int>(lds), 0, 0);
  } else if constexpr (kBytes == 8) {
    using Words = amd::Registers<int, 2>;
    __builtin_amdgcn_global_load_async_to_lds_b64(InGlobal<Words>(global), InLds<Words>(lds), 0, 0);
  } else {
    using Words = amd::Registers<int, 4>;
    __builtin_amdgcn_global_load_async_to_lds_b128(InGlobal<Words>(global), InLds<Words>(lds), 0,
                                                   0);
  }
}

// Returns once all but the wave's latest kPending calls have landed. Other waves may read the
// data after a barrier.
template <int kPending = 0>
__device__ __forceinline__ void WaitForAsyncCopies() {
  __builtin_amdgcn_s_wait_asynccnt(kPending);
  PinLdsAccesses();
}

}  // namespace warpkiln::gfx1250
