#include "kernels/common/fail.h"
#include "kernels/quantize/mx_launch.h"
#include "kernels/quantize/mx_layout.h"
#include "kernels/quantize/tensor_scale.h"
#include "kernels/runtime/launch.h"

namespace warpkiln {

static void CheckOneGlobalScale(Arg global_scale, MxFormat format) {
  if (!global_scale.tensor) return;
  if (format != MxFormat::kNvfp4) {
    Fail<ValueError>("global_scale is given, expected None because the format is not nvfp4");
  }
  CheckDType(global_scale, {DType::kFloat32});
  if (global_scale.tensor->numel() != 1) {
    Fail<ValueError>("global_scale has shape ", global_scale.tensor->shape, ", expected one value");
  }
}

void Validate(const QuantizeMxArgs& args) {
  const Arg x{"x", args.x}, data{"data", args.data}, scale{"scale", args.scale};
  CheckDType(x, {DType::kBFloat16, DType::kFloat16, DType::kFloat32});
  CheckRank(x, 1, Dims::kMaxRank, "(..., K)");
  const int64_t k = args.x.shape[-1];
  if (k % BlockSizeOf(args.format)) {
    Fail<ValueError>("x has shape ", args.x.shape, ", expected (..., K) with K a multiple of ",
                     BlockSizeOf(args.format));
  }
  ResolveFormat(data, args.format, "format");
  CheckShape(data, args.x.shape.With(-1, k / ValuesPerByte(args.format)), "a code for each of x");
  CheckMxBlocks(data, scale, args.format);
  const Arg global_scale{"global_scale", args.global_scale};
  if (args.format == MxFormat::kNvfp4 && !args.global_scale) {
    Fail<ValueError>("global_scale is None, expected one float32 because the format is nvfp4");
  }
  CheckOneGlobalScale(global_scale, args.format);
  CheckMemory({x, data, scale, global_scale});
  if (args.global_scale) CheckWritable(global_scale, {x, data, scale});
  CheckWritable(data, {x, scale});
  CheckWritable(scale, {x});
}

void Validate(const DequantizeMxArgs& args) {
  const Arg data{"data", args.data}, scale{"scale", args.scale}, out{"out", args.out};
  ResolveFormat(data, args.format, "format");
  CheckDType(out, {DType::kBFloat16, DType::kFloat16, DType::kFloat32});
  CheckShape(out, CheckMxBlocks(data, scale, args.format), "(..., K)");
  const Arg global_scale{"global_scale", args.global_scale};
  CheckOneGlobalScale(global_scale, args.format);
  CheckMemory({data, scale, global_scale, out});
  CheckWritable(out, {data, scale, global_scale});
}

void QuantizeMx(const QuantizeMxArgs& args, Stream stream) {
  Validate(args);
  CheckOnGpu({"x", args.x});
  const DeviceGuard guard(args.x.device);
  if (args.global_scale) LaunchTensorScale(args.x, *args.global_scale, {6 * 448, true}, stream);
  if (args.x.numel() > 0) LaunchQuantizeMx(args, stream);
}

void DequantizeMx(const DequantizeMxArgs& args, Stream stream) {
  Validate(args);
  CheckOnGpu({"data", args.data});
  if (args.data.numel() == 0) return;
  const DeviceGuard guard(args.data.device);
  LaunchDequantizeMx(args, stream);
}

}  // namespace warpkiln
