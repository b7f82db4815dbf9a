#include "kernels/quantize/mx_layout.h"

#include "kernels/common/fail.h"
#include "kernels/common/matrix.h"
#include "kernels/quantize/broadcast.h"

namespace warpkiln {

MxFormat ResolveFormat(Arg data, std::optional<MxFormat> given, const char* format_name) {
  const DType dtype = data.tensor->dtype;
  if (given) {
    if (dtype != DType::kUInt8 && dtype != DTypeOf(*given)) {
      Fail<TypeError>(data.name, " has dtype ", dtype, ", expected uint8 or ", DTypeOf(*given),
                      " because ", format_name, " is '", NameOf(*given), "'");
    }
    return *given;
  }
  CheckDType(data, {DType::kUInt8, DType::kE2M1x2, DType::kE4M3, DType::kE5M2});
  for (MxFormat format : {MxFormat::kE2M1, MxFormat::kE4M3, MxFormat::kE5M2}) {
    if (dtype == DTypeOf(format)) return format;
  }
  Fail<ValueError>(format_name, " is None, expected 'e2m1', 'e4m3' or 'e5m2' because ", data.name,
                   " is uint8");
}

Dims CheckMxBlocks(Arg data, Arg scale, MxFormat format) {
  const bool is_nvfp4 = format == MxFormat::kNvfp4;
  if (is_nvfp4 && !scale.tensor) {
    Fail<ValueError>(scale.name, " is None, expected the scales of ", data.name,
                     ", which is nvfp4");
  }
  CheckDType(scale, {DType::kUInt8, is_nvfp4 ? DType::kE4M3 : DType::kE8M0});
  CheckRank(data, 1, Dims::kMaxRank, "(..., K)");
  const Dims& shape = data.tensor->shape;
  const int64_t k = shape[-1] * ValuesPerByte(format);
  if (k % BlockSizeOf(format)) {
    Fail<ValueError>(data.name, " has shape ", shape, ", which is K = ", k, " in ", NameOf(format),
                     ", expected a multiple of ", BlockSizeOf(format));
  }
  CheckExtent(data.name, "rows", RowCount(*data.tensor));
  CheckExtent(data.name, "columns", k);
  CheckShape(scale, shape.With(-1, k / BlockSizeOf(format)),
             is_nvfp4 ? "(..., K / 16)" : "(..., K / 32)");
  return shape.With(-1, k);
}

bool HasScaleRuns(const TensorView& scale, int count) {
  const MatrixStack stack = MatrixStack::Of(scale);
  return stack.first.RowsAlignedTo(count) && stack.layer_stride % count == 0;
}

std::optional<TensorView> CheckGlobalScale(Arg weights, Arg global_scale,
                                           std::optional<MxFormat> format) {
  if (!global_scale.tensor) return std::nullopt;
  if (format != MxFormat::kNvfp4) {
    Fail<ValueError>(global_scale.name, " is given, expected None because ", weights.name,
                     " is not nvfp4");
  }
  CheckDType(global_scale, {DType::kFloat32});
  const Dims& shape = weights.tensor->shape;
  const auto rows = BroadcastByRow(*global_scale.tensor, shape.With(-1, 1));
  if (!rows) {
    Fail<ValueError>(global_scale.name, " has shape ", global_scale.tensor->shape,
                     ", expected one value, or ", shape.rank() == 3 ? "(E,) or (E, N)" : "(N,)",
                     " for ", weights.name, " of ", shape);
  }
  return rows;
}

}  // namespace warpkiln
