#include "kernels/moe/moe.h"

#include <algorithm>

#include "kernels/common/checks.h"
#include "kernels/common/matrix.h"
#include "kernels/common/workspace.h"
#include "kernels/fp8_gemm/fp8_gemm.h"
#include "kernels/moe/steps.h"
#include "kernels/mx_gemm/mx_gemm.h"
#include "kernels/quantize/fp8_layout.h"
#include "kernels/runtime/launch.h"

namespace warpkiln {
namespace {

// One of the layer's two grouped products, in either format.
struct Product {
  std::optional<MxFormat> mx_format;
  moe::Activations a;
  TensorView b;
  std::optional<TensorView> b_scale, bias;
  TensorView offsets, out;

  size_t WorkspaceBytes() const {
    return mx_format ? MxGemmWorkspaceBytes(Mx({})) : Fp8GroupedGemmWorkspaceBytes(Fp8({}));
  }
  void Run(const Workspace& workspace, Stream stream) const {
    mx_format ? MxGemm(Mx(workspace), stream) : Fp8GroupedGemm(Fp8(workspace), stream);
  }

  MxGemmArgs Mx(const Workspace& workspace) const {
    return {.a = a.values,
            .b = b,
            .b_scale = b_scale,
            .b_format = mx_format,
            .bias = bias,
            .offsets = offsets,
            .out = out,
            .workspace = workspace};
  }
  Fp8GroupedGemmArgs Fp8(const Workspace& workspace) const {
    return {{.a = a.values,
             .b = b,
             .a_scale = a.scale,
             .b_scale = b_scale,
             .bias = bias,
             .out = out,
             .workspace = workspace},
            offsets};
  }
};

// Where everything between x and out lies in the workspace.
struct Layer {
  moe::Routing routing;
  Product up, down;
  Workspace for_products;
};

Layer LayOut(const MoeArgs& args, Arena& arena) {
  const int64_t pairs = args.topk_ids.numel(), experts = args.w_up.shape[0];
  const int64_t hidden = args.x.shape[-1], inner = args.w_up.shape[1] / 2;
  const auto rows_of = [&](int64_t cols, DType dtype) {
    const int64_t pitch = RoundUp(cols, 16 / SizeOf(dtype));
    return TensorView{
        arena.Take(pairs * pitch * SizeOf(dtype)), dtype, {pairs, cols}, {pitch, 1}, args.x.device};
  };
  const auto activations = [&](int64_t cols) -> moe::Activations {
    if (args.mx_format) return {rows_of(cols, args.x.dtype)};
    return {rows_of(cols, DType::kE4M3), rows_of(CeilDiv(cols, kFp8BlockSize), DType::kFloat32)};
  };
  const auto offsets = TensorView::Contiguous(arena.Take(experts * sizeof(int)), DType::kInt32,
                                              {experts}, args.x.device);
  Layer layer{
      .routing = {offsets, static_cast<int*>(arena.Take(pairs * sizeof(int)))},
      .up = {args.mx_format, activations(hidden), args.w_up, args.w_up_scale, args.up_bias, offsets,
             rows_of(2 * inner, args.x.dtype)},
      .down = {args.mx_format, activations(inner), args.w_down, args.w_down_scale, args.down_bias,
               offsets, rows_of(hidden, args.x.dtype)},
  };
  const size_t bytes = std::max(layer.up.WorkspaceBytes(), layer.down.WorkspaceBytes());
  layer.for_products = {arena.Take(bytes), bytes};
  return layer;
}

}  // namespace

size_t MoeWorkspaceBytes(const MoeArgs& args) {
  Validate(args);
  CheckOnGpu({"x", args.x});
  if (args.out.numel() == 0) return 0;
  // The products check their tensors even to size a workspace, so they get addresses that nothing
  // real can have.
  Arena arena(reinterpret_cast<void*>(uintptr_t{1} << 62));
  LayOut(args, arena);
  return arena.used();
}

void Moe(const MoeArgs& args, Stream stream) {
  const size_t bytes = MoeWorkspaceBytes(args);
  if (bytes == 0) return;
  Arena arena(Acquire(args.workspace, bytes));
  const auto [routing, up, down, for_products] = LayOut(args, arena);

  const DeviceGuard guard(args.x.device);
  moe::LaunchRoute(args, routing, stream);
  if (up.out.numel() > 0) {
    moe::LaunchGather(args, routing, up.a, stream);
    up.Run(for_products, stream);
    moe::LaunchActivate(args, routing, up.out, down.a, stream);
  }
  down.Run(for_products, stream);
  moe::LaunchCombine(args, routing, down.out, stream);
}

}  // namespace warpkiln
