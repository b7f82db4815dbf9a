// The scale's own memory collects the maximum. Its atomics give the same result in any order.
#include "kernels/common/log.h"
#include "kernels/common/math.h"
#include "kernels/device/grid.cuh"
#include "kernels/quantize/fp8_block.cuh"
#include "kernels/quantize/row_access.cuh"
#include "kernels/quantize/tensor_scale.h"
#include "kernels/runtime/launch.h"

namespace warpkiln {

constexpr int kThreads = 256;

struct ScaleParams {
  uint32_t* bits;  // As integers, magnitudes keep their order and a NaN is the largest.
  ScaleRule rule;
};

template <class T, bool kVectors>
struct MaximumParams : ScaleParams {
  RowAccess<T, kVectors> x;
  uint64_t runs, runs_per_row;
};

__global__ void ClearMaximum(const __grid_constant__ ScaleParams p) {
  AwaitPreviousKernel();
  if (threadIdx.x == 0) *p.bits = 0;
}

template <class T, bool kVectors>
__global__ void __launch_bounds__(kThreads)
    FindMaximum(const __grid_constant__ MaximumParams<T, kVectors> p) {
  AwaitPreviousKernel();
  float amax = 0;
  for (uint64_t i = blockIdx.x * kThreads + threadIdx.x; i < p.runs; i += gridDim.x * kThreads) {
    float values[kRun];
    ToFloats(p.x.Load(i / p.runs_per_row, i % p.runs_per_row * kRun), values);
#pragma unroll
    for (float value : values) {
      if (!p.rule.skips_specials || isfinite(value)) amax = MaxOrNan(amax, fabsf(value));
    }
  }
  amax = MaxOverLanes<32>(amax);
  if (threadIdx.x % 32 == 0) atomicMax(p.bits, __float_as_uint(amax) & 0x7fffffff);
}

__global__ void MaximumToScale(const __grid_constant__ ScaleParams p) {
  AwaitPreviousKernel();
  if (threadIdx.x > 0) return;
  const float amax = __uint_as_float(*p.bits), quotient = amax / p.rule.top;
  const float scale = quotient == 0 ? 1 : p.rule.pow2 ? RoundUpToPowerOfTwo(quotient) : quotient;
  *p.bits = __float_as_uint(isfinite(amax) ? scale : NAN);
}

void LaunchTensorScale(const TensorView& x, const TensorView& scale, ScaleRule rule,
                       Stream stream) {
  const ScaleParams p{static_cast<uint32_t*>(scale.data), rule};
  const uint64_t runs_per_row = CeilDiv(x.shape[-1], kRun), runs = RowCount(x) * runs_per_row;
  const unsigned blocks = std::min<uint64_t>(runs / kThreads + 1, 8 * FactsOf(x.device).sm_count);
  NoteKernel("quantize", "tensor_scale");
  Launch<ClearMaximum>({1u, 32}, p, stream);
  const auto find = [&]<class T, bool kVectors>(const RowAccess<T, kVectors>& access) {
    const MaximumParams<T, kVectors> params{p, access, runs, runs_per_row};
    Launch<FindMaximum<T, kVectors>>({blocks, kThreads}, params, stream);
  };
  WithFloatType(x.dtype, [&]<class T>(T) {
    if (runs) HasVectorRuns(x) ? find(RowAccess<T, true>(x)) : find(RowAccess<T, false>(x));
  });
  Launch<MaximumToScale>({1u, 32}, p, stream);
}

}  // namespace warpkiln
