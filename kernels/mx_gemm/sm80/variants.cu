#include "kernels/matmul/sm80/variant.cuh"
#include "kernels/mx_gemm/sm80/step.cuh"
#include "kernels/mx_gemm/variants.h"

namespace warpkiln::matmul::mx {

template <class Tile>
struct ByFormat {
  using TileT = Tile;

  static auto With(const Problem& problem, auto body) {
    using enum MxFormat;
    const MxFormat format = problem.b_format.mx();
    if (format == kNvfp4) return body((WideningStep<Tile, kNvfp4>*)nullptr);
    if (format == kE2M1) return body((WideningStep<Tile, kE2M1>*)nullptr);
    if (format == kE4M3) return body((WideningStep<Tile, kE4M3>*)nullptr);
    return body((WideningStep<Tile, kE5M2>*)nullptr);
  }
};

void AddSm80Variants(Table& table) {
  table.push_back(sm80::MakeVariant<ByFormat<sm80::MediumTile>>("sm80"));
#ifndef WARPKILN_FAST_BUILD
  table.push_back(sm80::MakeVariant<ByFormat<sm80::StreamingTile>>("sm80"));
  // Each weight is decoded by one warp only.
  table.push_back(sm80::MakeVariant<ByFormat<sm80::Tile<128, 128, 128, 32, 1>>>("sm80"));
#endif
}

}  // namespace warpkiln::matmul::mx
