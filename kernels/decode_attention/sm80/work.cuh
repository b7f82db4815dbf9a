// A CTA's part of the call: one split of up to 16 query heads that share their keys.
#pragma once

#include "kernels/decode_attention/sequence.cuh"
#include "kernels/device/grid.cuh"
#include "kernels/device/prefetch.cuh"
#include "kernels/device/sm80/shared.cuh"

namespace warpkiln::decode_attention {

struct MmaParams {
  Divisor splits, row_blocks, kv_heads;
  int warps_log2;
  bool clustered;
  MmaLayout layout;
  Operands op;
};

// Tells the compiler that all lanes branch alike on a value.
__device__ __forceinline__ uint32_t Uniform(uint32_t value) { return __shfl_sync(~0u, value, 0); }

struct Work {
  __device__ explicit Work(const MmaParams& p)
      : lane(threadIdx.x % 32), warp(Uniform(threadIdx.x / 32)) {
    const auto by_split = p.splits.Divide(blockIdx.x);
    const auto by_block = p.row_blocks.Divide(by_split.quotient);
    const auto by_head = p.kv_heads.Divide(by_block.quotient);
    split = by_split.remainder, kv_head = by_head.remainder, sequence = by_head.quotient;
    const uint32_t group = p.op.group.value(), before = by_block.remainder * MmaLayout::kMaxRows;
    first_head = kv_head * group + before;
    rows = min(group - before, uint32_t{MmaLayout::kMaxRows});
    stores_token = before == 0;
    first_tile = (split << p.warps_log2) + warp;
    tile_step = p.splits.value() << p.warps_log2;
  }

  uint32_t lane, warp, sequence, kv_head, split;
  uint32_t first_head, rows;
  uint32_t first_tile, tile_step;  // This warp's.
  bool stores_token;               // Of the CTAs that share the new token, this one stores it.
};

// Bytes from the start of the CTA's dynamic shared memory, as a pointer or a 32-bit address.
template <class T>
__device__ __forceinline__ T* SharedAt(uint32_t offset) {
  return reinterpret_cast<T*>(DynamicShared<char>() + offset);
}

__device__ __forceinline__ uint32_t SharedAddress(uint32_t offset) {
  return __cvta_generic_to_shared(DynamicShared<char>()) + offset;
}

// Starts to copy 16 bytes. Unless `wanted`, it writes zeros and reads nothing.
__device__ __forceinline__ void CopyOrZeroAsync(uint32_t to, const char* from, bool wanted) {
  asm volatile(
      "{ .reg .pred ignored; setp.eq.u32 ignored, %2, 0;"
      " cp.async.cg.shared.global [%0], [%1], 16, ignored; }" ::"r"(to),
      "l"(from), "r"(uint32_t{wanted})
      : "memory");
}

}  // namespace warpkiln::decode_attention
