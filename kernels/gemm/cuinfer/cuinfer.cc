#include "kernels/gemm/cuinfer/cuinfer.h"

#include <climits>

#include "kernels/common/log.h"
#include "kernels/gemm/cuinfer/library.h"
#include "kernels/gemm/plan.h"
#include "kernels/matmul/accumulator.h"

namespace warpkiln::gemm::cuinfer {
namespace {

// Row-major matrices are their own transposes in column-major order.
std::optional<Operand> Transposes(const TensorView& tensor, const GemmArgs& args) {
  const std::optional<MatrixStack> stack = StackOf(tensor, args);
  if (!stack || stack->first.col_stride != 1) return std::nullopt;
  const int64_t rows = RowCount(tensor) / stack->layers, cols = tensor.shape[-1];
  const int64_t leading = rows == 1 ? cols : stack->first.row_stride;
  const int64_t stride = stack->layers == 1 ? rows * leading : stack->layer_stride;
  if (leading < cols || leading > INT_MAX || stride == 0) return std::nullopt;
  return Operand{tensor.data, int(leading), stride};
}

void CheckServes(const GemmArgs& args) {
  const auto refuse = [&](const auto&... reason) {
    if (args.kernel.empty()) Fail<UnsupportedError>("cuinfer cannot serve this call: ", reason...);
    Fail<ValueError>("kernel 'cuinfer' cannot serve this call: ", reason...);
  };
  if (!LoadError().empty()) refuse(LoadError());
  if (args.a.device.kind != Device::Kind::kCuda) refuse("a is on ", args.a.device);
  for (const auto& [name, tensor] : {Arg{"a", args.a}, {"acc", args.acc}, {"out", args.out}}) {
    if (tensor && tensor->dtype != DType::kFloat16) {
      refuse(name, " has dtype ", tensor->dtype, ", expected float16");
    }
  }
}

}  // namespace

bool IsChosen(const GemmArgs& args) {
  if (!args.kernel.empty()) return args.kernel == kCuinfer;
  return args.a.device.kind == Device::Kind::kCuda && LoadError().empty();
}

void Run(const GemmArgs& args, Stream stream) {
  CheckServes(args);
  const Problem problem = Describe(args);
  const std::optional<Operand> a = Transposes(args.a, args), out = Transposes(args.out, args);
  const std::optional<Operand> kn = Transposes(OrientedB(args, true), args);
  const std::optional<Operand> b = kn ? kn : Transposes(OrientedB(args, false), args);
  if (problem.k == 0 || !a || !b || !out || (args.acc && !AreSameElements(*args.acc, args.out))) {
    Fail<LayoutError>(
        "cuinfer needs a K above 0, contiguous rows in a and out, contiguous rows or columns in b,"
        " and no acc other than out");
  }
  // The library is column-major, so it is asked for out^T = b^T a^T.
  NoteKernel("gemm", kCuinfer);
  Enqueue({.transposes_a = !kn,
           .m = problem.n,
           .n = problem.m,
           .k = problem.k,
           .batch = problem.batch,
           .a = *b,
           .b = *a,
           .c = *out,
           .beta = args.acc ? 1.f : 0.f},
          args.a.device.index, stream);
}

}  // namespace warpkiln::gemm::cuinfer
