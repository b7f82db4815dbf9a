// The tokens that a CTA works on, and where its state comes from and goes to.
#pragma once

#include "kernels/device/activation.cuh"
#include "kernels/runtime/launch.h"
#include "kernels/selective_scan/launch.h"
#include "kernels/ssu/sequence.cuh"

namespace warpkiln::selective_scan {

struct Pass {
  uint32_t splits;
  bool second;
};

// Launches Kernel for each pass. Params has a member `pass`.
template <auto Kernel, class Params>
void LaunchPasses(LaunchShape shape, Params params, int splits, Stream stream) {
  shape.grid.y = splits;
  for (int pass = 0; pass < (splits > 1 ? 2 : 1); ++pass) {
    params.pass = {uint32_t(splits), pass == 1};
    Launch<Kernel>(shape, params, stream);
  }
}

class Piece {
 public:
  // The whole CTA calls it. The tokens of padding get their zeros here.
  __device__ Piece(const Operands& op, const ssu::Tile& tile, Pass pass,
                   uint32_t chunk_tokens = kChunkTokens)
      : index(blockIdx.y + pass.second),
        has_outputs(pass.second || index == 0),
        feeds_second_pass(pass.splits > 1 && !pass.second),
        op_(op),
        sequence_(tile.sequence),
        splits_(pass.splits) {
    const FetchedIndex source = ssu::FetchSource(op, sequence_);
    const bool continues = !op.has_initial_state || *op.has_initial_state.At(sequence_);
    const Tokens all = ssu::ClaimTokens(op, tile);
    const uint32_t chunks = CeilDiv(all.count, chunk_tokens);
    const uint32_t each = CeilDiv(2 * chunks, 2 * splits_ + 1);
    // Counted from the end, so that the last piece is never empty.
    const auto start = [&](uint32_t piece) {
      return min(all.count, (chunks - min(chunks, (splits_ + 1 - piece) * each)) * chunk_tokens);
    };
    before_ = index == 0 ? 0 : start(index);
    tokens = {all.first + before_, (splits_ == 1 ? all.count : start(index + 1)) - before_};

    const int slot = ssu::SourceSlot(op, source);
    if (slot < 0 && has_outputs) ssu::ZeroOutput(op, tile, tokens);
    silent = has_outputs ? 0 : tokens.count;
    is_idle = slot < 0 || all.count == 0 || (pass.second && tokens.count == 0);
    initial_slot = index == 0 && continues ? slot : -1;
    final_slot = splits_ == 1 || index == splits_ ? ssu::FinalStep(op, sequence_, slot).slot : -1;
  }

  // Takes CTA `rank`'s share of a whole sequence. The tokens before it stay, as `silent` ones.
  __device__ void Share(uint32_t rank, uint32_t cluster, uint32_t chunk_tokens) {
    // A silent token takes half as long, so each share is half of the one before.
    const uint32_t chunks = CeilDiv(tokens.count, chunk_tokens);
    const uint32_t whole = 1 << cluster;
    const auto start = [&](uint32_t i) {
      return min(tokens.count, chunks * (whole - (whole >> i)) / (whole - 1) * chunk_tokens);
    };
    silent = start(rank);
    if (rank + 1 < cluster) tokens.count = start(rank + 1), final_slot = -1;
    is_idle |= silent == tokens.count;
  }

  // The slot for the state after `done` of this piece's tokens, or -1.
  __device__ int ChunkSlot(uint32_t done) const {
    if (!op_.chunk_slots || !has_outputs) return -1;
    const auto [chunks, rest] = op_.chunk_size.Divide(before_ + done);
    if (rest != 0 || chunks > op_.chunk_columns) return -1;
    const char* entry = op_.chunk_slots.At(sequence_, chunks - 1);
    return ssu::BoundSlot(op_, FetchIndex(entry, op_.chunk_slots.dtype));
  }

  // What the first pass leaves of a row of one of the sequence's pieces.
  __device__ float* StateOf(uint32_t piece, uint32_t row) const {
    return op_.piece_states + RowIndex(piece, row) * op_.dstate;
  }
  __device__ float& DecayOf(uint32_t piece, uint32_t row) const {
    return op_.piece_decays[RowIndex(piece, row)];
  }

  const uint32_t index;
  const bool has_outputs;  // Or else it starts from zeros, and only its state is wanted.
  const bool feeds_second_pass;
  bool is_idle;
  Tokens tokens;
  uint32_t silent;               // The first tokens, whose outputs another CTA writes.
  int initial_slot, final_slot;  // Or -1.

 private:
  __device__ size_t RowIndex(uint32_t piece, uint32_t row) const {
    return (size_t{sequence_} * splits_ + piece) * op_.rows + row;
  }

  const Operands& op_;
  const uint32_t sequence_, splits_;
  uint32_t before_;  // The tokens of the sequence's earlier pieces.
};

// A NaN stays.
__device__ __forceinline__ float Limited(const Operands& op, float step) {
  return step < op.dt_min ? op.dt_min : step > op.dt_max ? op.dt_max : step;
}

// dt', from dt + dt_bias.
__device__ __forceinline__ float TimeStep(const Operands& op, float biased) {
  return Limited(op, op.softplus ? Softplus(biased) : biased);
}

template <int kRank, class... Indices>
__device__ __forceinline__ uint32_t FetchOrZero(const Strided<kRank>& tensor, bool wanted,
                                                Indices... indices) {
  return wanted && tensor ? FetchFloat(tensor.At(indices...), tensor.dtype) : 0;
}

template <int kRank, class... Indices>
__device__ __forceinline__ float LoadOrZero(const Strided<kRank>& tensor, bool wanted,
                                            Indices... indices) {
  return DecodeFloat(FetchOrZero(tensor, wanted, indices...), tensor.dtype);
}

}  // namespace warpkiln::selective_scan
