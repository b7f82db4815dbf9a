// What the two tensor-core kernels share: a CTA holds some rows of one head, and a warp holds 16 of
// them as the accumulators of a matrix product.
#pragma once

#include "kernels/selective_scan/piece.cuh"

namespace warpkiln::selective_scan {

struct HeadTile : ssu::Tile {
  uint32_t head, first_channel;
};

class HeadTiling {
 public:
  HeadTiling(const Operands& op, uint32_t rows)
      : rows_(rows),
        head_tiles_(CeilDiv(op.dim.value(), rows)),
        heads_(op.rows / op.dim.value()),
        group_heads_(op.group_rows / op.dim.value()) {}

  uint32_t Blocks(const Operands& op) const {
    return op.sequences * heads_.value() * head_tiles_.value();
  }

  __device__ HeadTile Locate(const Operands& op, uint32_t block) const {
    const auto [outer, tile] = head_tiles_.Divide(block);
    const auto [sequence, head] = heads_.Divide(outer);
    const uint32_t dim = op.dim.value(), first = tile * rows_;
    return {
        {sequence, group_heads_.Divide(head).quotient, head * dim + first, min(rows_, dim - first)},
        head,
        first};
  }

 private:
  uint32_t rows_;
  Divisor head_tiles_, heads_, group_heads_;
};

// Four registers of bfloat16 pairs: a warp's 16 x 16 values, as the first operand of a product.
using Fragment = uint32_t[4];

__device__ __forceinline__ uint32_t Round(float first, float second) {
  return PackPair<__nv_bfloat16>(first, second);
}

__device__ __forceinline__ float2 Widen(uint32_t pair) {
  return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000)};
}

// dt' * A in base 2. A lower one gives zero too, and would swamp the other tokens' in a sum.
__device__ __forceinline__ float Exponent(float step, float rate) {
  const float exponent = step * rate;
  return exponent < -127.f ? -127.f : exponent;
}

__device__ __forceinline__ float SumUpToThisLane(float value) {
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    const float earlier = __shfl_up_sync(~0u, value, distance);
    if (threadIdx.x % 32 >= distance) value += earlier;
  }
  return value;
}

template <int kColumns>
class StateFragment {
 public:
  // `first` is the warp's first row in the tile.
  __device__ StateFragment(const Operands& op, const HeadTile& tile, const Piece& piece,
                           uint32_t first, uint32_t first_column = 0)
      : op_(op), tile_(tile), piece_(piece), first_(first), first_column_(first_column) {}

  // The state that the piece starts from.
  __device__ void Load(bool second_pass) {
    if (piece_.initial_slot >= 0) Add(InSlot(piece_.initial_slot), 0.f);
    if (!second_pass || first_ >= tile_.rows) return;
#pragma unroll 1
    for (uint32_t earlier = 0; earlier < piece_.index; ++earlier) {
      AddAs<float, kWorkspacePairs>(
          InWorkspace(earlier), earlier ? piece_.DecayOf(earlier, tile_.first_row + first_) : 0.f);
    }
  }

  // Stores the state if the caller keeps the one after `done` tokens.
  __device__ void EndChunk(uint32_t done) {
    if (!op_.chunk_slots || done > piece_.tokens.count) return;
    if (const int slot = piece_.ChunkSlot(done); slot >= 0) Store(InSlot(slot));
  }

  __device__ void EndPiece(float decay) {
    if (piece_.feeds_second_pass) {
      StoreAs<float, kWorkspacePairs>(InWorkspace(piece_.index));
      if (threadIdx.x % 32 == 0 && first_column_ == 0 && first_ < tile_.rows) {
        piece_.DecayOf(piece_.index, tile_.first_row + first_) = decay;
      }
    } else if (piece_.final_slot >= 0) {
      Store(InSlot(piece_.final_slot));
    }
  }

  // The warp's columns 16k to 16k + 15. Their accumulators have the layout of an operand.
  __device__ void Pack(int k, Fragment& fragment) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float* const pair = &values[2 * k + i / 2][i % 2 * 2];
      fragment[i] = Round(pair[0], pair[1]);
    }
  }

  float values[kColumns / 8][4] = {};  // For each 8 columns, as in sm80/mma.cuh.

 private:
  // From one of a thread's pairs to its next.
  static constexpr int kSlotPairs = 4, kWorkspacePairs = 32;

  // Where this thread's first row starts, and the bytes from a row to the next.
  struct Stored {
    char* data;
    int64_t stride;
  };

  __device__ Stored InSlot(int slot) const {
    return {op_.state.At(slot, tile_.head, tile_.first_channel + first_ + threadIdx.x % 32 / 4),
            op_.state.strides[2]};
  }
  // There, eight rows lie in the order of a warp's registers, so that its accesses coalesce.
  __device__ Stored InWorkspace(uint32_t piece) const {
    return {reinterpret_cast<char*>(piece_.StateOf(piece, tile_.first_row + first_) +
                                    threadIdx.x % 32 / 4 * 8),
            int64_t(op_.dstate * sizeof(float))};
  }

  // Calls body(two stored values, the first of this thread's two, whether they exist).
  template <class T, int kStep, class Body>
  __device__ void ForEachPair(Stored rows, Body body) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      auto* const pairs = reinterpret_cast<Vector<T, 2>*>(rows.data + 8 * half * rows.stride) +
                          kStep * (first_column_ / 8) + threadIdx.x % 4;
#pragma unroll
      for (int n = 0; n < kColumns / 8; ++n) {
        body(pairs + kStep * n, &values[n][2 * half],
             first_ + 8 * half < tile_.rows && first_column_ + 8 * n < op_.dstate);
      }
    }
  }

  // state = state * decay + the stored rows.
  template <class T, int kStep>
  __device__ void AddAs(Stored rows, float decay) {
    ForEachPair<T, kStep>(rows, [&](const Vector<T, 2>* stored, float* own, bool exists) {
      const Vector<T, 2> pair = exists ? *stored : Vector<T, 2>{};
      own[0] = fmaf(own[0], decay, float(pair.values[0]));
      own[1] = fmaf(own[1], decay, float(pair.values[1]));
    });
  }
  __device__ void Add(Stored rows, float decay) {
    WithFloatType(op_.state.dtype, [&]<class T>(T) { AddAs<T, kSlotPairs>(rows, decay); });
  }

  template <class T, int kStep>
  __device__ void StoreAs(Stored rows) {
    ForEachPair<T, kStep>(rows, [&](Vector<T, 2>* stored, const float* own, bool exists) {
      if (exists) *stored = {{T(own[0]), T(own[1])}};
    });
  }
  __device__ void Store(Stored rows) {
    WithFloatType(op_.state.dtype, [&]<class T>(T) { StoreAs<T, kSlotPairs>(rows); });
  }

  const Operands& op_;
  const HeadTile& tile_;
  const Piece& piece_;
  const uint32_t first_, first_column_;
};

}  // namespace warpkiln::selective_scan
