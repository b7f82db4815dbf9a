#include "kernels/quantize/mx_layout.h"

#include "kernels/common/fail.h"
#include "kernels/common/matrix.h"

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
  CheckDType(scale, {DType::kUInt8, DType::kE8M0});
  CheckRank(data, 1, Dims::kMaxRank, "(..., K)");
  const Dims& shape = data.tensor->shape;
  const int64_t k = shape[-1] * ValuesPerByte(format);
  if (k % kMxBlockSize) {
    Fail<ValueError>(data.name, " has shape ", shape, ", which is K = ", k, " in ", NameOf(format),
                     ", expected a multiple of 32");
  }
  CheckExtent(data.name, "rows", RowCount(*data.tensor));
  CheckExtent(data.name, "columns", k);
  CheckShape(scale, shape.With(-1, k / kMxBlockSize), "(..., K / 32)");
  return shape.With(-1, k);
}

}  // namespace warpkiln
