// The loop that multiplies 16-bit stages, in both Hopper kernels. A stage has its rows of a first.
#pragma once

#include "kernels/gemm/sm90/stream_shape.h"
#include "kernels/matmul/sm90/multiply.cuh"

namespace warpkiln::matmul::halves {

// These are immediates of wgmma, so a kernel holds a loop for each of their values.
struct Encoding {
  Encoding(const Operands& op, const Schedule&)
      : is_bfloat16(op.b_format.codes == DType::kBFloat16), b_is_kn(op.b_is_kn) {}

  bool is_bfloat16, b_is_kn;
};

// If kSwapped, b fills the product's 64 rows and a its columns.
template <bool kSwapped, bool kTakesKn, int N, class Release, class Meanwhile>
__device__ __forceinline__ void Multiply(const Encoding& encoding, Ring& ring, int stage_bytes,
                                         sm90::TileDescriptor a, sm90::TileDescriptor b, int steps,
                                         float (&sum)[N], Release release, Meanwhile meanwhile) {
  const auto run = [&]<class T, Major kB>() {
    if constexpr (kSwapped) {
      MultiplyAs<T, kB, Major::K, false>(ring, stage_bytes, b, a, steps, sum, release, meanwhile);
    } else {
      MultiplyAs<T, Major::K, kB, true>(ring, stage_bytes, a, b, steps, sum, release, meanwhile);
    }
  };
  __builtin_assume(steps > 0);
  const bool kn = kTakesKn && encoding.b_is_kn;
  if (encoding.is_bfloat16) {
    kn ? run.template operator()<__nv_bfloat16, Major::MN>()
       : run.template operator()<__nv_bfloat16, Major::K>();
  } else {
    kn ? run.template operator()<__half, Major::MN>() : run.template operator()<__half, Major::K>();
  }
}

}  // namespace warpkiln::matmul::halves
