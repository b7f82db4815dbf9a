// One of a streaming kernel's two products: where its inputs lie, and how its sums leave.
#pragma once

#include "kernels/device/latency.cuh"
#include "kernels/matmul/epilogues/finish.cuh"
#include "kernels/moe/choices.cuh"
#include "kernels/moe/steps.h"

namespace warpkiln::moe {

// A pair's row in its result is its index in topk_ids.
struct StreamedProduct {
  StreamedProduct(const Layer& layer, bool is_up, const TensorView& from, const TensorView& to,
                  const Sorting& sorting)
      : is_up(is_up),
        tokens(layer.problem.tokens),
        pairs(layer.problem.pairs()),
        k(from.shape[-1]),
        blocks(layer.device.sm_count),
        choices(layer.args),
        a(Rows(from).matrix()),
        rows(is_up ? sorting.rows : nullptr),
        token_range(sorting.tokens) {
    const MoeArgs& args = layer.args;
    const std::optional<TensorView>& bias = is_up ? args.up_bias : args.down_bias;
    const Activation activation = is_up ? layer.problem.activation : Activation::kNone;
    epilogue = {.out = MatrixStack::Of(to),
                .bias = bias ? Rows(*bias).matrix() : Matrix{},
                .activation = activation,
                .order = matmul::RowOrder::Of(activation, layer.problem.up_rows()),
                .gate = {args.swiglu_alpha, args.swiglu_limit}};
  }

  // Every block calls it for every pair. One of them tells the weighted sum.
  __device__ __forceinline__ void Note(int pair, bool has_expert) const {
    if (!rows || blocks.Divide(pair).remainder != gridDim.x - 1 - blockIdx.x) return;
    rows[pair] = has_expert ? pair : -1;
    if (pair == 0) token_range[0] = 0, token_range[1] = tokens;
    const Matrix& out = epilogue.out.first;
    auto* row = reinterpret_cast<Packet*>(static_cast<uint16_t*>(out.data) + pair * out.row_stride);
#pragma unroll 1
    for (int i = 0; clears_skipped && !has_expert && i < out.row_stride / 8; ++i) row[i] = {};
  }

  // A pair's row of the input, and where that has column `col`.
  __device__ int RowOf(int pair) const { return is_up ? choices.TokenOf(pair) : pair; }
  __device__ char* Input(int pair, int col) const {
    return static_cast<char*>(a.data) + (RowOf(pair) * a.row_stride + col) * sizeof(uint16_t);
  }

  // The bits of the biases of the kernel's rows `row` and `row + 8`.
  __device__ __forceinline__ uint2 FetchBiases(int expert, int row) const {
    const Matrix& bias = epilogue.bias;
    const auto fetch = [&](int i) {
      const int64_t at = bias.Offset(expert, epilogue.order[i]) * SizeOf(bias.dtype);
      return FetchFloat(static_cast<const char*>(bias.data) + at, bias.dtype);
    };
    return bias.data ? uint2{fetch(row), fetch(row + 8)} : uint2{};
  }

  // Takes a thread's sums of those rows, in the order of an MMA. Its first `count` columns belong
  // to pair_of(column).
  template <int N, class PairOf>
  __device__ __forceinline__ void Finish(int row, float (&sums)[N], uint2 biases, int count,
                                         PairOf pair_of) const {
    const Matrix& out = epilogue.out.first;
    const bool gated = matmul::IsGated(epilogue.activation);
    const float bias[] = {DecodeFloat(biases.x, epilogue.bias.dtype),
                          DecodeFloat(biases.y, epilogue.bias.dtype)};
    uint16_t* const column =
        static_cast<uint16_t*>(out.data) + (gated ? row / 16 * 8 + row % 8 : row);
#pragma unroll
    for (int i = 0; i < N / 4; ++i) {
      const int first = 8 * i + threadIdx.x % 4 * 2;
      if (first >= count) break;
      float values[4], gates[2] = {};
      for (int j = 0; j < 4; ++j) values[j] = sums[4 * i + j] + bias[j / 2];
      gated ? matmul::Gate<2>(epilogue, values, gates)
            : matmul::Activate(epilogue.activation, values);
#pragma unroll
      for (int j = 0; j < 2; ++j) {
        if (first + j == count) break;
        const float value = gated ? gates[j] : values[j];
        const uint32_t packed = out.dtype == DType::kBFloat16
                                    ? PackPair<__nv_bfloat16>(value, values[2 + j])
                                    : PackPair<__half>(value, values[2 + j]);
        uint16_t* const to = column + pair_of(first + j) * int(out.row_stride);
        to[0] = packed;
        if (!gated) to[8] = packed >> 16;
      }
    }
  }

  bool is_up;
  bool clears_skipped = false;  // Their rows of the result, for a kernel that reads every row.
  int tokens, pairs, k;
  Divisor blocks;  // The grid has at least so many.
  Choices choices;
  Matrix a;
  matmul::Epilogue epilogue;
  int *rows, *token_range;  // For a weighted sum that is a kernel of its own.
};

}  // namespace warpkiln::moe
