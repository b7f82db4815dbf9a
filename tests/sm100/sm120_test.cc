// sm_120's block-scaled kernel on the model: the whole mma.sync pipeline, against float64.
#include "tests/sm100/model/builtins.h"

// They rely on the built-ins.
#include "kernels/mx_gemm/sm120/variants.cu"
#include "tests/sm100/cases.h"
#include "tests/sm100/schedules.h"

int main() {
  using enum warpkiln::MxFormat;
  warpkiln::matmul::Table table;
  warpkiln::matmul::mx::AddSm120Variants(table);
  const warpkiln::matmul::Variant& variant = table[0];

  for (const auto format : {kE2M1, kNvfp4}) {
    TestMx(variant, {1, 8, 32}, format, format);
    // Every warp has work, and K ends within an MMA.
    TestMx(variant, {131, 136, 160}, format, format);
    TestMx(variant, {19, 40, 704}, format, format);
    TestMx(variant, {50, 24, 256, {0, 1, 1, 45}}, format, format);
  }
  TestMx(variant, {19, 40, 192}, kE2M1, kE2M1, Scales::kTransposed);
  TestMx(variant, {19, 40, 192}, kE2M1, kE2M1, Scales::kAbsent);
  TestMx(variant, {19, 40, 192}, kNvfp4, kNvfp4, Scales::kNegative);
  for (const auto b : {kE2M1, kE4M3, kE5M2}) {
    for (const auto a : {kE2M1, kE4M3, kE5M2}) TestMx(variant, {35, 40, 160}, a, b);
  }
  return failed_cases > 0;
}
