#include "kernels/runtime/tensor_map.h"

#include "kernels/common/fail.h"
#include "kernels/runtime/cuda.h"
#include "kernels/runtime/small_maps.h"

namespace warpkiln {
namespace {

// Copies only move bits, so the width is all that matters.
CUtensorMapDataType TypeOfWidth(int bytes) {
  return bytes == 1   ? CU_TENSOR_MAP_DATA_TYPE_UINT8
         : bytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                      : CU_TENSOR_MAP_DATA_TYPE_UINT32;
}

CUtensorMapSwizzle SwizzleOfWidth(int bytes) {
  return bytes == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
         : bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                       : CU_TENSOR_MAP_SWIZZLE_32B;
}

CUtensorMap Encode(int rank, const MatrixStack& stack, int64_t rows, int64_t cols, TmaBox box) {
  static const auto encode =
      reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(DriverFunction("cuTensorMapEncodeTiled"));
  const Matrix& matrix = stack.first;
  const int size = SizeOf(matrix.dtype);
  const cuuint64_t extents[] = {cuuint64_t(cols), cuuint64_t(rows), cuuint64_t(stack.layers)};
  const cuuint64_t strides[] = {cuuint64_t(matrix.row_stride * size),
                                cuuint64_t(stack.layer_stride * size)};
  const cuuint32_t box_extents[] = {cuuint32_t(box.cols), cuuint32_t(box.rows), 1};
  const cuuint32_t steps[] = {1, 1, 1};
  CUtensorMap map;
  const CUresult status =
      encode(&map, TypeOfWidth(size), rank, matrix.data, extents, strides, box_extents, steps,
             CU_TENSOR_MAP_INTERLEAVE_NONE,
             box.swizzled ? SwizzleOfWidth(box.cols * size) : CU_TENSOR_MAP_SWIZZLE_NONE,
             CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) {
    FailInternally(Concat("CUDA refused a tensor map of ", rows, " x ", cols, " with row stride ",
                          matrix.row_stride, ": error ", status));
  }
  MendIfSmall(map, stack, rows, cols * size);
  return map;
}

}  // namespace

CUtensorMap MakeTensorMap(const Matrix& matrix, int64_t rows, int64_t cols, TmaBox box) {
  return Encode(2, {matrix}, rows, cols, box);
}

CUtensorMap MakeTensorMap(const MatrixStack& stack, int64_t rows, int64_t cols, TmaBox box) {
  return Encode(3, stack, rows, cols, box);
}

}  // namespace warpkiln
