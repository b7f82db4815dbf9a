#include "kernels/fp8_gemm/sm90/tile_geometry.h"

namespace warpkiln::matmul::fp8 {

static const char* Refusal(TileGeometry geometry, const Problem& problem, const DeviceFacts&) {
  if (problem.b_has_row_scales != geometry.row_scales) {
    return geometry.row_scales ? "b_scale must have a row for each row of b"
                               : "b_scale must have 128 x 128 blocks";
  }
  if (!geometry.gated || !IsGated(problem.activation)) return nullptr;
  const int cols = geometry.scale_cols();
  const bool straddles = Alternates(problem.activation) ? 2 * cols > kBlockK : problem.n / 2 % cols;
  return straddles ? "its gate or up rows would straddle the blocks of b_scale" : nullptr;
}

Variant Fp8TileVariant(TileGeometry geometry, LaunchFunction launch) {
  const Variant tile =
      Refusing(std::bind_front(Refusal, geometry),
               TileVariant(geometry.shape(), geometry.row_scales ? "_row_scales" : "", launch));
  // The fit has seen no row scales, which double the work between two products.
  const auto slower = [](const Problem&, const DeviceFacts&, Schedule& schedule) {
    schedule.cost_us *= 1.4f;
  };
  return geometry.row_scales ? Amending(slower, tile) : tile;
}

}  // namespace warpkiln::matmul::fp8
