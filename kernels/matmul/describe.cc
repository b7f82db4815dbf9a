#include "kernels/matmul/call.h"
#include "kernels/runtime/tensor_map.h"

namespace warpkiln::matmul {

std::optional<MatrixStack> Call::StackOf(const TensorView& tensor) const {
  if (is_batch()) return MatrixStack::Of(tensor);
  const Rows rows(tensor);
  if (!rows.is_matrix()) return std::nullopt;
  return MatrixStack{rows.matrix()};
}

TensorView Transposed(TensorView tensor) {
  std::swap(tensor.shape[-2], tensor.shape[-1]);
  std::swap(tensor.strides[-2], tensor.strides[-1]);
  return tensor;
}

Problem Describe(const Call& call) {
  const std::optional<MatrixStack> a = call.StackOf(call.a), out = call.StackOf(call.out);
  const MatrixStack b = MatrixStack::Of(call.b);
  const int batch = call.is_batch() ? b.layers : 1;
  const int m = RowCount(call.a) / batch, n = call.b.shape[-2];
  const bool is_quantised_here = call.b_format.is_fp8() && !call.b_scale;
  const bool nk = is_quantised_here || TmaCanAddress(b),
             may_be_kn = !nk && call.b_format.is_16bit();
  const bool kn = may_be_kn && TmaCanAddress(MatrixStack::Of(Transposed(call.b)));
  const auto is_float32 = [](const auto& scale) {
    return !scale || scale->dtype == DType::kFloat32;
  };
  return {
      .m = m,
      .n = n,
      .k = int(call.b.shape[-1] * call.b_format.values_per_element()),
      .experts = call.groups ? b.layers : 0,
      .further_groups = call.groups.row_experts ? std::max(m - b.layers, 0) : 0,
      .max_group_rows = call.groups ? MaxGroupRows(call.a) : m,
      .batch = batch,
      .a_format = call.a_format,
      .b_format = call.b_format,
      .activation = call.activation,
      .a_is_aligned = a && TmaCanAddress(*a),
      .b_is_aligned = nk || kn,
      .b_is_aligned_to_32 = b.first.RowsAlignedTo(32) && b.layer_stride % 32 == 0,
      .b_is_kn = kn || (may_be_kn && n > 1 && call.b.strides[-2] < call.b.strides[-1]),
      .b_has_row_scales =
          call.b_format.is_mx() || (call.b_scale && n > 1 && call.b_scale->shape[-2] == n),
      .batch_invariant = call.batch_invariant,
      .has_bias = call.bias.has_value(),
      .has_acc = call.acc.has_value(),
      .scales_are_float32 = is_float32(call.a_scale) && is_float32(call.b_scale),
      .out_is_aligned_bfloat16 =
          call.out.dtype == DType::kBFloat16 && out && TmaCanStore(out->first, call.out.shape[-1]),
      .scales_span_k = call.scales_span_k,
      .a_block = call.a_block,
  };
}

}  // namespace warpkiln::matmul
