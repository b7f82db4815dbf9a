#include "kernels/fp8_gemm/staging.h"

#include "kernels/copy/copy.h"
#include "kernels/quantize/fp8_launch.h"
#include "kernels/runtime/tensor_map.h"

namespace warpkiln::fp8_gemm {
namespace {

// A tensor whose leading dimensions merge into rows that start at multiples of 16 bytes.
TensorView PlaceAlignedRows(const Dims& shape, DType dtype, Arena& arena) {
  const Dims padded = shape.With(-1, RoundUp(shape[-1], kTmaAlignment / SizeOf(dtype)));
  TensorView view = TensorView::Contiguous(arena.Take(padded.Product(shape.rank()) * SizeOf(dtype)),
                                           dtype, padded);
  view.shape = shape;
  return view;
}

Matrix MatrixOf(const std::optional<TensorView>& staged, const TensorView& given) {
  return Rows(staged ? *staged : given).matrix();
}

Matrix MatrixOf(const std::optional<TensorView>& staged, const std::optional<TensorView>& given) {
  return staged || given ? Rows(staged ? *staged : *given).matrix() : Matrix{};
}

}  // namespace

Staging::Staging(const Fp8GemmArgs& args, const Groups& groups, const Problem& problem,
                 const Schedule& schedule, Arena& arena)
    : args_(args),
      groups_(groups),
      problem_(problem),
      row_tiles_{problem.m, schedule.tile_rows},
      scratch_(arena.Take(schedule.scratch_bytes)) {
  if (groups) {
    const int tiles =
        MaxRowTiles(problem.m, problem.experts, problem.max_group_rows, schedule.tile_rows);
    row_tiles_.list = static_cast<RowTile*>(arena.Take(RowTileListBytes(tiles)));
  }
  if (!Rows(args.out).is_matrix()) out_ = PlaceAlignedRows(args.out.shape, args.out.dtype, arena);
  if (problem.k == 0) return;

  if (!args.b_scale) {
    b_ = PlaceAlignedRows(args.b.shape, DType::kE4M3, arena);
    b_scale_ =
        PlaceAlignedRows(Fp8ScaleShape(args.b.shape, Fp8Block::k128x128), DType::kFloat32, arena);
  }
  if (schedule.quantizes_a) return;
  // A copy of `a` is cheap beside the product. It also keeps the choice of kernel, and so a row's
  // bits, independent of how that row happens to be aligned.
  const bool usable = problem.b_suits_tma ? problem.a_suits_tma : Rows(args.a).is_matrix();
  if (problem.a_is_16bit || !usable) a_ = PlaceAlignedRows(args.a.shape, DType::kE4M3, arena);
  if (problem.a_is_16bit || !Rows(*args.a_scale).is_matrix()) {
    a_scale_ = PlaceAlignedRows(Fp8ScaleShape(args.a.shape, Fp8Block::k1x128),
                                args.a_scale ? args.a_scale->dtype : DType::kFloat32, arena);
  }
}

Operands Staging::Prepare(Stream stream) const {
  if (groups_) LaunchListRowTiles(groups_, row_tiles_, stream);
  if (groups_ && out_) LaunchCopy(args_.out, *out_, stream);  // For the rows in no group.
  if (b_) LaunchQuantizeFp8({args_.b, *b_, *b_scale_, Fp8Block::k128x128}, stream);
  if (problem_.a_is_16bit) {
    if (a_) LaunchQuantizeFp8({args_.a, *a_, *a_scale_, Fp8Block::k1x128}, stream, true);
  } else {
    if (a_) LaunchCopy(args_.a, *a_, stream);
    if (a_scale_) LaunchCopy(*args_.a_scale, *a_scale_, stream);
  }
  return {
      .m = problem_.m,
      .n = problem_.n,
      .k = problem_.k,
      .k_blocks = problem_.k_blocks(),
      .max_group_rows = problem_.max_group_rows,
      .row_tiles = row_tiles_,
      .a = MatrixOf(a_, args_.a),
      .a_scale = MatrixOf(a_scale_, args_.a_scale),
      .out = MatrixOf(out_, args_.out),
      .b = MatrixStack::Of(b_ ? *b_ : args_.b),
      .b_scale =
          problem_.k ? MatrixStack::Of(b_scale_ ? *b_scale_ : *args_.b_scale) : MatrixStack{},
      .bias = MatrixOf(std::nullopt, args_.bias),
      .b_scale_shift = problem_.b_has_row_scales ? 0 : 7,
      // Loads for a group must wait for the list of tiles, and all loads for a quantiser.
      .b_is_constant = args_.constant_weights && !b_ && !groups_ && !(a_ && problem_.a_is_16bit),
      .scratch = scratch_,
  };
}

void Staging::Finish(Stream stream) const {
  if (out_) LaunchCopy(*out_, args_.out, stream);
}

}  // namespace warpkiln::fp8_gemm
