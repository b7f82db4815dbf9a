// What a kernel of any product is told, and what it tells the planner.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "kernels/common/matrix.h"
#include "kernels/matmul/epilogues/gating.h"
#include "kernels/matmul/formats/format.h"
#include "kernels/matmul/row_tiles.h"
#include "kernels/runtime/device_facts.h"

namespace warpkiln::matmul {

// All that the choice of a kernel depends on. m and n are positive, and k may be 0. A matrix is
// aligned if its rows are contiguous and start at multiples of 16 bytes.
struct Problem {
  int m, n, k;
  int experts = 0;         // 0 for a dense product.
  int further_groups = 0;  // At most, where an expert may have several.
  int max_group_rows;      // M for a dense product.
  int batch = 1;           // Of whole products, each with its own b.
  Format a_format, b_format;
  Activation activation = Activation::kNone;
  bool a_is_aligned = true, b_is_aligned = true;
  bool b_is_aligned_to_32 = false;
  bool b_is_kn = false;  // It is 16-bit, and runs along N in memory. Kernels then get it as (K, N).
  bool b_has_row_scales = false;
  bool batch_invariant = false;
  bool has_bias = false, has_acc = false;
  bool scales_are_float32 = false;       // Both, as the kernel will see them.
  bool out_is_aligned_bfloat16 = false;  // And TMA can store it.
  bool scales_span_k = false;            // A row of either FP8 operand has just one.
  Fp8Block a_block = Fp8Block::k1x128;   // How a 16-bit `a` becomes FP8.

  constexpr int k_blocks() const { return CeilDiv(k, kFp8BlockSize); }
  constexpr int b_scale_shift() const { return b_has_row_scales ? 0 : 7; }
  // The bfloat16 matrices whose sum is `a`. MX weights need bfloat16's range.
  constexpr int planes() const {
    return b_format.is_mx() && a_format.codes == DType::kFloat16 ? 2 : 1;
  }
  constexpr int max_row_tiles(int height) const {
    return MaxRowTiles(m, std::max(experts, 1) + further_groups, max_group_rows, height);
  }
  // Whether a kernel can have b aligned. A copy of experts or of MX weights is never made.
  constexpr bool can_align_b() const { return b_is_aligned || (!experts && !b_format.is_mx()); }
};

// A kernel's run-time settings. Each family reads the fields that it sets.
struct Schedule {
  float cost_us = 0;  // Of the kernel. The planner adds the passes around it.
  int blocks = 0;
  int stages = 0;
  int tile_rows = 1;       // Rows of a for each tile.
  int weight_rows = 0;     // Rows of b for each tile.
  int splits = 1;          // Blocks of a cluster that share a tile, each taking a part of K.
  int parts = 1;           // Such clusters. Each writes its sums to a layer of `out`.
  int teams = 1;           // Sets of warps that share a block's part of K.
  int pair_m = 1;          // 2 where neighbours along M share each load of b.
  int room = 1;            // Blocks of this kernel that fit on an SM.
  int prefetch_bytes = 0;  // Of b, asked of L2 before the previous kernel has ended.

  bool takes_a_as_given = false;  // Otherwise as FP8 beside FP8, and as bfloat16 beside MX.
  bool gathers = false;           // It reads operands that are not aligned.
  bool gates = false;             // It applies a gated activation itself.
  bool admits_late = false;       // The next kernel starts only as this one ends.
  size_t scratch_bytes = 0;

  bool operator==(const Schedule&) const = default;
  std::string Label() const;
};

// What becomes of the sums: out = activation(sums + bias) + acc. What is absent has null data.
struct Epilogue {
  MatrixStack out, acc;  // A layer for each product of a batch. acc may be out.
  Matrix bias;           // A row for each expert.
  Activation activation = Activation::kNone;  // Gated only if the schedule gates.
  RowOrder order;
  GateConstants gate;
};

// What multiplies the sums of each row of b, if anything does.
struct GlobalScales {
  // `by_row` is (N, 1) or (E, N, 1).
  static GlobalScales Of(const std::optional<TensorView>& by_row) {
    if (!by_row) return {};
    return {static_cast<const float*>(by_row->data), by_row->rank() > 2 ? by_row->strides[0] : 0,
            by_row->strides[-2]};
  }

  constexpr float At(int expert, int row) const {
    return data ? data[expert * expert_stride + row * row_stride] : 1;
  }

  const float* data = nullptr;
  int64_t expert_stride = 0, row_stride = 0;
};

// Any stride of an input may be 0, and codes have their format's dtype.
struct Operands : Problem {
  RowTiles row_tiles;
  MatrixStack a;  // A layer for each plane, or for each product of a batch.
  MatrixStack b;  // A layer for each expert, or for each product of a batch.
  Matrix a_scale;
  // Row i of b has row i >> b_scale_shift() of FP8 scales. A row of NVFP4's is contiguous, and
  // starts at an even address.
  MatrixStack b_scale;
  GlobalScales b_global_scale;
  Epilogue epilogue;
  bool b_is_constant = false;  // A kernel may read b before the previous one has ended.
  void* scratch = nullptr;     // The schedule's scratch_bytes, with any contents.
};

using LaunchFunction = void (*)(const Operands&, const Schedule&, Stream);

struct Fitted;

// One compiled kernel: a row of a product's table, as kernels/runtime/variants.h reads it.
struct Variant {
  using Problem = matmul::Problem;
  using Schedule = matmul::Schedule;

  std::string name;
  // Why it cannot serve the problem, or null if it can.
  std::function<const char*(const Problem&, const DeviceFacts&)> refusal;
  // The ways in which it can serve the problem, with their costs. At least one.
  std::function<std::vector<Schedule>(const Problem&, const DeviceFacts&)> schedules;
  LaunchFunction launch = nullptr;
  // Variants that earlier releases had. `kernel` still takes their names, and this one runs.
  std::vector<std::string> replaces = {};
  bool serves_groups = true;
  // A schedule's cost under other constants, if tools/fit fits them.
  std::function<double(const Problem&, const DeviceFacts&, const Schedule&, const Fitted&)> model;
};

using Table = std::vector<Variant>;

// The same row with a further reason to refuse, which is asked first.
Variant Refusing(decltype(Variant::refusal) refusal, Variant variant);

// The same row with each of its schedules changed.
Variant Amending(std::function<void(const Problem&, const DeviceFacts&, Schedule&)> amend,
                 Variant variant);

}  // namespace warpkiln::matmul
