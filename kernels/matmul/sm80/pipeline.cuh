// The mma.sync pipeline: cp.async fills one stage while an op's Step multiplies the other.
//
// A Step has
//   TileT, and `static constexpr Encoding encoding()`;
//   a constructor from (Operands, Place), for each warp;
//   Advance(step), which makes the scales that it fetched last the current ones, and starts to
//     fetch those of `step` into registers;
//   Multiply<kDown, kAcross>(Stage, Sums&), which adds to that many of the warp's MMA tiles.
#pragma once

#include <type_traits>

#include "kernels/device/grid.cuh"
#include "kernels/matmul/sm80/epilogue.cuh"
#include "kernels/matmul/sm80/loader.cuh"
#include "kernels/runtime/launch.h"

namespace warpkiln::sm80 {

struct PipelineParams {
  Operands product;
  Source a, b;
  Tiling tiling;
  Layout layout;
  uint32_t token_tiles, row_tiles;  // In the grid. Groups may leave the last token tiles unused.
  int steps;
  int whole_steps;  // The first steps, whose copies need no care.
  bool takes_runs;
};

// Blocks run down the columns of a band of tokens, so that those in flight share operands in L2.
// Returns false for a block with no tile.
template <class TileT>
__device__ __forceinline__ bool AwaitPlace(const PipelineParams& p, uint32_t warp, Place& place) {
  constexpr Shape kShape = TileT::shape();
  constexpr int kWarpsDown = kShape.rows / kShape.warp_rows;
  const uint32_t tiles = p.token_tiles * p.row_tiles, band = min(p.token_tiles, 16u);
  const uint32_t index = blockIdx.x % tiles, top = index / (band * p.row_tiles) * band;
  const uint32_t in_band = index - top * p.row_tiles, height = min(band, p.token_tiles - top);
  const int token_tile = top + in_band % height;
  place.item = blockIdx.x / tiles;
  place.first_row = in_band / height * p.tiling.rows;
  place.rows = min(p.tiling.rows, p.product.n - place.first_row);
  place.warp_token = warp / kWarpsDown * kShape.warp_tokens;
  place.warp_row = warp % kWarpsDown * kShape.warp_rows;

  AwaitPreviousKernel();
  if (token_tile >= p.product.row_tiles.count()) return false;
  const RowTile tile = p.product.row_tiles[token_tile];
  place.expert = tile.expert;
  place.first_token = tile.row;
  place.tokens = tile.end_row - tile.row;
  return true;
}

// A team's copies of both operands.
template <class Step>
class StageLoader {
 public:
  __device__ StageLoader(const PipelineParams& p, const Place& place, int thread)
      : p_(p),
        place_(place),
        tokens_(p.a, place.item, place.first_token, 0, thread),
        weights_(p.b, place.item + place.expert, kTransposed ? 0 : place.first_row,
                 kTransposed ? place.first_row : 0, thread),
        whole_steps_(kTransposed && place.rows % 8 ? 0 : p.whole_steps) {}

  // A step past the last one copies nothing.
  __device__ __forceinline__ void Start(Stage stage, int step, int plane) const {
    const int64_t to_plane = plane ? p_.a.layer_stride : 0;
    const int64_t down = int64_t{step} * kDepth * p_.b.row_stride;
    if (__builtin_expect(step < whole_steps_, true)) {
      if constexpr (kTransposed) {
        weights_.Start(stage.weights, down, kDepth, place_.rows);
      } else {
        weights_.Start(stage.weights, int64_t{step} * Step::encoding().weight_bytes(), place_.rows,
                       Weights::kCols);
      }
      tokens_.Start(stage.tokens, to_plane + int64_t{step} * Step::encoding().token_bytes(),
                    place_.tokens, Tokens::kCols);
    } else if (step < p_.steps) {
      const int depth = min(kDepth, p_.product.k - step * kDepth);
      if constexpr (kTransposed) {
        weights_.StartRagged(stage.weights, down, depth, place_.rows, kDepth);
      } else {
        weights_.StartRagged(stage.weights, step * Weights::kCols * p_.b.col_stride, place_.rows,
                             depth / (kDepth / Weights::kCols), place_.rows);
      }
      const int padded = RoundUp(depth, Step::encoding().token_padding);
      tokens_.StartRagged(stage.tokens, to_plane + step * Tokens::kCols * p_.a.col_stride,
                          place_.tokens, padded / (kDepth / Tokens::kCols), place_.tokens);
    }
  }

 private:
  static constexpr int kDepth = Step::encoding().depth, kRows = Step::TileT::shape().rows;
  static constexpr int kTokens = Step::TileT::shape().tokens;
  static constexpr int kThreads = Step::TileT::shape().team_threads();
  static constexpr bool kTransposed = Step::encoding().transposed;

  template <int kBits>
  using Element = std::conditional_t<kBits == 16, uint16_t, uint8_t>;
  using Tokens = Loader<Element<Step::encoding().token_bits>, kTokens,
                        Step::encoding().token_bytes(), kThreads>;
  using Weights = Loader<Element<Step::encoding().weight_bits>, kTransposed ? kDepth : kRows,
                         kTransposed ? 2 * kRows : Step::encoding().weight_bytes(), kThreads>;

  const PipelineParams& p_;
  const Place& place_;
  Tokens tokens_;
  Weights weights_;
  int whole_steps_;
};

// A lone warp skips the MMA tiles that have no outputs.
template <class Step>
__device__ __forceinline__ void MultiplyAlone(Step& step, const Place& place, Stage stage,
                                              typename Step::TileT::Sums& sums) {
  static_assert(Step::TileT::kDown == 2 && Step::TileT::kAcross == 2);
  if (place.rows > kMmaRows) {
    if (place.tokens > kMmaCols) return step.template Multiply<2, 2>(stage, sums);
    return step.template Multiply<2, 1>(stage, sums);
  }
  if (place.tokens > kMmaCols) return step.template Multiply<1, 2>(stage, sums);
  step.template Multiply<1, 1>(stage, sums);
}

template <class Step, int kMaxThreads>
__global__ void __launch_bounds__(kMaxThreads, 1)
    PipelineKernel(const __grid_constant__ PipelineParams p) {
  using TileT = Step::TileT;
  constexpr Shape kShape = TileT::shape();
  constexpr int kThreads = kShape.team_threads();
  extern __shared__ __align__(Layout::kAlignment) char teams_memory[];
  // The shuffle tells the compiler that branches on it keep the warp together.
  const uint32_t warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
  const int team = kShape.max_teams > 1 ? warp / kShape.warps() : 0;
  const int teams = kShape.max_teams > 1 ? p.tiling.teams : 1;
  Place place;
  if (!AwaitPlace<TileT>(p, warp % kShape.warps(), place)) return;

  char* const stages = teams_memory + team * p.layout.team_bytes;
  const StageLoader<Step> loader(p, place, threadIdx.x % kThreads);
  Step step(p.product, place);
  typename TileT::Sums sums = {};

  // A turn is a step of one plane. Each round loads the team's next turn and multiplies its current
  // one. Teams that share the block's barrier make the same number of rounds.
  const int shift = Step::encoding().has_planes ? p.product.planes() - 1 : 0;
  const int turns = p.steps << shift;
  const int end = turns == 0 ? 0 : kShape.streams() ? turns + teams : turns + teams + team;
  // Turns that this warp multiplies are below this, as unsigned numbers.
  const uint32_t limit = place.warp_token < place.tokens && place.warp_row < place.rows ? turns : 0;
  uint32_t filling = __cvta_generic_to_shared(stages);
  const uint32_t toggle = filling ^ (filling + p.layout.stage_bytes);
  static_assert(kStages == 2);
#pragma unroll 1
  for (int next = team; next < end; next += teams) {
    // One barrier both shows the current stage and frees the other. A lone warp refills that before
    // it waits, which keeps both in flight.
    if constexpr (!kShape.streams()) AwaitCopies<0>();
    kShape.streams() ? __syncwarp() : __syncthreads();
    loader.Start({filling, filling + p.layout.tokens_offset}, next >> shift, next & shift);
    CommitCopies();
    filling ^= toggle;
    step.Advance(min(next >> shift, p.steps - 1));
    if (uint32_t(next - teams) >= limit) continue;

    const Stage current{filling, filling + p.layout.tokens_offset};
    if constexpr (kShape.streams()) {
      AwaitCopies<1>();
      __syncwarp();
      MultiplyAlone(step, place, current, sums);
    } else {
      step.template Multiply<TileT::kDown, TileT::kAcross>(current, sums);
    }
  }

  if constexpr (requires { step.Scale(p.product, place, sums); })
    step.Scale(p.product, place, sums);
  kShape.streams() ? __syncwarp() : __syncthreads();
  StashSums<TileT>(sums, place, reinterpret_cast<float*>(stages));
  __syncthreads();
  WriteResult<TileT>(p.product.epilogue, place, reinterpret_cast<const float*>(teams_memory), teams,
                     p.layout.team_bytes / 4, p.takes_runs);
}

template <class Step>
void LaunchPipeline(const Operands& product, const Schedule& schedule, Stream stream) {
  constexpr Shape kShape = Step::TileT::shape();
  const Tiling tiling{schedule.weight_rows, schedule.teams};
  const int b_cols = product.k / product.b_format.values_per_element();
  const Source a(product.a, product.m,
                 product.k / matmul::Format{product.a.first.dtype}.values_per_element());
  const Source b = product.b_is_kn ? Source(product.b, product.k, product.n)
                                   : Source(product.b, product.n, b_cols);
  const bool is_whole =
      kShape.streams() ? a.half_aligned && b.half_aligned : a.aligned && b.aligned;
  const PipelineParams params{
      .product = product,
      .a = a,
      .b = b,
      .tiling = tiling,
      .layout = {kShape, Step::encoding(), tiling, product.max_group_rows},
      .token_tiles = uint32_t(product.max_row_tiles(kShape.tokens)),
      .row_tiles = uint32_t(CeilDiv(product.n, tiling.rows)),
      .steps = CeilDiv(product.k, Step::encoding().depth),
      .whole_steps = is_whole ? product.k / Step::encoding().depth : 0,
      .takes_runs = TakesRuns(product.epilogue.out),
  };
  Launch<PipelineKernel<Step, kShape.max_teams * kShape.team_threads()>>(
      {params.token_tiles * params.row_tiles * product.batch, tiling.teams * kShape.team_threads(),
       params.layout.shared_bytes},
      params, stream);
}

}  // namespace warpkiln::sm80
