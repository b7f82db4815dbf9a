// FP8 with one scale for a row, or with a given one. A block takes a row. It keeps the start of it
// in registers, and reads any more a second time, from L2.
#include "kernels/common/log.h"
#include "kernels/device/grid.cuh"
#include "kernels/quantize/fp8_block.cuh"
#include "kernels/quantize/fp8_launch.h"
#include "kernels/quantize/row_access.cuh"
#include "kernels/runtime/launch.h"

namespace warpkiln {

constexpr int kMaxThreads = 512, kKept = 4;

template <class T, bool kVectors>
struct RowParams {
  RowAccess<T, kVectors> x;
  RowAccess<uint8_t, kVectors> q;
  Rows scale;
  uint32_t cols;
  bool is_given, pow2;
  UsedRows used;
};

template <class T, bool kVectors>
__global__ void __launch_bounds__(kMaxThreads)
    QuantizeRows(const __grid_constant__ RowParams<T, kVectors> p) {
  __shared__ float warp_amax[kMaxThreads / 32];
  const uint32_t row = blockIdx.x, first = threadIdx.x * kRun, step = blockDim.x * kRun;
  AwaitPreviousKernel();
  if (p.used.HasNone(row, row)) return;
  Run<T> kept[kKept];
#pragma unroll
  for (int i = 0; i < kKept; ++i) kept[i] = p.x.Load(row, first + i * step);

  const auto own_scale = [&] {
    float amax = 0;
#pragma unroll
    for (const Run<T>& run : kept) amax = MaxOrNan(amax, AbsMax(run));
#pragma unroll 2
    for (uint32_t col = first + kKept * step; col < p.cols; col += step) {
      amax = MaxOrNan(amax, AbsMax(p.x.Load(row, col)));
    }
    amax = MaxOverLanes<32>(amax);
    if (threadIdx.x % 32 == 0) warp_amax[threadIdx.x / 32] = amax;
    __syncthreads();
    for (int i = 0; i < blockDim.x / 32; ++i) amax = MaxOrNan(amax, warp_amax[i]);
    const Fp8Scale scale(amax, p.pow2);
    if (threadIdx.x == 0)
      static_cast<float*>(p.scale.data())[p.scale.Offset(row, 0)] = scale.value();
    return scale;
  };
  const Fp8Scale scale =
      p.is_given ? Fp8Scale::Given(LoadFloat(p.scale.data(), p.scale.dtype(), 0)) : own_scale();

  const auto store = [&](uint32_t col, const Run<T>& run) {
    if (col < p.cols) p.q.Store(row, col, BitCast<Run<uint8_t>>(scale.Quantize(run)));
  };
#pragma unroll
  for (int i = 0; i < kKept; ++i) store(first + i * step, kept[i]);
  for (uint32_t col = first + kKept * step; col < p.cols; col += step)
    store(col, p.x.Load(row, col));
}

template <class T, bool kVectors>
static void LaunchRows(const QuantizeFp8Args& args, Stream stream, UsedRows used) {
  const bool is_given = args.block == Fp8Block::kTensor;
  const TensorView one = TensorView::Contiguous(args.scale.data, args.scale.dtype, {1});
  const RowParams<T, kVectors> p{RowAccess<T, kVectors>(args.x),
                                 RowAccess<uint8_t, kVectors>(args.q),
                                 Rows(is_given ? one : args.scale),
                                 uint32_t(args.x.shape[-1]),
                                 is_given,
                                 args.pow2_scales,
                                 used};
  const int threads =
      std::clamp<int64_t>(RoundUp(CeilDiv(args.x.shape[-1], kKept * kRun), 64), 64, kMaxThreads);
  NoteKernel("quantize_fp8", is_given ? "tensor" : "row");
  Launch<QuantizeRows<T, kVectors>>({unsigned(RowCount(args.x)), threads}, p, stream);
}

void LaunchQuantizeRows(const QuantizeFp8Args& args, Stream stream, UsedRows used) {
  const bool vectors = HasVectorRuns(args.x) && HasVectorRuns(args.q);
  WithFloatType(args.x.dtype, [&]<class T>(T) {
    vectors ? LaunchRows<T, true>(args, stream, used) : LaunchRows<T, false>(args, stream, used);
  });
}

}  // namespace warpkiln
