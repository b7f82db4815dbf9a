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
    : args_(args),
      problem_(problem),
      takes_mx_a_(schedule.takes_mx_a),
      row_tiles_{problem.m, schedule.tile_rows} {
  if (problem.experts) {
    const size_t bytes = RowTileListBytes(problem.max_row_tiles(schedule.tile_rows));
    row_tiles_.list = static_cast<RowTile*>(arena.Take(bytes));
  }
  if (problem.k > 0) takes_mx_a_ ? PlaceCodes(arena) : PlaceBFloat16(arena);
  if (args.acc && !Rows(*args.acc).is_matrix()) {
    acc_ = Place(args.acc->shape, args.acc->dtype, arena);
  }
  if (!Rows(args.out).is_matrix()) out_ = Place(args.out.shape, args.out.dtype, arena);
}

void Staging::PlaceCodes(Arena& arena) {
  const Rows a(args_.a);
  const int alignment = kTmaAlignment * ValuesPerByte(problem_.a_format);
  if (!a.is_matrix() || !TmaCanAddress(a.matrix()) || !a.RowsAlignedTo(alignment)) {
    const Dims& shape = args_.a.shape;
    a_ = Place(shape.With(-1, RoundUp(shape[-1], alignment)), a.dtype(), arena);
    a_->shape = shape;
  }
  if (args_.a_scale && !Rows(*args_.a_scale).is_matrix()) {
    a_scale_ = Place(args_.a_scale->shape, args_.a_scale->dtype, arena);
  }
}

void Staging::PlaceBFloat16(Arena& arena) {
  const Rows a(args_.a);
  if (a.dtype() == DType::kBFloat16 && a.is_matrix() && TmaCanAddress(a.matrix())) return;
  a_ = Place(args_.a.shape.With(-1, problem_.k), DType::kBFloat16, arena, problem_.planes());
}

void Staging::ConvertActivations(Stream stream) const {
  if (args_.a.dtype == a_->dtype) return LaunchCopy(args_.a, *a_, stream);
  if (args_.a.dtype == DType::kFloat16) return LaunchSplitFloat16(args_.a, a_->data, stream);
  LaunchDequantizeMx({args_.a, args_.a_scale, *a_, problem_.a_format}, stream);
}

Operands Staging::Prepare(Stream stream) const {
  if (problem_.experts) LaunchListRowTiles(GroupsOf(args_), row_tiles_, stream);
  if (problem_.experts && out_) LaunchCopy(args_.out, *out_, stream);  // For the rows in no group.
  if (acc_) LaunchCopy(*args_.acc, *acc_, stream);
  if (a_) ConvertActivations(stream);
  if (a_scale_) LaunchCopy(*args_.a_scale, *a_scale_, stream);
  return {
      .problem = problem_,
      .row_tiles = row_tiles_,
      .a = {MatrixOf(a_.value_or(args_.a)), problem_.planes(), int64_t{problem_.m} * problem_.k},
      .a_scale = takes_mx_a_ ? MatrixOf(a_scale_ ? a_scale_ : args_.a_scale) : Matrix{},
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
