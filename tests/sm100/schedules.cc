#include "tests/sm100/schedules.h"

#include <cmath>

#include "kernels/common/fail.h"
#include "tests/sm100/cases.h"
#include "tests/sm100/model/tma.h"

using namespace warpkiln;
using namespace warpkiln::matmul;

namespace {

// On two SMs a block has several tiles, and on many a tile has several blocks.
constexpr DeviceFacts Chip(int sms) { return {100, sms, model::kSharedLimit, 228 << 10, 0, 8000}; }
constexpr DeviceFacts kSmall = Chip(2), kLarge = Chip(148);

}  // namespace

Operands OperandsOf(const Shape& shape, Format a, Format b) {
  return {{.m = shape.m,
           .n = shape.n,
           .k = shape.k,
           .experts = shape.experts(),
           .max_group_rows = shape.m,
           .batch = shape.batch,
           .a_format = a,
           .b_format = b}};
}

void ForEachSchedule(const std::string& name, const matmul::Variant& variant, Operands op,
                     const Shape& shape, Output& output,
                     const std::function<void(const Schedule&)>& also) {
  op.epilogue = output.epilogue();
  std::vector<Schedule> schedules = variant.schedules(op, shape.splits ? kLarge : kSmall);
  std::erase_if(schedules, [&](const Schedule& one) { return shape.splits != (one.splits > 1); });
  const std::string title = Concat(variant.name, " ", name, " ", shape);
  if (schedules.empty()) Case(title + " has a schedule", [] { Expect(false); });
  for (const Schedule& schedule : schedules) {
    Case(Concat(title, " ", schedule.Label()), [&] {
      std::vector<RowTile> list;
      output.Reset();
      model::traffic = {};
      op.row_tiles = shape.Tiles(schedule.tile_rows, list);
      variant.launch(op, schedule, nullptr);
      output.Check();
      Expect(model::traffic.early ==
             (op.b_is_constant ? std::set<const void*>{op.b.first.data} : std::set<const void*>{}));
      if (also) also(schedule);
    });
  }
}

void TestMx(const matmul::Variant& variant, const Shape& shape, std::optional<MxFormat> a_format,
            MxFormat format, Scales scales, int planes) {
  const bool is_nvfp4 = format == MxFormat::kNvfp4;
  const int block = BlockSizeOf(format), blocks = shape.k / block;
  const bool transposed = scales == Scales::kTransposed, absent = scales == Scales::kAbsent;
  const Codes a(a_format.value_or(MxFormat::kE4M3), 1, shape.m, shape.k);
  const Codes b(format, shape.layers(), shape.n, shape.k);
  const Floats wide(DType::kBFloat16, planes, shape.m, shape.k);
  const DType scale_dtype = is_nvfp4 ? DType::kE4M3 : DType::kE8M0;
  Floats a_scale(scale_dtype, 1, shape.m, blocks, transposed);
  Floats b_scale(scale_dtype, shape.layers(), shape.n, blocks, transposed);
  const Floats factors(DType::kFloat32, shape.layers(), shape.n, 1);
  if (scales == Scales::kNegative) {
    a_scale.SetBits(0, shape.m / 2, 1, 0xb8), b_scale.SetBits(0, shape.n / 2, blocks - 1, 0xc1);
  }
  const auto scale = [&](const Floats& of, int layer, int row, int k) {
    const double value = absent ? 1 : of(layer, row, k / block);
    return value < 0 ? NAN : value;
  };
  Output output(
      shape, DType::kFloat32,
      [&](int row, int k) {
        if (!a_format) return wide(0, row, k) + (planes > 1 ? wide(1, row, k) : 0);
        return a(0, row, k) * scale(a_scale, 0, row, k);
      },
      [&](int expert, int row, int k) {
        return b(expert, row, k) * scale(b_scale, expert, row, k) *
               (is_nvfp4 ? factors(expert, row, 0) : 1);
      });
  const Format halves{planes > 1 ? DType::kFloat16 : DType::kBFloat16};
  Operands op = OperandsOf(shape, a_format ? FormatOf(*a_format) : halves, FormatOf(format));
  op.a = a_format ? a.stack : wide.stack, op.b = b.stack;
  if (a_format) op.a.first.dtype = op.a_format.codes;
  op.b.first.dtype = op.b_format.codes;
  if (!absent) op.a_scale = a_scale.stack.first, op.b_scale = b_scale.stack;
  if (is_nvfp4) {
    op.b_global_scale = {static_cast<const float*>(factors.stack.first.data),
                         factors.stack.layer_stride, factors.stack.first.row_stride};
  }
  ForEachSchedule(Concat(a_format ? NameOf(*a_format) : "bfloat16", " by ", NameOf(format)),
                  variant, op, shape, output);
}
