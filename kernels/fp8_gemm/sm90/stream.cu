#include "kernels/fp8_gemm/sm90/stream_kernel.cuh"
#include "kernels/fp8_gemm/sm90/variants.h"

namespace warpkiln::fp8_gemm {

void AddStreamVariants(std::vector<Variant>& table) {
  table.insert(table.end(), {
                                StreamVariant<StreamShape{16, 2}>(),
                                StreamVariant<StreamShape{16, 2, true}>(),
#ifndef WARPKILN_FAST_BUILD
                                StreamVariant<StreamShape{8, 2}>(),
                                StreamVariant<StreamShape{8, 4}>(),
                                StreamVariant<StreamShape{8, 2, true}>(),
                                StreamVariant<StreamShape{8, 4, true}>(),
                                StreamVariant<StreamShape{16, 1}>(),
                                StreamVariant<StreamShape{16, 1, true}>(),
                                StreamVariant<StreamShape{32, 1}>(),
                                StreamVariant<StreamShape{32, 2}>(),
                                StreamVariant<StreamShape{32, 1, true}>(),
                                StreamVariant<StreamShape{64, 1}>(),
                                StreamVariant<StreamShape{64, 2}>(),
#endif
                            });
}

}  // namespace warpkiln::fp8_gemm
