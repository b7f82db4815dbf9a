// Turns sums into the output. A thread has one column of it, so a warp writes 32 neighbours of a
// row.
#pragma once

#include "kernels/device/convert.cuh"
#include "kernels/matmul/sm100/block.cuh"

namespace warpkiln::sm100 {

class Epilogue {
 public:
  __device__ Epilogue(const Block& block, Tile tile)
      : block_(block), rows_(tile.rows), col_(tile.col + threadIdx.x % kWeightRows) {
    const Matrix& bias = block.params.bias;
    if (bias.data && col_ < block.params.n) {
      bias_ = LoadFloat(bias.data, bias.dtype, bias.Offset(rows_.expert, col_));
    }
  }

  __device__ __forceinline__ void Store(int chunk, float (&sum)[kChunk]) const {
    if (!block_.split_sum().Reduce(4 * chunk + threadIdx.x / 32 % 4, sum)) return;
    const int row = rows_.row + chunk * kChunk;
    const int count = col_ < block_.params.n ? rows_.end_row - row : 0;
    const Matrix &acc = block_.params.acc, &out = block_.params.out;
#pragma unroll
    for (float& value : sum) value += bias_;
    if (acc.data) {
      WithFloatType(acc.dtype, [&]<class T>(T) {
        const T* from = static_cast<const T*>(acc.data) + acc.Offset(row, col_);
#pragma unroll
        for (int i = 0; i < kChunk; ++i, from += acc.row_stride) {
          if (i < count) sum[i] += float(*from);
        }
      });
    }
    WithFloatType(out.dtype, [&]<class T>(T) {
      T* to = static_cast<T*>(out.data) + out.Offset(row, col_);
#pragma unroll
      for (int i = 0; i < kChunk; ++i, to += out.row_stride) {
        if (i < count) *to = T(sum[i]);
      }
    });
  }

 private:
  const Block& block_;
  RowTile rows_;
  int col_;
  float bias_ = 0;
};

// For kernels that sum a whole tile in tensor memory. It has two buffers for that, so that one
// tile's output overlaps the next one's products, and leaves the kernel 128 columns.
class TileSums {
 public:
  static constexpr int kMaxTokens = 192, kSpareColumns = kTmemColumns - 2 * kMaxTokens;
  static constexpr int kWarps = 4;

  __device__ TileSums(const Block& block, TmemPtr<float, 32> memory)
      : block_(block), memory_(memory) {}

  template <class T>
  __device__ TmemPtr<T, 32> spare() const {
    return memory_.Advance<2 * kMaxTokens>().As<T>();
  }

  // The thread that issues products: multiply(tile, sums) for each tile.
  template <class Multiply>
  __device__ void Fill(Multiply multiply) const {
    Ring ring = block_.sums(2);
    block_.ForEachTile([&](Tile tile) {
      ring.AwaitEmpty();
      multiply(tile, memory_.Advance<kMaxTokens>(ring.index()));
      ArriveWhenDone(ring.full());
      ring.Advance();
    });
  }

  // The block's first kWarps warps.
  __device__ void Drain() const {
    Ring ring = block_.sums(2);
    block_.ForEachTile([&](Tile tile) {
      const Epilogue epilogue(block_, tile);
      ring.AwaitFull();
#pragma unroll 1
      for (int chunk = 0; chunk < tile.tokens / kChunk; ++chunk) {
        float sum[kChunk];
        Load(memory_.Advance<kMaxTokens>(ring.index()).Advance<kChunk>(chunk), sum);
        epilogue.Store(chunk, sum);
      }
      ArriveAsWarp(ring.empty());
      ring.Advance();
    });
  }

 private:
  const Block& block_;
  TmemPtr<float, 32> memory_;
};

}  // namespace warpkiln::sm100
