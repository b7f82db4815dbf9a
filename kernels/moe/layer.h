// What every way to run an expert layer is told. A pair is a token and one of its experts.
#pragma once

#include "kernels/common/workspace.h"
#include "kernels/matmul/product.h"
#include "kernels/moe/moe.h"

namespace warpkiln::moe {

inline constexpr int kMaxExperts = 8192;  // Their counters fit in shared memory.

// All that the choice of a variant depends on.
struct Problem {
  int tokens, topk;
  int experts, all_experts;  // In w_up, and on all ranks.
  int hidden, inner;
  matmul::Format format;
  Activation activation;
  bool x_is_float16;
  bool weights_are_aligned;  // Rows are contiguous, and start at multiples of 16 bytes.
  bool scales_run_along_k;   // Both are given, and a row's are contiguous. NVFP4's are whole pairs.
  bool up_has_row_scales, has_up_bias;
  bool batch_invariant;
  bool unused[3] = {};  // The cache of plans compares bytes, so none is padding.

  constexpr int pairs() const { return tokens * topk; }
  constexpr int up_rows() const { return matmul::IsGated(activation) ? 2 * inner : inner; }
  // Of the activation's result. It is quantised next for FP8, which needs bfloat16's range.
  constexpr DType inner_dtype() const {
    return format.is_mx() && x_is_float16 ? DType::kFloat16 : DType::kBFloat16;
  }
};

// Costs only rank the variants: each of the others is below or above this one.
inline constexpr float kSortedCost = 2;

// Only the streaming variants have settings.
struct Schedule {
  float cost_us = 0;
  int columns = 0, rows = 0;  // Of a tile: its pairs, and its rows of weights.
  bool sums = false;          // The down product does the weighted sum, if `out` and `acc` allow.

  std::string Label() const;
};

// A valid call with a result that is not empty.
struct Layer {
  const MoeArgs& args;
  Problem problem;
  Schedule schedule;
  const DeviceFacts& device;

  // Rows that start at multiples of 16 bytes.
  TensorView TakeRows(Arena& arena, int64_t rows, int64_t cols, DType dtype) const {
    const int64_t pitch = RoundUp(cols, 16 / SizeOf(dtype));
    return {
        arena.Take(rows * pitch * SizeOf(dtype)), dtype, {rows, cols}, {pitch, 1}, args.x.device};
  }

  TensorView TakeContiguous(Arena& arena, const Dims& shape, DType dtype) const {
    void* data = arena.Take(shape.Product(shape.rank()) * SizeOf(dtype));
    return TensorView::Contiguous(data, dtype, shape, args.x.device);
  }
};

// A row of the table that kernels/runtime/variants.h reads.
struct Variant {
  using Problem = moe::Problem;
  using Schedule = moe::Schedule;

  std::string name;
  const char* (*refusal)(const Problem&, const DeviceFacts&);
  std::vector<Schedule> (*schedules)(const Problem&, const DeviceFacts&);
  // Takes its buffers from the arena and, if there is a stream, enqueues the layer.
  void (*run)(const Layer&, Arena&, std::optional<Stream>);
  std::vector<std::string> replaces = {};
};

}  // namespace warpkiln::moe
