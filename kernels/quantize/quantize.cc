#include "kernels/quantize/quantize.h"

#include "kernels/common/checks.h"
#include "kernels/common/matrix.h"
#include "kernels/quantize/broadcast.h"
#include "kernels/quantize/fp8_launch.h"
#include "kernels/quantize/tensor_scale.h"
#include "kernels/runtime/launch.h"

namespace warpkiln {
namespace {

void CheckBlocking(Arg values, Arg scale, Fp8Block block) {
  const bool square = block == Fp8Block::k128x128;
  CheckRank(values, square ? 2 : 1, Dims::kMaxRank, square ? "(..., N, K)" : "(..., K)");
  CheckExtent(values.name, "rows", RowCount(*values.tensor));
  CheckExtent(values.name, "columns", values.tensor->shape[-1]);
  if (block == Fp8Block::kTensor && scale.tensor->numel() == 1) return;
  CheckShape(scale, Fp8ScaleShape(values.tensor->shape, block),
             square                      ? "(..., ceil(N / 128), ceil(K / 128))"
             : block == Fp8Block::k1x128 ? "(..., ceil(K / 128))"
             : block == Fp8Block::kRow   ? "(..., 1)"
                                         : "one value");
}

}  // namespace

void Validate(const QuantizeFp8Args& args) {
  const Arg x{"x", args.x}, q{"q", args.q}, scale{"scale", args.scale};
  CheckDType(x, {DType::kBFloat16, DType::kFloat16, DType::kFloat32});
  CheckDType(q, {DType::kE4M3});
  CheckDType(scale, {DType::kFloat32});
  CheckBlocking(x, scale, args.block);
  CheckShape(q, args.x.shape, "the shape of x");
  CheckMemory({x, q, scale});
  CheckWritable(q, {x, scale});
  CheckWritable(scale, {x});
}

void Validate(const DequantizeFp8Args& args) {
  const Arg q{"q", args.q}, scale{"scale", args.scale}, out{"out", args.out};
  CheckDType(q, {DType::kE4M3});
  CheckDType(scale, {DType::kFloat32, DType::kBFloat16, DType::kE8M0});
  CheckDType(out, {DType::kBFloat16, DType::kFloat16, DType::kFloat32});
  CheckBlocking(q, scale, args.block);
  CheckShape(out, args.q.shape, "the shape of q");
  CheckMemory({q, scale, out});
  CheckWritable(out, {q, scale});
}

void QuantizeFp8(const QuantizeFp8Args& args, Stream stream) {
  Validate(args);
  CheckOnGpu({"x", args.x});
  if (args.scale.numel() == 0) return;
  const DeviceGuard guard(args.x.device);
  if (args.block == Fp8Block::kTensor) {
    LaunchTensorScale(args.x, args.scale, {.top = 448, .pow2 = args.pow2_scales}, stream);
    if (args.x.numel() == 0) return;
  }
  // A product that follows can then load constant weights while the kernel before this one runs.
  LaunchQuantizeFp8(args, stream, true);
}

void DequantizeFp8(const DequantizeFp8Args& args, Stream stream) {
  Validate(args);
  CheckOnGpu({"q", args.q});
  if (args.q.numel() == 0) return;
  const DeviceGuard guard(args.q.device);
  const Dims blocks = Fp8ScaleShape(args.q.shape, Fp8Block::k1x128);
  if (args.block == Fp8Block::kRow || args.block == Fp8Block::kTensor) {
    return LaunchDequantizeFp8({args.q, *BroadcastByRow(args.scale, blocks), args.out}, stream);
  }
  LaunchDequantizeFp8(args, stream);
}

}  // namespace warpkiln
