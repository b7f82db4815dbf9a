// A thread takes one run of one row.
#include "kernels/common/log.h"
#include "kernels/device/grid.cuh"
#include "kernels/quantize/fp8_launch.h"
#include "kernels/quantize/row_access.cuh"
#include "kernels/runtime/launch.h"

namespace warpkiln {

template <class T, bool kVectors>
struct DequantizeParams {
  RowAccess<uint8_t, kVectors> q;
  RowAccess<T, kVectors> out;
  Rows scale;
  int rows, runs_per_row;
  int matrix_rows;  // 1 for 1 x 128 blocks: each row then starts a block.
};

template <class T, bool kVectors>
__global__ void Dequantize(const __grid_constant__ DequantizeParams<T, kVectors> p) {
  const uint64_t item = uint64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  const int row = item / p.runs_per_row, col = item % p.runs_per_row * kRun;
  const int scale_row = row / p.matrix_rows * CeilDiv(p.matrix_rows, kFp8BlockSize) +
                        row % p.matrix_rows / kFp8BlockSize;
  AwaitPreviousKernel();
  if (row >= p.rows) return;

  const auto codes = BitCast<Run<__nv_fp8_e4m3>>(p.q.Load(row, col));
  const float scale =
      LoadFloat(p.scale.data(), p.scale.dtype(), p.scale.Offset(scale_row, col / kFp8BlockSize));
  Run<T> values;
#pragma unroll
  for (int i = 0; i < kRun; ++i) values.values[i] = T(float(codes.values[i]) * scale);
  p.out.Store(row, col, values);
}

template <class T, bool kVectors>
static void LaunchDequantize(const DequantizeFp8Args& args, Stream stream) {
  constexpr int kThreads = 256;
  const DequantizeParams<T, kVectors> p{
      RowAccess<uint8_t, kVectors>(args.q),
      RowAccess<T, kVectors>(args.out),
      Rows(args.scale),
      int(RowCount(args.q)),
      int(CeilDiv(args.q.shape[-1], kRun)),
      int(args.block == Fp8Block::k128x128 ? args.q.shape[-2] : 1)};
  const unsigned blocks = CeilDiv(int64_t{p.rows} * p.runs_per_row, kThreads);
  Launch<Dequantize<T, kVectors>>({blocks, kThreads}, p, stream);
}

void LaunchDequantizeFp8(const DequantizeFp8Args& args, Stream stream) {
  NoteKernel("dequantize_fp8", args.block == Fp8Block::k128x128 ? "128x128" : "1x128");
  const bool vectors = HasVectorRuns(args.q) && HasVectorRuns(args.out);
  WithFloatType(args.out.dtype, [&]<class T>(T) {
    vectors ? LaunchDequantize<T, true>(args, stream) : LaunchDequantize<T, false>(args, stream);
  });
}

}  // namespace warpkiln
