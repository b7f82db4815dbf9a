#include "kernels/matmul/sm80/variant.cuh"
#include "kernels/mx_gemm/sm80/step.cuh"
#include "kernels/mx_gemm/variants.h"

namespace warpkiln::matmul::mx {

template <class Tile>
struct ByWeightBits {
  using TileT = Tile;

  static auto With(const Problem& problem, auto body) {
    if (problem.b_format.is_nvfp4()) return body((WideningStep<Tile, 4, true>*)nullptr);
    if (problem.b_format.mx() == MxFormat::kE2M1) return body((WideningStep<Tile, 4>*)nullptr);
    return body((WideningStep<Tile, 8>*)nullptr);
  }
};

void AddSm80Variants(Table& table) {
  table.push_back(sm80::MakeVariant<ByWeightBits<sm80::MediumTile>>("sm80"));
#ifndef WARPKILN_FAST_BUILD
  table.push_back(sm80::MakeVariant<ByWeightBits<sm80::StreamingTile>>("sm80"));
  // Each weight is decoded by one warp only.
  table.push_back(sm80::MakeVariant<ByWeightBits<sm80::Tile<128, 128, 128, 32, 1>>>("sm80"));
#endif
}

}  // namespace warpkiln::matmul::mx
