// The kernels' own source on the model, from their launch functions on, under every schedule and
// against float64.
#include "tests/sm100/model/builtins.h"

// They rely on the built-ins.
#include "kernels/common/fail.h"
#include "kernels/fp8_gemm/sm100/promoting.cuh"
#include "kernels/mx_gemm/sm100/scaled.cuh"
#include "kernels/mx_gemm/sm100/widening.cuh"
#include "tests/sm100/cases.h"
#include "tests/sm100/problems.h"

namespace {

using namespace warpkiln;
using namespace warpkiln::matmul;
using enum MxFormat;

// On two SMs a block has several tiles, and on many a tile has several blocks.
constexpr DeviceFacts Chip(int sms) { return {100, sms, model::kSharedLimit, 228 << 10, 0, 8000}; }
constexpr DeviceFacts kSmall = Chip(2), kLarge = Chip(148);

// `op` lacks its row tiles and its epilogue.
void ForEachSchedule(const std::string& name, const matmul::Variant& variant, Operands op,
                     const Shape& shape, Output& output) {
  op.epilogue = {.out = {output.out()}, .acc = {output.acc()}, .bias = output.bias()};
  for (const Schedule& schedule : variant.schedules(op, shape.splits ? kLarge : kSmall)) {
    if (shape.splits != (schedule.splits > 1)) continue;
    Case(Concat(variant.name, " ", name, " ", shape, " ", schedule.Label()), [&] {
      std::vector<RowTile> list;
      output.Reset();
      op.row_tiles = shape.Tiles(schedule.tile_rows, list);
      variant.launch(op, schedule, nullptr);
      output.Check();
    });
  }
}

Operands OperandsOf(const Shape& shape, Format a, Format b) {
  return {{.m = shape.m,
           .n = shape.n,
           .k = shape.k,
           .experts = shape.experts(),
           .max_group_rows = shape.m,
           .a_format = a,
           .b_format = b}};
}

void TestFp8(const Shape& shape, bool row_scales, DType scale_dtype, DType out_dtype) {
  const int blocks = CeilDiv(shape.k, 128), shift = row_scales ? 0 : 7;
  const Codes a(kE4M3, 1, shape.m, shape.k), b(kE4M3, shape.layers(), shape.n, shape.k);
  const Floats a_scale(scale_dtype, 1, shape.m, blocks, /*transposed=*/true);
  const Floats b_scale(scale_dtype, shape.layers(), ((shape.n - 1) >> shift) + 1, blocks);
  Output output(
      shape, out_dtype, [&](int row, int k) { return a(0, row, k) * a_scale(0, row, k / 128); },
      [&](int expert, int row, int k) {
        return b(expert, row, k) * b_scale(expert, row >> shift, k / 128);
      });
  Operands op = OperandsOf(shape, kFp8, kFp8);
  op.b_has_row_scales = row_scales;
  op.a = a.stack, op.a_scale = a_scale.stack.first, op.b = b.stack, op.b_scale = b_scale.stack;
  ForEachSchedule(Concat(scale_dtype), fp8::PromotingVariant(fp8::Promoting::Launch), op, shape,
                  output);
}

enum class Scales { kContiguous, kTransposed, kAbsent };

// With no `a_format`, a is the sum of `planes` bfloat16 matrices.
void TestMx(const Shape& shape, std::optional<MxFormat> a_format, MxFormat format,
            Scales scales = Scales::kContiguous, int planes = 1) {
  const int blocks = shape.k / 32;
  const bool transposed = scales == Scales::kTransposed, absent = scales == Scales::kAbsent;
  const Codes a(a_format.value_or(kE4M3), 1, shape.m, shape.k);
  const Codes b(format, shape.layers(), shape.n, shape.k);
  const Floats wide(DType::kBFloat16, planes, shape.m, shape.k);
  const Floats a_scale(DType::kE8M0, 1, shape.m, blocks, transposed);
  const Floats b_scale(DType::kE8M0, shape.layers(), shape.n, blocks, transposed);
  Output output(
      shape, DType::kFloat32,
      [&](int row, int k) {
        if (!a_format) return wide(0, row, k) + (planes > 1 ? wide(1, row, k) : 0);
        return a(0, row, k) * (absent ? 1 : a_scale(0, row, k / 32));
      },
      [&](int expert, int row, int k) {
        return b(expert, row, k) * (absent ? 1 : b_scale(expert, row, k / 32));
      });
  const Format halves{planes > 1 ? DType::kFloat16 : DType::kBFloat16};
  Operands op = OperandsOf(shape, a_format ? FormatOf(*a_format) : halves, FormatOf(format));
  op.a = a_format ? a.stack : wide.stack, op.b = b.stack;
  if (!absent) op.a_scale = a_scale.stack.first, op.b_scale = b_scale.stack;
  ForEachSchedule(
      Concat(a_format ? NameOf(*a_format) : "bfloat16", " by ", NameOf(format)),
      a_format ? mx::ScaledVariant(mx::LaunchScaled) : mx::WideningVariant(mx::Widening::Launch),
      op, shape, output);
}

}  // namespace

int main() {
  // Partial tiles and spans; rings that wrap, within a tile and across tiles; and splits of K.
  const Shape tall{205, 136, 320}, deep{21, 140, 4416}, split{37, 130, 1216, {}, true};
  const Shape groups{90, 130, 576, {0, 1, 1, 40, 85}}, split_groups{9, 40, 1088, {2, 2, 8}, true};

  TestFp8({1, 8, 16}, false, DType::kFloat32, DType::kFloat32);
  TestFp8({205, 136, 272}, false, DType::kFloat32, DType::kBFloat16);
  TestFp8(deep, true, DType::kBFloat16, DType::kFloat32);
  TestFp8(split, false, DType::kE8M0, DType::kFloat16);
  TestFp8(groups, true, DType::kFloat32, DType::kFloat32);
  TestFp8(split_groups, false, DType::kFloat32, DType::kFloat32);

  for (const MxFormat b : {kE2M1, kE4M3, kE5M2}) {
    for (const MxFormat a : {kE2M1, kE4M3, kE5M2}) {
      TestMx({13, 130, 512}, a, b);
      TestMx({13, 130, 192}, a, b, Scales::kTransposed);
      TestMx({13, 130, 128}, a, b, Scales::kAbsent);
    }
    TestMx({1, 8, 32}, b, b);
    TestMx({3, 130, 160}, std::nullopt, b, Scales::kTransposed);
    TestMx({19, 72, 512}, std::nullopt, b, Scales::kAbsent, 2);
  }
  for (const Shape& shape : {tall, deep, split, groups, split_groups}) {
    TestMx(shape, kE2M1, kE2M1);
    TestMx(shape, kE4M3, kE2M1);
    TestMx(shape, std::nullopt, kE2M1);
  }
  TestMx(tall, kE2M1, kE5M2);
  TestMx(tall, std::nullopt, kE4M3, Scales::kContiguous, 2);
  // A split that has only the moved span.
  TestMx({5, 16, 448, {}, true}, kE5M2, kE2M1);
  return failed_cases > 0;
}
