#include "kernels/mx_gemm/staging.h"

#include "kernels/copy/copy.h"
#include "kernels/mx_gemm/split_float16.h"
#include "kernels/quantize/mx_launch.h"
#include "kernels/runtime/tensor_map.h"

namespace warpkiln::mx_gemm {
namespace {

// The first of `count` contiguous tensors that follow each other.
TensorView Place(const Dims& shape, DType dtype, Arena& arena, int count = 1) {
  const size_t bytes = count * shape.Product(shape.rank()) * SizeOf(dtype);
  return TensorView::Contiguous(arena.Take(bytes), dtype, shape);
}

Matrix MatrixOf(const std::optional<TensorView>& tensor) {
  return tensor ? Rows(*tensor).matrix() : Matrix{};
}

}  // namespace

Staging::Staging(const MxGemmArgs& args, const Problem& problem, const Schedule& schedule,
                 Arena& arena)
    : args_(args), problem_(problem), row_tiles_{problem.m, schedule.tile_rows} {
  if (problem.experts) {
    const size_t bytes = RowTileListBytes(problem.max_row_tiles(schedule.tile_rows));
    row_tiles_.list = static_cast<RowTile*>(arena.Take(bytes));
  }
  const Rows a(args.a);
  const bool usable = a.dtype() == DType::kBFloat16 && a.is_matrix() && TmaCanAddress(a.matrix());
  if (!usable && problem.k > 0) {
    a_ = Place(args.a.shape.With(-1, problem.k), DType::kBFloat16, arena, problem.planes());
  }
  if (args.acc && !Rows(*args.acc).is_matrix()) {
    acc_ = Place(args.acc->shape, args.acc->dtype, arena);
  }
  if (!Rows(args.out).is_matrix()) out_ = Place(args.out.shape, args.out.dtype, arena);
}

void Staging::ConvertActivations(Stream stream) const {
  if (args_.a.dtype == DType::kBFloat16) return LaunchCopy(args_.a, *a_, stream);
  if (args_.a.dtype == DType::kFloat16) return LaunchSplitFloat16(args_.a, a_->data, stream);
  const MxFormat format = ResolveFormat({"a", args_.a}, args_.a_format, "a_format");
  LaunchDequantizeMx({args_.a, args_.a_scale, *a_, format}, stream);
}

Operands Staging::Prepare(Stream stream) const {
  if (problem_.experts) LaunchListRowTiles(GroupsOf(args_), row_tiles_, stream);
  if (problem_.experts && out_) LaunchCopy(args_.out, *out_, stream);  // For the rows in no group.
  if (acc_) LaunchCopy(*args_.acc, *acc_, stream);
  if (a_) ConvertActivations(stream);
  return {
      .problem = problem_,
      .row_tiles = row_tiles_,
      .a = {MatrixOf(a_.value_or(args_.a)), problem_.planes(), int64_t{problem_.m} * problem_.k},
      .b = MatrixStack::Of(args_.b),
      .b_scale = args_.b_scale ? MatrixStack::Of(*args_.b_scale) : MatrixStack{},
      .bias = MatrixOf(args_.bias),
      .acc = MatrixOf(acc_ ? acc_ : args_.acc),
      .out = MatrixOf(out_.value_or(args_.out)),
  };
}

void Staging::Finish(Stream stream) const {
  if (out_) LaunchCopy(*out_, args_.out, stream);
}

}  // namespace warpkiln::mx_gemm
