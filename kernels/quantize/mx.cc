#include "kernels/common/fail.h"
#include "kernels/quantize/mx_launch.h"
#include "kernels/quantize/mx_layout.h"
#include "kernels/runtime/launch.h"

namespace warpkiln {

void Validate(const QuantizeMxArgs& args) {
  const Arg x{"x", args.x}, data{"data", args.data}, scale{"scale", args.scale};
  CheckDType(x, {DType::kBFloat16, DType::kFloat16, DType::kFloat32});
  CheckRank(x, 1, Dims::kMaxRank, "(..., K)");
  const int64_t k = args.x.shape[-1];
  if (k % kMxBlockSize) {
    Fail<ValueError>("x has shape ", args.x.shape, ", expected (..., K) with K a multiple of 32");
  }
  ResolveFormat(data, args.format, "format");
  CheckShape(data, args.x.shape.With(-1, k / ValuesPerByte(args.format)), "a code for each of x");
  CheckMxBlocks(data, scale, args.format);
  CheckMemory({x, data, scale});
  CheckWritable(data, {x, scale});
  CheckWritable(scale, {x});
}

void Validate(const DequantizeMxArgs& args) {
  const Arg data{"data", args.data}, scale{"scale", args.scale}, out{"out", args.out};
  ResolveFormat(data, args.format, "format");
  CheckDType(out, {DType::kBFloat16, DType::kFloat16, DType::kFloat32});
  CheckShape(out, CheckMxBlocks(data, scale, args.format), "(..., K)");
  CheckMemory({data, scale, out});
  CheckWritable(out, {data, scale});
}

void QuantizeMx(const QuantizeMxArgs& args, Stream stream) {
  Validate(args);
  CheckOnGpu({"x", args.x});
  if (args.x.numel() == 0) return;
  const DeviceGuard guard(args.x.device);
  LaunchQuantizeMx(args, stream);
}

void DequantizeMx(const DequantizeMxArgs& args, Stream stream) {
  Validate(args);
  CheckOnGpu({"data", args.data});
  if (args.data.numel() == 0) return;
  const DeviceGuard guard(args.data.device);
  LaunchDequantizeMx(args, stream);
}

}  // namespace warpkiln
