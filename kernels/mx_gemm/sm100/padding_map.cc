#include "kernels/mx_gemm/sm100/padding_map.h"

#include "kernels/common/fail.h"
#include "kernels/runtime/cuda.h"
#include "kernels/runtime/small_maps.h"

namespace warpkiln::matmul::mx {

CUtensorMap MakePaddingMap(const MatrixStack& codes, int64_t rows, int64_t values, int box_rows) {
  static void* const function = DriverFunction("cuTensorMapEncodeTiled");
  const cuuint64_t extents[] = {cuuint64_t(values), cuuint64_t(rows), cuuint64_t(codes.layers)};
  const cuuint64_t strides[] = {cuuint64_t(codes.first.row_stride), cuuint64_t(codes.layer_stride)};
  const cuuint32_t box[] = {128, cuuint32_t(box_rows), 1}, steps[] = {1, 1, 1};
  CUtensorMap map;
  if (const CUresult status = reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function)(
          &map, CU_TENSOR_MAP_DATA_TYPE_16U4_ALIGN16B, 3, codes.first.data, extents, strides, box,
          steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
          CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE)) {
    FailInternally(Concat("CUDA refused a map of ", rows, " x ", values, " e2m1: error ", status));
  }
  MendIfSmall(map, codes, rows, values / 2);
  return map;
}

}  // namespace warpkiln::matmul::mx
