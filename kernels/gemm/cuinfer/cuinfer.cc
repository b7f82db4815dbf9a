#include "kernels/gemm/cuinfer/cuinfer.h"

#include <climits>

#include "kernels/common/log.h"
#include "kernels/gemm/cuinfer/library.h"
#include "kernels/gemm/variants.h"

namespace warpkiln::cuinfer {
namespace {

using matmul::Call, matmul::halves::kCuinfer;

// Row-major matrices are their own transposes in column-major order.
std::optional<Operand> Transposes(const TensorView& tensor, const Call& call) {
  const std::optional<MatrixStack> stack = call.StackOf(tensor);
  if (!stack || stack->first.col_stride != 1) return std::nullopt;
  const int64_t rows = RowCount(tensor) / stack->layers, cols = tensor.shape[-1];
  const int64_t leading = rows == 1 ? cols : stack->first.row_stride;
  const int64_t stride = stack->layers == 1 ? rows * leading : stack->layer_stride;
  if (leading < cols || leading > INT_MAX || stride == 0) return std::nullopt;
  return Operand{tensor.data, int(leading), stride};
}

void CheckServes(const Call& call) {
  const auto refuse = [&](const auto&... reason) {
    if (call.kernel.empty()) Fail<UnsupportedError>("cuinfer cannot serve this call: ", reason...);
    Fail<ValueError>("kernel 'cuinfer' cannot serve this call: ", reason...);
  };
  if (!LoadError().empty()) refuse(LoadError());
  if (call.a.device.kind != Device::Kind::kCuda) refuse("a is on ", call.a.device);
  if (call.bias || call.activation != Activation::kNone) refuse("it has no bias or activation");
  if (call.batch_invariant) refuse("it does not promise batch invariance");
  for (const auto& [name, tensor] : {Arg{"a", call.a}, {"acc", call.acc}, {"out", call.out}}) {
    if (tensor && tensor->dtype != DType::kFloat16) {
      refuse(name, " has dtype ", tensor->dtype, ", expected float16");
    }
  }
}

}  // namespace

bool IsChosen(const Call& call) {
  if (call.a.device.is_cpu() || !call.has_work()) return false;
  if (!call.kernel.empty()) return call.kernel == kCuinfer;
  return call.a.device.kind == Device::Kind::kCuda && LoadError().empty();
}

void Run(const Call& call, Stream stream) {
  CheckServes(call);
  const matmul::Problem problem = Describe(call);
  const std::optional<Operand> a = Transposes(call.a, call), out = Transposes(call.out, call);
  const std::optional<Operand> kn = Transposes(matmul::Transposed(call.b), call);
  const std::optional<Operand> b = kn ? kn : Transposes(call.b, call);
  if (problem.k == 0 || !a || !b || !out ||
      (call.acc && !matmul::AreSameElements(*call.acc, call.out))) {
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
           .beta = call.acc ? 1.f : 0.f},
          call.a.device.index, stream);
}

}  // namespace warpkiln::cuinfer
