#include "kernels/matmul/staging.h"

#include "kernels/copy/copy.h"
#include "kernels/matmul/split_float16.h"
#include "kernels/quantize/fp8_launch.h"
#include "kernels/quantize/mx_launch.h"
#include "kernels/runtime/tensor_map.h"

namespace warpkiln::matmul {
namespace {

// The first of `count` tensors whose leading dimensions merge into aligned rows.
TensorView Place(const Dims& shape, DType dtype, Device device, Arena& arena,
                 int alignment = kTmaAlignment, int count = 1) {
  // Long rows start at a cache line, or each box of them would straddle two.
  if (shape[-1] * SizeOf(dtype) >= 1024 && count == 1) alignment = 128;
  const Dims padded = shape.With(-1, RoundUp(shape[-1], alignment / SizeOf(dtype)));
  void* data = arena.Take(count * padded.Product(shape.rank()) * SizeOf(dtype));
  TensorView view = TensorView::Contiguous(data, dtype, padded, device);
  view.shape = shape;
  return view;
}

// Without the copies that expanding it over a batch has made.
TensorView Distinct(TensorView tensor, const Call& call) {
  if (call.is_batch() && tensor.strides[0] == 0) tensor.shape[0] = 1;
  return tensor;
}

TensorView PlaceCopy(const TensorView& tensor, const Call& call, Arena& arena,
                     int alignment = kTmaAlignment) {
  const Dims shape = Distinct(tensor, call).shape;
  TensorView copy = Place(shape, tensor.dtype, tensor.device, arena, alignment);
  if (shape[0] < tensor.shape[0]) copy.shape[0] = tensor.shape[0], copy.strides[0] = 0;
  return copy;
}

void Copy(const TensorView& from, const TensorView& to, const Call& call, Stream stream) {
  LaunchCopy(Distinct(from, call), Distinct(to, call), stream);
}

Format TakenFormat(const Problem& problem, const Schedule& schedule) {
  if (schedule.takes_a_as_given) return problem.a_format;
  return problem.b_format.is_mx() ? Format{DType::kBFloat16} : problem.b_format;
}

}  // namespace

Staging::Staging(const Call& call, const Problem& problem, const Schedule& schedule, Arena& arena)
    : call_(call),
      problem_(problem),
      a_format_(TakenFormat(problem, schedule)),
      given_b_(problem.b_is_kn ? Transposed(call.b) : call.b),
      scratch_(arena.Take(schedule.scratch_bytes)) {
  if (call.acc && !call.StackOf(*call.acc)) acc_ = PlaceCopy(*call.acc, call, arena);
  if (!call.StackOf(call.out)) out_ = PlaceCopy(call.out, call, arena);
  if (problem.k == 0) return;

  PlaceA(schedule.gathers, arena);
  if (call.b_format.is_fp8() && !call.b_scale) {
    const Device device = call.b.device;
    b_ = Place(call.b.shape, DType::kE4M3, device, arena);
    b_scale_ =
        Place(Fp8ScaleShape(call.b.shape, Fp8Block::k128x128), DType::kFloat32, device, arena);
  } else if (!problem.b_is_aligned && !schedule.gathers) {
    b_ = PlaceCopy(given_b_, call, arena);
  } else if (call.b_format.is_nvfp4() && !HasScaleRuns(*call.b_scale, 2)) {
    b_scale_ = PlaceCopy(*call.b_scale, call, arena);
  }
}

void Staging::PlaceA(bool gathers, Arena& arena) {
  const TensorView& a = call_.a;
  if (a_format_ != problem_.a_format) {
    a_ = Place(a.shape.With(-1, problem_.k), a_format_.codes, a.device, arena, kTmaAlignment,
               problem_.planes());
    if (a_format_.is_fp8()) {
      a_scale_ = call_.a_scale ? *call_.a_scale
                               : Place(Fp8ScaleShape(a.shape, call_.a_block), DType::kFloat32,
                                       a.device, arena);
    }
    return;
  }
  // A copy of `a` is cheap beside the product. It also keeps the choice of kernel, and so a row's
  // bits, independent of how that row happens to be aligned.
  const int alignment = kTmaAlignment * a_format_.values_per_element();
  const std::optional<MatrixStack> stack = call_.StackOf(a);
  const bool may_stray = gathers && !problem_.b_format.is_mx();
  if (!stack || !(may_stray || (problem_.a_is_aligned && stack->first.RowsAlignedTo(alignment)))) {
    a_ = PlaceCopy(a, call_, arena, alignment);
  }
  if (!call_.a_scale) return;
  const std::optional<MatrixStack> scales = call_.StackOf(*call_.a_scale);
  if (!scales || (a_format_.is_nvfp4() && !scales->first.RowsAlignedTo(2))) {
    a_scale_ = PlaceCopy(*call_.a_scale, call_, arena);
  }
}

void Staging::FillA(Stream stream) const {
  const UsedRows used = call_.groups.used_rows(call_.a);
  if (a_format_ == problem_.a_format) {
    if (a_) Copy(call_.a, *a_, call_, stream);
    if (a_scale_) Copy(*call_.a_scale, *a_scale_, call_, stream);
  } else if (a_format_.is_fp8()) {
    LaunchQuantizeFp8({call_.a, *a_, *a_scale_, call_.a_block}, stream, true, used);
  } else if (problem_.a_format.is_mx()) {
    LaunchDequantizeMx({call_.a, call_.a_scale, *a_, problem_.a_format.mx()}, stream, used);
  } else {
    LaunchSplitFloat16(call_.a, a_->data, used, stream);
  }
}

Operands Staging::Prepare(Stream stream) const {
  if (call_.groups && out_) Copy(call_.out, *out_, call_, stream);  // For the rows in no group.
  if (acc_) Copy(*call_.acc, *acc_, call_, stream);
  if (b_scale_ && call_.b_scale) {
    Copy(*call_.b_scale, *b_scale_, call_, stream);
  } else if (b_scale_) {
    LaunchQuantizeFp8({call_.b, *b_, *b_scale_, Fp8Block::k128x128}, stream);
  } else if (b_) {
    Copy(given_b_, *b_, call_, stream);
  }
  if (problem_.k > 0) FillA(stream);

  const auto stack = [&](const StandIn& staged, const StandIn& given) {
    return staged || given ? call_.StackOf(staged ? *staged : *given).value_or(MatrixStack{})
                           : MatrixStack{};
  };
  Operands op{problem_};
  op.a = stack(a_, call_.a);
  op.b = MatrixStack::Of(b_ ? *b_ : given_b_);
  if (!a_format_.is_16bit()) op.a_scale = stack(a_scale_, call_.a_scale).first;
  if (call_.a_block == Fp8Block::kRow) op.a_scale.col_stride = 0;
  op.b_global_scale = GlobalScales::Of(call_.b_global_scale);
  if (b_scale_ || call_.b_scale)
    op.b_scale = MatrixStack::Of(b_scale_ ? *b_scale_ : *call_.b_scale);
  if (problem_.planes() > 1) op.a.layers = 2, op.a.layer_stride = int64_t{op.m} * op.k;
  // Codes and scales may have come as plain bytes.
  op.a.first.dtype = a_format_.codes, op.b.first.dtype = op.b_format.codes;
  if (op.b_format.is_mx()) op.a_scale.dtype = op.b_scale.first.dtype = DType::kE8M0;
  if (op.b_format.is_nvfp4()) op.b_scale.first.dtype = DType::kE4M3;

  op.epilogue = {.out = stack(out_, call_.out),
                 .acc = stack(acc_, call_.acc),
                 .bias = call_.bias ? Rows(*call_.bias).matrix() : Matrix{},
                 .activation = op.activation,
                 .order = RowOrder::Of(op.activation, op.n),
                 .gate = call_.gate};
  // Loads for a group must wait for the list of tiles, and all loads for a quantiser.
  const bool follows_quantiser = a_format_.is_fp8() && !problem_.a_format.is_fp8();
  op.b_is_constant = call_.constant_weights && !b_ && !call_.groups && !follows_quantiser;
  op.scratch = scratch_;
  return op;
}

void Staging::Finish(Stream stream) const {
  if (out_) Copy(*out_, call_.out, call_, stream);
}

}  // namespace warpkiln::matmul
