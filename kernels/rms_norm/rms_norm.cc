#include "kernels/rms_norm/rms_norm.h"

#include <bit>
#include <cmath>

#include "kernels/common/checks.h"
#include "kernels/common/fail.h"
#include "kernels/common/log.h"
#include "kernels/common/math.h"
#include "kernels/rms_norm/launch.h"
#include "kernels/runtime/launch.h"

namespace warpkiln {
namespace {

void CheckGroups(int64_t cols, int64_t group_size) {
  if (group_size < 1 || cols % group_size) {
    Fail<ValueError>("group_size is ", group_size, ", expected a divisor of K = ", cols);
  }
  if (cols / group_size > rms_norm::kMaxGroups) {
    Fail<ValueError>("group_size is ", group_size, ", expected at most ", rms_norm::kMaxGroups,
                     " groups in K = ", cols);
  }
}

rms_norm::Group GroupOf(const RmsNormArgs& args) {
  using namespace rms_norm;
  const uint32_t cols = args.x.shape[-1], size = args.group_size.value_or(cols);
  const uint32_t lanes = CeilDiv(size, kBlock) * (kBlock / kShare);
  return {.size = size,
          .lanes = lanes <= 32 ? std::bit_ceil(lanes) : RoundUp(lanes, 32),
          .inverse_size = 1.f / size,
          .eps = args.eps,
          .scale_per_row = args.scale && args.scale->shape[-1] != CeilDiv(cols, kBlock)};
}

rms_norm::GeneralOperands AsGeneral(const RmsNormArgs& args, const rms_norm::Group& group) {
  const auto rows = [](const std::optional<TensorView>& tensor) {
    return Rows(tensor ? *tensor : TensorView{.shape = {1}, .strides = {1}});
  };
  const uint32_t cols = args.x.shape[-1];
  return {.group = group,
          .rows = uint32_t(RowCount(args.x)),
          .cols = cols,
          .groups = cols / group.size,
          .weight = rows(args.weight).matrix(),
          .x = Rows(args.x),
          .residual = rows(args.residual),
          .gate = rows(args.gate),
          .out = Rows(args.out),
          .scale = rows(args.scale)};
}

// Nothing, unless a group fits in a CTA's registers and the tensors suit 16-byte accesses.
std::optional<rms_norm::ResidentOperands> AsResident(const RmsNormArgs& args,
                                                     const rms_norm::Group& group) {
  using namespace rms_norm;
  const int64_t groups = args.x.shape[-1] / group.size, units = RowCount(args.x) * groups;
  const DType dtype = args.x.dtype;
  const auto& other = args.residual ? args.residual : args.gate;
  bool suits = SizeOf(dtype) == 2 && group.size % 8 == 0 && group.lanes <= kMaxThreads &&
               units <= kMaxExtent && !(args.residual && args.gate) &&
               (!other || other->dtype == dtype) && (args.scale || args.out.dtype == dtype) &&
               (!args.weight || args.weight->dtype == dtype || SizeOf(args.weight->dtype) == 4) &&
               (!args.scale || groups == 1 || (!group.scale_per_row && group.size % kBlock == 0));

  const auto by_unit = [&](std::optional<TensorView> tensor, int64_t group_cols, int alignment) {
    if (!tensor) return Strided<3>{};
    int64_t inner = groups > 1 ? group_cols * tensor->strides[-1] : 0;
    if (groups == 1 && tensor->rank() > 1 && tensor->shape[-2] > 1) {
      inner = tensor->strides[-2];
      tensor->shape[-2] = 1;
    }
    const Rows outer(*tensor);
    const int size = SizeOf(tensor->dtype);
    const Strided<3> result{
        static_cast<char*>(tensor->data),
        {outer.matrix().row_stride * size, inner * size, outer.col_stride() * size},
        tensor->dtype};
    suits &= outer.is_matrix() && (alignment == 0 || result.RowsAlignedTo(alignment));
    return result;
  };
  const ResidentOperands op{
      .group = group,
      .units = uint32_t(units),
      .inner = Divisor(groups == 1 && args.x.rank() > 1 ? args.x.shape[-2] : groups),
      .adds = args.residual.has_value(),
      .x = by_unit(args.x, group.size, 16),
      .other = by_unit(other, group.size, 16),
      .weight = by_unit(args.weight, group.size, 16),
      .out = by_unit(args.out, group.size, args.scale ? 8 : 16),
      .scale = by_unit(args.scale, group.size / kBlock, 0),
  };
  return suits ? std::optional(op) : std::nullopt;
}

}  // namespace

void Validate(const RmsNormArgs& args) {
  const Arg x{"x", args.x}, weight{"weight", args.weight}, gate{"gate", args.gate};
  const Arg residual{"residual", args.residual}, out{"out", args.out}, scale{"scale", args.scale};
  const auto floats = {DType::kBFloat16, DType::kFloat16, DType::kFloat32};
  for (const Arg& arg : {x, weight, residual, gate}) CheckDType(arg, floats);
  args.scale ? CheckDType(out, {DType::kE4M3}) : CheckDType(out, floats);
  CheckDType(scale, {DType::kFloat32});

  CheckRank(x, 1, Dims::kMaxRank, "(..., K)");
  const int64_t cols = args.x.shape[-1];
  CheckExtent("x", "rows", RowCount(args.x));
  CheckExtent("x", "columns", cols);
  CheckShape(weight, {cols}, "(K,)");
  for (const Arg& arg : {residual, gate, out}) CheckShape(arg, args.x.shape, "the shape of x");
  if (args.scale && args.scale->shape != args.x.shape.With(-1, 1)) {
    CheckShape(scale, args.x.shape.With(-1, CeilDiv(cols, rms_norm::kBlock)),
               "(..., 1) or (..., ceil(K / 128))");
  }
  if (args.scale && cols == 0 && args.scale->numel() > 0) {
    Fail<ValueError>("x has no columns, expected at least one for a scale by row");
  }
  if (args.group_size) CheckGroups(cols, *args.group_size);
  if (!(args.eps >= 0 && std::isfinite(args.eps))) {
    Fail<ValueError>("eps is ", args.eps, ", expected a finite number that is not negative");
  }

  CheckMemory({x, weight, residual, gate, out, scale});
  CheckWritable(out, {x, weight, residual, gate, scale});
  CheckWritable(scale, {x, weight, residual, gate});
  CheckWritable(residual, {x, weight, gate});
}

void RmsNorm(const RmsNormArgs& args, Stream stream) {
  using namespace rms_norm;
  Validate(args);
  CheckOnGpu({"x", args.x});
  if (args.x.numel() == 0) return;

  const Group group = GroupOf(args);
  const auto resident = AsResident(args, group);
  const DeviceGuard guard(args.x.device);
  NoteKernel(args.scale ? "rms_norm_fp8" : "rms_norm", resident ? "resident" : "general");
  resident ? LaunchResident(*resident, stream) : LaunchGeneral(AsGeneral(args, group), stream);
}

}  // namespace warpkiln
