#include "kernels/fp8_gemm/sm90/tile_kernel.cuh"
#include "kernels/fp8_gemm/sm90/variants.h"

namespace warpkiln::fp8_gemm {

void AddTileVariants(std::vector<Variant>& table) {
  table.insert(table.end(), {
                                TileVariant<TileShape{128, 128}>(),
                                TileVariant<TileShape{128, 128, true}>(),
#ifndef WARPKILN_FAST_BUILD
                                TileVariant<TileShape{64, 32}>(),
                                TileVariant<TileShape{64, 64}>(),
                                TileVariant<TileShape{64, 96}>(),
                                TileVariant<TileShape{64, 128}>(),
                                TileVariant<TileShape{128, 32}>(),
                                TileVariant<TileShape{128, 48}>(),
                                TileVariant<TileShape{128, 64}>(),
                                TileVariant<TileShape{128, 96}>(),
                                TileVariant<TileShape{128, 144}>(),
                                TileVariant<TileShape{128, 160}>(),
                                TileVariant<TileShape{128, 176}>(),
                                TileVariant<TileShape{128, 192}>(),
                                TileVariant<TileShape{128, 224}>(),
                                TileVariant<TileShape{128, 256}>(),
#endif
                            });
}

}  // namespace warpkiln::fp8_gemm
