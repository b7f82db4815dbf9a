// Half a warp covers the 128 columns of a block. Each thread loads several rows before it uses the
// first, which keeps enough bytes in flight to fill the memory bus.
#include "kernels/common/log.h"
#include "kernels/device/grid.cuh"
#include "kernels/quantize/fp8_block.cuh"
#include "kernels/quantize/fp8_launch.h"
#include "kernels/quantize/row_access.cuh"
#include "kernels/runtime/cuda.h"

namespace warpkiln {

constexpr int kLanesPerBlock = kFp8BlockSize / kRun;
constexpr int kThreads = 256;
constexpr int kHalfWarps = kThreads / kLanesPerBlock;

template <class T, bool kVectors>
struct QuantizeParams {
  RowAccess<T, kVectors> x;
  RowAccess<uint8_t, kVectors> q;
  Rows scale;
  int rows;  // Of all of x for 1 x 128 blocks, and of one matrix for 128 x 128.
  int col_blocks;
  bool pow2;

  __device__ void Write(uint32_t row, int col, const float (&values)[kRun], float scale) const {
    q.Store(row, col, BitCast<Run<uint8_t>>(ToE4m3(values, scale)));
  }
  __device__ float& Scale(uint32_t row, int col_block) const {
    return static_cast<float*>(scale.data())[scale.Offset(row, col_block)];
  }
};

// A half warp takes one column block of kDepth rows.
template <class T, bool kVectors, int kDepth>
__global__ __launch_bounds__(kThreads) void Quantize1x128(
    const __grid_constant__ QuantizeParams<T, kVectors> p) {
  const uint64_t item = uint64_t{blockIdx.x} * kHalfWarps + threadIdx.x / kLanesPerBlock;
  const int first_row = item / p.col_blocks * kDepth, col_block = item % p.col_blocks;
  const int lane = threadIdx.x % kLanesPerBlock, col = col_block * kFp8BlockSize + lane * kRun;
  AwaitPreviousKernel();

  Run<T> runs[kDepth];
#pragma unroll
  for (int i = 0; i < kDepth; ++i) runs[i] = p.x.Load(min(first_row + i, p.rows - 1), col);
#pragma unroll
  for (int i = 0; i < kDepth; ++i) {
    float values[kRun];
    ToFloats(runs[i], values);
    const float scale = Fp8Scale(MaxOverLanes<kLanesPerBlock>(AbsMax(values)), p.pow2);
    if (first_row + i < p.rows) {
      p.Write(first_row + i, col, values, scale);
      if (lane == 0) p.Scale(first_row + i, col_block) = scale;
    }
  }
}

// A thread block takes one block of one matrix.
template <class T, bool kVectors>
__global__ __launch_bounds__(kThreads) void Quantize128x128(
    const __grid_constant__ QuantizeParams<T, kVectors> p) {
  constexpr int kDepth = kFp8BlockSize / kHalfWarps;
  __shared__ float warp_amax[kThreads / 32];
  const int scale_row = blockIdx.x / p.col_blocks, col_block = blockIdx.x % p.col_blocks;
  const int row_blocks = CeilDiv(p.rows, kFp8BlockSize);
  const int matrix_start = scale_row / row_blocks * p.rows;
  const int first_row = scale_row % row_blocks * kFp8BlockSize + threadIdx.x / kLanesPerBlock;
  const int col = col_block * kFp8BlockSize + threadIdx.x % kLanesPerBlock * kRun;
  AwaitPreviousKernel();

  // Rows past the end repeat the last one, which is in this block and so leaves amax as it is.
  Run<T> runs[kDepth];
#pragma unroll
  for (int i = 0; i < kDepth; ++i) {
    runs[i] = p.x.Load(matrix_start + min(first_row + i * kHalfWarps, p.rows - 1), col);
  }
  float values[kRun], amax = 0;
#pragma unroll
  for (int i = 0; i < kDepth; ++i) {
    ToFloats(runs[i], values);
    amax = MaxOrNan(amax, AbsMax(values));
  }
  amax = MaxOverLanes<32>(amax);
  if (threadIdx.x % 32 == 0) warp_amax[threadIdx.x / 32] = amax;
  __syncthreads();
  const float scale = Fp8Scale(AbsMax(warp_amax), p.pow2);

  if (threadIdx.x == 0) p.Scale(scale_row, col_block) = scale;
#pragma unroll
  for (int i = 0; i < kDepth; ++i) {
    const int row = first_row + i * kHalfWarps;
    ToFloats(runs[i], values);
    if (row < p.rows) p.Write(matrix_start + row, col, values, scale);
  }
}

template <class T, bool kVectors>
static void LaunchQuantize(const QuantizeFp8Args& args, Stream stream) {
  const bool square = args.block == Fp8Block::k128x128;
  const QuantizeParams<T, kVectors> p{RowAccess<T, kVectors>(args.x),
                                      RowAccess<uint8_t, kVectors>(args.q),
                                      Rows(args.scale),
                                      int(square ? args.x.shape[-2] : RowCount(args.x)),
                                      int(args.scale.shape[-1]),
                                      args.pow2_scales};
  NoteKernel("quantize_fp8", square ? "128x128" : "1x128");
  if (square) {
    return Launch<Quantize128x128<T, kVectors>>({unsigned(args.scale.numel()), kThreads}, p,
                                                stream);
  }
  const auto shape = [&](int depth) {
    const int64_t items = int64_t{CeilDiv(p.rows, depth)} * p.col_blocks;
    return LaunchShape{unsigned(CeilDiv(items, kHalfWarps)), kThreads};
  };
  if constexpr (kVectors) {
    // Until the GPU is full, more threads finish sooner than deeper ones.
    constexpr int kDepth = 4;
    if (int(shape(kDepth).grid.x) >= 2 * FactsOf(args.x.device.index).sm_count) {
      return Launch<Quantize1x128<T, true, kDepth>>(shape(kDepth), p, stream);
    }
  }
  Launch<Quantize1x128<T, kVectors, 1>>(shape(1), p, stream);
}

void LaunchQuantizeFp8(const QuantizeFp8Args& args, Stream stream) {
  const bool vectors = HasVectorRuns(args.x) && HasVectorRuns(args.q);
  WithFloatType(args.x.dtype, [&]<class T>(T) {
    vectors ? LaunchQuantize<T, true>(args, stream) : LaunchQuantize<T, false>(args, stream);
  });
}

}  // namespace warpkiln
