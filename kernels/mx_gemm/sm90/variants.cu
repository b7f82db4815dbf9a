#include "kernels/mx_gemm/sm90/kernel.cuh"
#include "kernels/mx_gemm/sm90/variants.h"

namespace warpkiln::mx_gemm {

void AddHopperVariants(std::vector<Variant>& table) {
  AddNarrowVariants(table);
  table.insert(table.end(), {
                                HopperVariant<Shape{16, 4, 2}>(),
                                HopperVariant<Shape{128, 3, 1}>(),
#ifndef WARPKILN_FAST_BUILD
                                HopperVariant<Shape{8, 4, 2}>(),
                                HopperVariant<Shape{32, 4, 1}>(),
                                HopperVariant<Shape{64, 3, 1}>(),
                                // Experts tend to have a multiple of 128 rows on average, and so
                                // half of them have a few more.
                                HopperVariant<Shape{144, 3, 1}>(),
                                HopperVariant<Shape{256, 2, 1}>(),
#endif
                            });
}

}  // namespace warpkiln::mx_gemm
