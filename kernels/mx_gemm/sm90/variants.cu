#include "kernels/mx_gemm/sm90/kernel.cuh"
#include "kernels/mx_gemm/sm90/variants.h"

namespace warpkiln::mx_gemm {

void AddHopperVariants(std::vector<Variant>& table) {
  table.insert(table.end(), {
                                HopperVariant<Shape{16, 4, 2, 2, 0}>(),
                                HopperVariant<Shape{64, 4, 1, 2, 0}>(),
                                HopperVariant<Shape{128, 4, 1, 2, 0}>(),
                            });
}

}  // namespace warpkiln::mx_gemm
