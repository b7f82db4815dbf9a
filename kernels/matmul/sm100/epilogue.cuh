// Turns sums into the output. A thread has one column of it, so a warp writes 32 neighbours of a
// row.
#pragma once

#include "kernels/matmul/epilogues/finish.cuh"
#include "kernels/matmul/sm100/block.cuh"

namespace warpkiln::sm100 {

class ColumnStore {
 public:
  __device__ ColumnStore(const Block& block, Tile tile)
      : block_(block), rows_(tile.rows), col_(tile.col + threadIdx.x % kWeightRows) {
    if (col_ < block.params.n) bias_ = BiasAt(block.params.epilogue, rows_.expert, col_);
  }

  __device__ __forceinline__ void Store(int chunk, float (&sum)[kChunk]) const {
    if (!block_.split_sum().Reduce(4 * chunk + threadIdx.x / 32 % 4, sum)) return;
    const int row = rows_.row + chunk * kChunk;
#pragma unroll
    for (float& value : sum) value += bias_;
    const matmul::Place place{row, col_, rows_.end_row - row, block_.params.n - col_};
    matmul::Finish<matmul::DownColumn>(block_.params.epilogue, 0, place, sum);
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
      const ColumnStore store(block_, tile);
      ring.AwaitFull();
#pragma unroll 1
      for (int chunk = 0; chunk < tile.tokens / kChunk; ++chunk) {
        float sum[kChunk];
        Load(memory_.Advance<kMaxTokens>(ring.index()).Advance<kChunk>(chunk), sum);
        store.Store(chunk, sum);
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
