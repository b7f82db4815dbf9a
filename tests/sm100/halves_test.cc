// The 16-bit kernels' own source on the model, under every schedule and against float64.
#include "tests/sm100/model/builtins.h"

// They rely on the built-ins.
#include "kernels/common/fail.h"
#include "kernels/gemm/sm100/halves.cu"
#include "tests/sm100/cases.h"
#include "tests/sm100/schedules.h"

namespace {

using namespace warpkiln;
using namespace warpkiln::matmul;
using enum DType;

struct Options {
  DType dtype = kBFloat16, out_dtype = kFloat32;
  bool b_is_kn = false, squares = false, constant = false;
};

void Test(const matmul::Variant& variant, const Shape& shape, Options options = {}) {
  const bool kn = options.b_is_kn, paired = variant.name == "sm100_paired";
  const Floats a(Floats::Aligned{}, options.dtype, shape.batch, shape.m, shape.k);
  const Floats b(Floats::Aligned{}, options.dtype, shape.batch, kn ? shape.k : shape.n,
                 kn ? shape.n : shape.k);
  Output output(
      shape, options.out_dtype, [&](int row, int k) { return a(row / shape.m, row % shape.m, k); },
      [&](int layer, int row, int k) { return kn ? b(layer, k, row) : b(layer, row, k); },
      options.squares);
  Operands op = OperandsOf(shape, {options.dtype}, {options.dtype});
  op.a = a.stack, op.b = b.stack, op.b_is_kn = kn, op.b_is_constant = options.constant;
  ForEachSchedule(Concat(options.dtype, kn ? " kn" : " nk", " to ", options.out_dtype), variant, op,
                  shape, output, [&](const Schedule& schedule) {
                    const bool whole_rows = shape.n * SizeOf(options.out_dtype) % 16 == 0;
                    Expect((model::traffic.stores > 0) == (paired && whole_rows));
                    Expect((model::traffic.multicasts > 0) == (schedule.weight_rows == 512));
                  });
}

}  // namespace

int main() {
  Table table;
  halves::AddTmemVariants(table);
  const matmul::Variant &single = table[0], &paired = table[1];

  for (const matmul::Variant& variant : table) {
    Test(variant, {1, 8, 8});
    Test(variant, {3, 5, 7}, {.dtype = kFloat16, .out_dtype = kFloat16, .b_is_kn = true});
    // Partial tiles and spans, and for two pairs a block that lies past N.
    Test(variant, {275, 328, 72}, {.out_dtype = kBFloat16, .b_is_kn = true});
    // Rings that wrap within a tile, and across tiles.
    Test(variant, {21, 520, 904}, {.dtype = kFloat16, .squares = true});
    Test(variant, {.m = 70, .n = 264, .k = 136, .batch = 3}, {.out_dtype = kFloat16});
    // TMA cannot store these rows.
    Test(variant, {.m = 9, .n = 261, .k = 64, .batch = 2}, {.b_is_kn = true});
  }
  // Whole tiles of every height.
  Test(paired, {768, 264, 16}, {.out_dtype = kBFloat16});

  const Shape split{37, 130, 600, {}, true}, split_batch{5, 40, 328, {}, true, 2};
  Test(single, split, {.b_is_kn = true, .squares = true});
  Test(single, split_batch, {.dtype = kFloat16});
  // Early loads fill a part of the ring, or all of it, and never reach a block's second tile.
  Test(single, split, {.constant = true});
  Test(single, {3, 520, 904}, {.b_is_kn = true, .constant = true});
  Test(single, {3, 520, 136}, {.constant = true});
  return failed_cases > 0;
}
