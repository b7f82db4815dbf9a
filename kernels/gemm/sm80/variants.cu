#include "kernels/gemm/sm80/step.cuh"
#include "kernels/gemm/variants.h"
#include "kernels/matmul/sm80/variant.cuh"

namespace warpkiln::matmul::halves {

template <class Tile>
struct ByDirection {
  using TileT = Tile;

  static auto With(const Problem& problem, auto body) {
    if (problem.b_is_kn) return body((HalfStep<Tile, true>*)nullptr);
    return body((HalfStep<Tile, false>*)nullptr);
  }
};

void AddSm80Variants(Table& table) {
  table.push_back(sm80::MakeVariant<ByDirection<sm80::MediumTile>>("sm80"));
#ifndef WARPKILN_FAST_BUILD
  table.push_back(sm80::MakeVariant<ByDirection<sm80::StreamingTile>>("sm80"));
  table.push_back(sm80::MakeVariant<ByDirection<sm80::Tile<128, 128, 64, 64, 1>>>("sm80"));
#endif
}

}  // namespace warpkiln::matmul::halves
