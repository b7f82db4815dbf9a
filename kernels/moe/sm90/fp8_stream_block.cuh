// What the warps of the FP8 streaming kernel share: their block's tiles, and its stages.
#pragma once

#include "kernels/common/strided.h"
#include "kernels/matmul/sm90/ring.cuh"
#include "kernels/moe/sm90/expert_runs.cuh"

namespace warpkiln::moe {

struct Fp8StreamParams {
  Fp8StreamLayout layout;
  int experts, rows, k_blocks;
  Divisor tiles;     // Of an expert.
  bool waits_late;   // Only the inputs are the work of the previous kernel.
  bool admits_late;  // The next kernel starts only as the blocks near the ends of their tiles.
  int scale_shift;   // From a row of weights to its row of scales.
  Strided<3> b_scale;
  const float* a_scale;  // If the inputs come quantised, with rows of k_blocks.
  StreamedProduct product;
};

template <int kColumns>
struct Fp8StreamBlock {
  using Layout = Fp8StreamLayout;
  static constexpr int kDepth = Layout::kDepth, kSliceBytes = Layout::kSliceBytes;

  struct Scales {
    float a[kDepth][kColumns];
    float b[kDepth][Layout::kRows];
  };

  // Some rows of a run's expert.
  struct Tile {
    ExpertRun run;
    int row;
  };

  template <class Body>
  __device__ __forceinline__ void ForEachTile(Body body) const {
    const uint32_t end = runs.size() * p.tiles.value();
#pragma unroll 1
    for (uint32_t index = blockIdx.x; index < end; index += gridDim.x) {
      const auto [run, tile] = p.tiles.Divide(index);
      body(Tile{runs[run], int(tile * Layout::kRows)});
    }
  }

  __device__ matmul::Ring Stages(int first = 0) const {
    return {shared + Layout::Barriers(kColumns), Layout::kStages, first};
  }

  // Offsets in shared memory.
  static __device__ int Weights(int stage, int d) {
    return stage * Layout::StageBytes(kColumns) + d * Layout::kRows * kSliceBytes;
  }
  static __device__ int Codes(int stage, int d) {
    return Weights(stage, kDepth) + d * kColumns * kSliceBytes;
  }

  __device__ Scales& ScalesOf(int stage) const {
    return reinterpret_cast<Scales*>(shared + Layout::Scales(kColumns))[stage];
  }

  const Fp8StreamParams& p;
  const ExpertRuns<kColumns>& runs;
  char* shared;
};

}  // namespace warpkiln::moe
