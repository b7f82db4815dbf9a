// What the warps of a streaming kernel share: their block's tiles, and its stages.
#pragma once

#include "kernels/device/grid.cuh"
#include "kernels/matmul/sm90/ring.cuh"
#include "kernels/moe/sm90/expert_runs.cuh"

namespace warpkiln::moe {

struct StreamParams {
  StreamLists lists;
  int experts, rows, steps;
  bool evicts_weights;  // Before other data in L2, if only one run reads them.
  Divisor tiles;        // Of an expert.
  bool waits_late;      // Only the inputs are the work of the previous kernel.
  bool admits_late;     // The next kernel starts only as the blocks near the ends of their tiles.
  StreamedProduct product;
};

// Some rows of a run's expert.
struct StreamTile {
  ExpertRun run;
  int row;
};

// The place of a warp that loads inputs. It waits for the previous kernel as late as it can.
class InputRing : public matmul::Ring {
 public:
  __device__ InputRing(const Ring& ring, bool must_wait) : Ring(ring), must_wait_(must_wait) {}

  __device__ __forceinline__ void AwaitInputs() {
    if (must_wait_) AwaitPreviousKernel();
    must_wait_ = false;
  }

 private:
  bool must_wait_;
};

template <StreamShape kShape>
struct StreamBlock {
  static constexpr int kColumns = kShape.columns, kRows = kShape.rows;
  static constexpr int kDepth = kShape.depth, kStages = kShape.stages, kParts = kShape.parts;
  static constexpr int kConsumerWarps = kShape.consumer_warps(), kThreads = kShape.threads();

  // Blocks take the tiles of all runs in turn.
  __device__ uint32_t tile_count() const { return runs.size() * p.tiles.value(); }
  __device__ StreamTile TileAt(uint32_t index) const {
    const auto [run, tile] = p.tiles.Divide(index);
    return {runs[run], int(tile * kRows)};
  }

  template <class Body>
  __device__ __forceinline__ void ForEachTile(Body body) const {
    const uint32_t end = tile_count();
#pragma unroll 1
    for (uint32_t index = blockIdx.x; index < end; index += gridDim.x) body(TileAt(index));
  }

  __device__ matmul::Ring Stages(int first = 0) const {
    return {shared + kBarriers, kStages, first};
  }

  // Offsets in shared memory.
  static __device__ int Weights(int stage, int step) {
    return stage * kStageBytes + step * kRows * kStepBytes;
  }
  static __device__ int Inputs(int stage, int step) {
    return Weights(stage, kDepth) + step * kColumns * kInputStepBytes;
  }

  template <class Scales>
  __device__ Scales& ScalesOf(int stage) const {
    static_assert(sizeof(Scales) == kShape.scale_bytes);
    return reinterpret_cast<Scales*>(shared + kScales)[stage];
  }

  const StreamParams& p;
  const ExpertRuns<kShape>& runs;
  char* shared;

 private:
  static constexpr int kStageBytes = kShape.stage_bytes(),
                       kInputStepBytes = kShape.input_step_bytes;
  static constexpr int kScales = kShape.scales(), kBarriers = kShape.barriers();
};

}  // namespace warpkiln::moe
