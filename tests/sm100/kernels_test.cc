// The FP8 and MX kernels' own source on the model, from their launch functions on, under every
// schedule and against float64.
#include "tests/sm100/model/builtins.h"

// They rely on the built-ins.
#include "kernels/common/fail.h"
#include "kernels/fp8_gemm/sm100/promoting.cu"
#include "kernels/mx_gemm/sm100/scaled.cuh"
#include "kernels/mx_gemm/sm100/widening.cuh"
#include "tests/sm100/cases.h"
#include "tests/sm100/schedules.h"

namespace {

using namespace warpkiln;
using namespace warpkiln::matmul;
using enum MxFormat;

void TestFp8(const Shape& shape, bool row_scales, DType scale_dtype, DType out_dtype,
             std::optional<DType> a_scale_dtype = {}) {
  const int blocks = CeilDiv(shape.k, 128), shift = row_scales ? 0 : 7;
  const Codes a(kE4M3, 1, shape.m, shape.k), b(kE4M3, shape.layers(), shape.n, shape.k);
  const Floats a_scale(a_scale_dtype.value_or(scale_dtype), 1, shape.m, blocks,
                       /*transposed=*/true);
  const Floats b_scale(scale_dtype, shape.layers(), ((shape.n - 1) >> shift) + 1, blocks);
  Output output(
      shape, out_dtype, [&](int row, int k) { return a(0, row, k) * a_scale(0, row, k / 128); },
      [&](int expert, int row, int k) {
        return b(expert, row, k) * b_scale(expert, row >> shift, k / 128);
      });
  Operands op = OperandsOf(shape, kFp8, kFp8);
  op.b_has_row_scales = row_scales;
  op.a = a.stack, op.a_scale = a_scale.stack.first, op.b = b.stack, op.b_scale = b_scale.stack;
  ForEachSchedule(Concat(scale_dtype), fp8::PromotingVariant(fp8::LaunchPromoting), op, shape,
                  output);
}

void TestMx(const Shape& shape, std::optional<MxFormat> a_format, MxFormat format,
            Scales scales = Scales::kContiguous, int planes = 1) {
  ::TestMx(
      a_format ? mx::ScaledVariant(mx::LaunchScaled) : mx::WideningVariant(mx::Widening::Launch),
      shape, a_format, format, scales, planes);
}

}  // namespace

int main() {
  // Partial tiles and spans; rings that wrap, within a tile and across tiles; and splits of K.
  const Shape tall{205, 136, 320}, deep{21, 140, 4416}, split{37, 130, 1216, {}, true};
  const Shape groups{90, 130, 576, {0, 1, 1, 40, 85}}, split_groups{9, 40, 1088, {2, 2, 8}, true};

  TestFp8({1, 8, 16}, false, DType::kFloat32, DType::kFloat32);
  TestFp8({205, 136, 272}, false, DType::kFloat32, DType::kBFloat16);
  TestFp8(deep, true, DType::kBFloat16, DType::kFloat32);
  TestFp8(split, false, DType::kE8M0, DType::kFloat16, DType::kFloat32);
  TestFp8(groups, true, DType::kFloat32, DType::kFloat32);
  TestFp8(split_groups, false, DType::kFloat32, DType::kFloat32);
  // The tensor cores apply these scales.
  TestFp8({205, 136, 272}, false, DType::kE8M0, DType::kBFloat16);
  TestFp8(deep, true, DType::kE8M0, DType::kFloat32);
  TestFp8(split_groups, false, DType::kE8M0, DType::kFloat32);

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
    TestMx(shape, kNvfp4, kNvfp4);
    TestMx(shape, kE4M3, kE2M1);
    TestMx(shape, std::nullopt, kE2M1);
  }
  TestMx({1, 8, 32}, kNvfp4, kNvfp4);
  TestMx({13, 130, 352}, kNvfp4, kNvfp4, Scales::kTransposed);
  TestMx({13, 130, 512}, kNvfp4, kNvfp4, Scales::kNegative);
  TestMx(tall, kE2M1, kE5M2);
  TestMx(tall, std::nullopt, kE4M3, Scales::kContiguous, 2);
  // A split that has only the moved span.
  TestMx({5, 16, 448, {}, true}, kE5M2, kE2M1);
  return failed_cases > 0;
}
