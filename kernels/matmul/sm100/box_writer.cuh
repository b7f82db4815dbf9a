// Writes the output by TMA. A warp lays a chunk of its 32 columns out as rows in shared memory, and
// stores that box by itself, so the warps need no barrier. TMA cuts a box off where the output
// ends, but not where a group does: this is for dense products.
#pragma once

#include "kernels/device/sm90/tma.cuh"
#include "kernels/matmul/sm100/epilogue.cuh"
#include "kernels/runtime/tensor_map.h"

namespace warpkiln::sm100 {

struct OutputMap {
  static OutputMap Of(const Operands& op) {
    const MatrixStack& out = op.epilogue.out;
    if (!TmaCanAddress(out) || !TmaCanStore(out.first, op.n)) return {};
    return {MakeTensorMap(out, op.m, op.n, {kChunk, 32, false}), true};
  }

  CUtensorMap map;
  bool exists;  // Otherwise each thread stores its own values.
};

class BoxWriter {
 public:
  __device__ BoxWriter(const Block& block, const OutputMap& out)
      : out_(out), boxes_(block.outbox() + threadIdx.x / 32 * 2 * kBoxBytes) {}

  // Shared memory must outlast the stores that read it.
  __device__ ~BoxWriter() {
    if (sm90::LaneIndex() == 0) sm90::AwaitStoreReads();
  }

  // A whole warp.
  __device__ __forceinline__ void Write(const matmul::Epilogue& epilogue, int layer,
                                        matmul::Place place, float (&values)[kChunk]) {
    if (!out_.exists) return ElementWriter().Write(epilogue, layer, place, values);
    matmul::Activate(epilogue.activation, values);
    matmul::Add<matmul::DownColumn>(epilogue.acc[layer], place, values);
    char* const box = boxes_ + (turn_ ^= 1) * kBoxBytes;
    WithFloatType(epilogue.out.first.dtype, [&]<class T>(T) {
      T* const column = reinterpret_cast<T*>(box) + sm90::LaneIndex();
#pragma unroll
      for (int i = 0; i < kChunk; ++i) column[32 * i] = T(values[i]);
    });
    sm90::FenceForAsyncReads();
    // This frees the other box for the next chunk.
    if (sm90::LaneIndex() == 0) sm90::AwaitStoreReads();
    __syncwarp();
    if (sm90::LaneIndex() == 0) {
      sm90::StoreBox(out_.map, layer, place.row, place.col, box);
      sm90::CommitStores();
    }
  }

 private:
  const OutputMap& out_;
  char* boxes_;
  int turn_ = 0;
};

}  // namespace warpkiln::sm100
