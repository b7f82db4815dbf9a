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

CUtensorMap Encode(const MatrixStack& stack, bool has_layers, int64_t cols, TmaBox box,
                   std::initializer_list<TmaAxis> axes) {
  static const auto encode =
      reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(DriverFunction("cuTensorMapEncodeTiled"));
  const Matrix& matrix = stack.first;
  const int size = SizeOf(matrix.dtype);
  cuuint64_t extents[5] = {cuuint64_t(cols)}, strides[4] = {};
  cuuint32_t box_extents[5] = {cuuint32_t(box.cols)};
  const cuuint32_t steps[] = {1, 1, 1, 1, 1};
  int rank = 1;
  int64_t rows = 1;
  const auto add = [&](TmaAxis axis) {
    extents[rank] = axis.extent, strides[rank - 1] = axis.stride * size;
    box_extents[rank++] = axis.box;
  };
  for (const TmaAxis& axis : axes) add(axis), rows *= axis.extent;
  if (has_layers) add({stack.layers, stack.layer_stride, 1});
  // On an H100, fetching pairs of lines pays only for a tensor that takes long to read.
  constexpr double kLongBytes = 128e6;
  const auto fetch = double(stack.layers) * rows * cols * size > kLongBytes
                         ? CU_TENSOR_MAP_L2_PROMOTION_L2_256B
                         : CU_TENSOR_MAP_L2_PROMOTION_L2_128B;
  CUtensorMap map;
  const CUresult status =
      encode(&map, TypeOfWidth(size), rank, matrix.data, extents, strides, box_extents, steps,
             CU_TENSOR_MAP_INTERLEAVE_NONE,
             box.swizzled ? SwizzleOfWidth(box.cols * size) : CU_TENSOR_MAP_SWIZZLE_NONE, fetch,
             CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) {
    FailInternally(Concat("CUDA refused a tensor map of ", rows, " x ", cols, " with row stride ",
                          matrix.row_stride, ": error ", status));
  }
  MendIfSmall(map, stack, rows, cols * size);
  return map;
}

}  // namespace

CUtensorMap MakeTensorMap(const Matrix& matrix, int64_t rows, int64_t cols, TmaBox box) {
  return Encode({matrix}, false, cols, box, {{rows, matrix.row_stride, box.rows}});
}

CUtensorMap MakeTensorMap(const MatrixStack& stack, int64_t rows, int64_t cols, TmaBox box) {
  return Encode(stack, true, cols, box, {{rows, stack.first.row_stride, box.rows}});
}

CUtensorMap MakeTensorMap(const MatrixStack& stack, int64_t cols, TmaBox box,
                          std::initializer_list<TmaAxis> rows) {
  return Encode(stack, true, cols, box, rows);
}

}  // namespace warpkiln
