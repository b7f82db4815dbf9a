// Turns sums into the output. A thread has one column of it, so a warp writes 32 neighbours of a
// row.
#pragma once

#include "kernels/matmul/epilogues/finish.cuh"
#include "kernels/matmul/sm100/block.cuh"

namespace warpkiln::sm100 {

// Each thread stores its own values, so the output may have any strides.
struct ElementWriter {
  __device__ __forceinline__ void Write(const matmul::Epilogue& epilogue, int layer,
                                        matmul::Place place, float (&values)[kChunk]) const {
    matmul::Finish<matmul::DownColumn>(epilogue, layer, place, values);
  }
};

class ColumnStore {
 public:
  __device__ ColumnStore(const Block& block, Tile tile)
      : block_(block), rows_(tile.rows), col_(tile.col + threadIdx.x % kWeightRows) {
    if (col_ < block.params.n) bias_ = BiasAt(block.params.epilogue, rows_.expert, col_);
  }

  // Also for batches and global scales. A kernel that keeps its sums in registers has none to
  // spare.
  static __device__ ColumnStore General(const Block& block, Tile tile) {
    const int layer = block.params.is_batch ? tile.rows.expert : 0;
    tile.rows.expert -= layer;
    ColumnStore store(block, tile);
    store.layer_ = layer;
    store.factor_ =
        block.params.global_scale.At(tile.rows.expert, min(store.col_, block.params.n - 1));
    return store;
  }

  template <class Writer = ElementWriter>
  __device__ __forceinline__ void Store(int chunk, float (&sum)[kChunk],
                                        Writer&& writer = {}) const {
    if (!block_.split_sum().Reduce(4 * chunk + threadIdx.x / 32 % 4, sum)) return;
    const int row = rows_.row + chunk * kChunk;
#pragma unroll
    for (float& value : sum) value = fmaf(value, factor_, bias_);
    const matmul::Place place{row, col_, rows_.end_row - row, block_.params.n - col_};
    writer.Write(block_.params.epilogue, layer_, place, sum);
  }

 private:
  const Block& block_;
  RowTile rows_;
  int col_, layer_ = 0;
  float bias_ = 0, factor_ = 1;
};

// For kernels that sum a whole tile in tensor memory. It has two buffers for that, so that one
// tile's output overlaps the next one's products, and leaves the kernel the other columns.
template <int kMaxTokens, CtaGroup kGroup = CtaGroup::kOne>
class TileSums {
 public:
  static constexpr int kSpareColumns = kTmemColumns - 2 * kMaxTokens;
  static constexpr int kWarps = 4, kReaders = kWarps * int(kGroup);
  static_assert(kSpareColumns >= 0);

  __device__ TileSums(const Block& block, TmemPtr<float, 32> memory)
      : block_(block), memory_(memory) {}

  template <class T>
  __device__ TmemPtr<T, 32> spare() const {
    return memory_.Advance<2 * kMaxTokens>().template As<T>();
  }

  // The thread that issues products: multiply(tile, sums) for each tile.
  template <class Multiply>
  __device__ void Fill(Multiply multiply) const {
    Ring ring = block_.sums(2);
    block_.ForEachTile([&](Tile tile) {
      ring.AwaitEmpty();
      multiply(tile, buffer(ring));
      if constexpr (kGroup == CtaGroup::kPair) {
        ArriveWhenPairIsDone(ring.full(), 0b11 << block_.rank());
      } else {
        ArriveWhenDone(ring.full());
      }
      ring.Advance();
    });
  }

  // The block's first kWarps warps.
  template <class Writer = ElementWriter>
  __device__ void Drain(Writer&& writer = {}) const {
    Ring ring = block_.sums(2);
    block_.ForEachTile([&](Tile tile) {
      const auto store = ColumnStore::General(block_, tile);
      ring.AwaitFull();
#pragma unroll 1
      for (int chunk = 0; chunk < tile.tokens / kChunk; ++chunk) {
        float sum[kChunk];
        Load(buffer(ring).template Advance<kChunk>(chunk), sum);
        store.Store(chunk, sum, writer);
      }
      if constexpr (kGroup == CtaGroup::kPair) {
        ArriveAsWarp(ring.empty(), block_.rank() & ~1);
      } else {
        ArriveAsWarp(ring.empty());
      }
      ring.Advance();
    });
  }

 private:
  __device__ TmemSums buffer(const Ring& ring) const {
    return memory_.Advance<kMaxTokens>(ring.index());
  }

  const Block& block_;
  TmemPtr<float, 32> memory_;
};

}  // namespace warpkiln::sm100
