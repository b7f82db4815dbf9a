// Which tokens a sequence attends to, and where the cache keeps them.
#pragma once

#include "kernels/common/math.h"
#include "kernels/decode_attention/launch.h"
#include "kernels/device/activation.cuh"
#include "kernels/device/fetch.cuh"

namespace warpkiln::decode_attention {

// The `top` of no tokens. It is finite, so that the difference of two is a number.
inline constexpr float kNoTop = -3e38f;

// It passes L1 by, so a guess made before the wait for the previous kernel leaves no stale line.
// A null address gives an index that is out of range.
__device__ __forceinline__ FetchedIndex FetchFreshIndex(const char* address, DType dtype) {
  FetchedIndex index{~0u, 0};
#ifdef __CUDA_ARCH__
  asm volatile(
      "{ .reg .pred low, high; setp.ne.u64 low, %2, 0; setp.ne.and.u32 high, %3, 0, low;"
      " @low ld.relaxed.gpu.global.u32 %0, [%2]; @high ld.relaxed.gpu.global.u32 %1, [%2 + 4]; }"
      : "+r"(index.low), "+r"(index.high)
      : "l"(address), "r"(uint32_t{dtype == DType::kInt64}));
#else
  if (address) index = FetchIndex(address, dtype);
#endif
  return index;
}

// The positions from `begin` up to `end`, which is 0 for padding.
struct Span {
  uint32_t begin, end;

  static __device__ FetchedIndex FetchLength(const Operands& op, uint32_t sequence) {
    return FetchFreshIndex(op.seq_lens.At(sequence), op.seq_lens.dtype);
  }
  static __device__ uint32_t Bounded(const Operands& op, const FetchedIndex& length) {
    return max(length.Below(op.max_length + 1), 0);
  }
  static __device__ Span Of(const Operands& op, uint32_t length) {
    return {length - min(length, op.window), length};
  }
  static __device__ Span Load(const Operands& op, uint32_t sequence) {
    return Of(op, Bounded(op, FetchLength(op, sequence)));
  }

  __device__ uint32_t tiles() const { return CeilDiv(end - begin, kTileTokens); }

  // The splits that get a tile, if each has 2^warps_log2 warps. The first always takes part.
  __device__ uint32_t BusySplits(uint32_t splits, int warps_log2) const {
    return min(splits, (max(tiles(), 1u) + (1u << warps_log2) - 1) >> warps_log2);
  }
};

struct Token {
  const char* entry;  // In the block table, or null for a position past the end.
  uint32_t slot;
  FetchedIndex page;

  static __device__ Token Fetch(const Operands& op, uint32_t sequence, const Span& span,
                                uint32_t position) {
    const auto [column, slot] = op.page_size.Divide(position);
    return Token{position < span.end ? op.block_table.At(sequence, column) : nullptr, slot}.Again(
        op);
  }

  // With the page as it is now.
  __device__ Token Again(const Operands& op) const {
    return {entry, slot, FetchFreshIndex(entry, op.block_table.dtype)};
  }
};

// What a head starts from. `sink` is the bits of its sink, in the one place that counts it.
__device__ __forceinline__ Mass FirstMass(const Operands& op, bool has_sink, uint32_t sink) {
  const float logit = has_sink ? kLog2E * DecodeFloat(sink, op.sinks.dtype) : -INFINITY;
  const float top = fmaxf(logit, kNoTop);
  return {top, logit == top ? 1.f : Exp2(logit)};
}

// From a weighted sum of values to their mean. With no tokens that is zero.
__device__ __forceinline__ float Normaliser(const Mass& mass) {
  return mass.total == 0 ? 0 : __fdividef(1.f, mass.total);
}

}  // namespace warpkiln::decode_attention
