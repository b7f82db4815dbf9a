#include "kernels/fp8_gemm/sm90/stream_kernel.cuh"
#include "kernels/fp8_gemm/sm90/variants.h"

namespace warpkiln::fp8_gemm {

void AddStreamVariants(std::vector<Variant>& table) {
  table.push_back(StreamVariant<StreamShape{16, 2}>());
  table.push_back(StreamVariant<StreamShape{16, 2, true}>());
#ifndef WARPKILN_FAST_BUILD
  table.push_back(StreamVariant<StreamShape{8, 2}>());
  table.push_back(StreamVariant<StreamShape{8, 4}>());
  table.push_back(StreamVariant<StreamShape{8, 2, true}>());
  table.push_back(StreamVariant<StreamShape{8, 4, true}>());
  table.push_back(StreamVariant<StreamShape{16, 1}>());
  table.push_back(StreamVariant<StreamShape{16, 1, true}>());
  table.push_back(StreamVariant<StreamShape{32, 2}>());
  table.push_back(StreamVariant<StreamShape{32, 1, true}>());
  table.push_back(StreamVariant<StreamShape{64, 1}>());
#endif
}

}  // namespace warpkiln::fp8_gemm
