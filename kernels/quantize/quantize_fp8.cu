// Eight lanes cover the 128 columns of a block, with two runs each. A thread loads all its runs
// before it uses the first, which keeps enough bytes in flight to fill the memory bus.
#include "kernels/common/log.h"
#include "kernels/device/grid.cuh"
#include "kernels/quantize/fp8_block.cuh"
#include "kernels/quantize/fp8_launch.h"
#include "kernels/quantize/row_access.cuh"
#include "kernels/runtime/launch.h"

namespace warpkiln {

constexpr int kTeamLanes = 8;
constexpr int kThreads = 256;
constexpr int kTeams = kThreads / kTeamLanes;

template <class T, bool kVectors>
struct QuantizeParams {
  RowAccess<T, kVectors> x;
  RowAccess<uint8_t, kVectors> q;
  Rows scale;
  int rows;  // Of all of x for 1 x 128 blocks, and of one matrix for 128 x 128.
  int col_blocks;
  bool pow2;
  bool admits_first;
  UsedRows used;

  // A lane's share of one row of a block.
  using Share = Vector<T, 2 * kRun>;
  static constexpr int kHalf = kTeamLanes * kRun;

  __device__ Share Load(uint32_t row, int col) const {
    const Run<T> runs[] = {x.Load(row, col), x.Load(row, col + kHalf)};
    return BitCast<Share>(runs);
  }
  __device__ void Store(uint32_t row, int col, const Share& share, const Fp8Scale& scale) const {
    const auto codes = BitCast<Vector<Run<uint8_t>, 2>>(scale.Quantize(share));
    q.Store(row, col, codes.values[0]);
    q.Store(row, col + kHalf, codes.values[1]);
  }
  __device__ float& Scale(uint32_t row, int col_block) const {
    return static_cast<float*>(scale.data())[scale.Offset(row, col_block)];
  }
};

// A team takes one column block of kDepth rows.
template <class T, bool kVectors, int kDepth>
__global__ void __launch_bounds__(kThreads)
    Quantize1x128(const __grid_constant__ QuantizeParams<T, kVectors> p) {
  const uint64_t item = uint64_t{blockIdx.x} * kTeams + threadIdx.x / kTeamLanes;
  const int first_row = item / p.col_blocks * kDepth, col_block = item % p.col_blocks;
  const int lane = threadIdx.x % kTeamLanes, col = col_block * kFp8BlockSize + lane * kRun;
  if (p.admits_first) AdmitNextKernel();
  AwaitPreviousKernel();
  const auto row = [&](int i) { return min(first_row + i, p.rows - 1); };
  bool is_unused[kDepth] = {};  // Such a row may never have been written.
  if (p.used.counts) {
    // For the whole block, since the teams of a warp exchange their maxima together.
    const uint64_t first_item = uint64_t{blockIdx.x} * kTeams;
    const int last_row = (first_item + kTeams - 1) / p.col_blocks * kDepth + kDepth - 1;
    if (p.used.HasNone(first_item / p.col_blocks * kDepth, min(last_row, p.rows - 1))) return;
#pragma unroll
    for (int i = 0; i < kDepth; ++i) is_unused[i] = p.used.HasNone(row(i), row(i));
  }

  Vector<T, 2 * kRun> shares[kDepth] = {};
#pragma unroll
  for (int i = 0; i < kDepth; ++i) {
    if (!is_unused[i]) shares[i] = p.Load(row(i), col);
  }
#pragma unroll
  for (int i = 0; i < kDepth; ++i) {
    const Fp8Scale scale(MaxOverLanes<kTeamLanes>(AbsMax(shares[i])), p.pow2);
    if (first_row + i < p.rows) {
      p.Store(first_row + i, col, shares[i], scale);
      if (lane == 0) p.Scale(first_row + i, col_block) = scale.value();
    }
  }
}

// A thread block takes one block of one matrix.
template <class T, bool kVectors>
__global__ void __launch_bounds__(kThreads)
    Quantize128x128(const __grid_constant__ QuantizeParams<T, kVectors> p) {
  constexpr int kDepth = kFp8BlockSize / kTeams;
  __shared__ Vector<float, kThreads / 32> warp_amax;
  const int scale_row = blockIdx.x / p.col_blocks, col_block = blockIdx.x % p.col_blocks;
  const int row_blocks = CeilDiv(p.rows, kFp8BlockSize);
  const int matrix_start = scale_row / row_blocks * p.rows;
  // Where the columns of x are contiguous, a warp takes 16 rows of two runs.
  const int thread = threadIdx.x;
  const int team = p.x.runs_down() ? thread % 16 + thread / 128 * 16 : thread / kTeamLanes;
  const int lane = (p.x.runs_down() ? thread / 16 : thread) % kTeamLanes;
  const int first_row = scale_row % row_blocks * kFp8BlockSize + team;
  const int col = col_block * kFp8BlockSize + lane * kRun;
  AwaitPreviousKernel();

  // Rows past the end repeat the last one, which is in this block and so leaves amax as it is.
  Vector<T, 2 * kRun> shares[kDepth];
#pragma unroll
  for (int i = 0; i < kDepth; ++i) {
    shares[i] = p.Load(matrix_start + min(first_row + i * kTeams, p.rows - 1), col);
  }
  float amax = 0;
#pragma unroll
  for (const auto& share : shares) amax = MaxOrNan(amax, AbsMax(share));
  amax = MaxOverLanes<32>(amax);
  if (threadIdx.x % 32 == 0) warp_amax.values[threadIdx.x / 32] = amax;
  __syncthreads();
  const Fp8Scale scale(AbsMax(warp_amax), p.pow2);

  if (threadIdx.x == 0) p.Scale(scale_row, col_block) = scale.value();
#pragma unroll
  for (int i = 0; i < kDepth; ++i) {
    const int row = first_row + i * kTeams;
    if (row < p.rows) p.Store(matrix_start + row, col, shares[i], scale);
  }
}

template <class T, bool kVectors>
static void LaunchQuantize(const QuantizeFp8Args& args, Stream stream, bool admits_first,
                           UsedRows used) {
  const bool square = args.block == Fp8Block::k128x128;
  const QuantizeParams<T, kVectors> p{RowAccess<T, kVectors>(args.x),
                                      RowAccess<uint8_t, kVectors>(args.q),
                                      Rows(args.scale),
                                      int(square ? args.x.shape[-2] : RowCount(args.x)),
                                      int(args.scale.shape[-1]),
                                      args.pow2_scales,
                                      admits_first,
                                      used};
  NoteKernel("quantize_fp8", square ? "128x128" : "1x128");
  if (square) {
    return Launch<Quantize128x128<T, kVectors>>({unsigned(args.scale.numel()), kThreads}, p,
                                                stream);
  }
  const auto shape = [&](int depth) {
    const int64_t items = int64_t{CeilDiv(p.rows, depth)} * p.col_blocks;
    return LaunchShape{
        .grid = unsigned(CeilDiv(items, kTeams)), .threads = kThreads, .bridges = depth == 1};
  };
  if constexpr (kVectors) {
    // Until the GPU is full, more threads finish sooner than deeper ones.
    constexpr int kDepth = 2;
    if (int(shape(kDepth).grid.x) >= 2 * FactsOf(args.x.device).sm_count) {
      return Launch<Quantize1x128<T, true, kDepth>>(shape(kDepth), p, stream);
    }
  }
  Launch<Quantize1x128<T, kVectors, 1>>(shape(1), p, stream);
}

void LaunchQuantizeFp8(const QuantizeFp8Args& args, Stream stream, bool admits_first,
                       UsedRows used) {
  if (args.block == Fp8Block::kRow || args.block == Fp8Block::kTensor) {
    return LaunchQuantizeRows(args, stream, used);
  }
  const bool vectors = HasVectorRuns(args.x) && HasVectorRuns(args.q);
  WithFloatType(args.x.dtype, [&]<class T>(T) {
    vectors ? LaunchQuantize<T, true>(args, stream, admits_first, used)
            : LaunchQuantize<T, false>(args, stream, admits_first, used);
  });
}

}  // namespace warpkiln
