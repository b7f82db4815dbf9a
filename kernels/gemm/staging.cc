#include "kernels/gemm/staging.h"

#include "kernels/copy/copy.h"
#include "kernels/gemm/plan.h"

namespace warpkiln::gemm {
namespace {

TensorView AlignedLike(const TensorView& tensor, Arena& arena) {
  const int size = SizeOf(tensor.dtype);
  const int64_t pitch = RoundUp(tensor.shape[-1], kAlignment / size);
  TensorView view =
      TensorView::Contiguous(arena.Take(RowCount(tensor) * pitch * size), tensor.dtype,
                             tensor.shape.With(-1, pitch), tensor.device);
  view.shape = tensor.shape;
  return view;
}

}  // namespace

Staging::Staging(const GemmArgs& args, const Problem& problem, const Schedule& schedule,
                 Arena& arena)
    : args_(args),
      problem_(problem),
      b_is_kn_(problem.b_is_kn && schedule.needs != Needs::kAlignedNk),
      scratch_(arena.Take(schedule.scratch_bytes)) {
  const bool aligns = schedule.needs != Needs::kNothing;
  if (aligns ? !problem.a_is_aligned : !StackOf(args.a, args)) a_ = AlignedLike(args.a, arena);
  if (aligns && (!problem.b_is_aligned || b_is_kn_ != problem.b_is_kn)) {
    b_ = AlignedLike(OrientedB(args, b_is_kn_), arena);
  }
  if (args.acc && !StackOf(*args.acc, args)) acc_ = AlignedLike(*args.acc, arena);
  if (!StackOf(args.out, args)) out_ = AlignedLike(args.out, arena);
}

Operands Staging::Prepare(Stream stream) const {
  const auto input = [&](const TensorView& given, const std::optional<TensorView>& staged) {
    if (staged && given.numel()) LaunchCopy(given, *staged, stream);
    return *StackOf(staged ? *staged : given, args_);
  };
  return {
      .batch = problem_.batch,
      .m = problem_.m,
      .n = problem_.n,
      .k = problem_.k,
      .a = input(args_.a, a_),
      .b = input(OrientedB(args_, b_is_kn_), b_),
      .acc = args_.acc ? input(*args_.acc, acc_) : MatrixStack{},
      .out = *StackOf(out_ ? *out_ : args_.out, args_),
      .b_is_kn = b_is_kn_,
      .scratch = scratch_,
  };
}

void Staging::Finish(Stream stream) const {
  if (out_) LaunchCopy(*out_, args_.out, stream);
}

}  // namespace warpkiln::gemm
