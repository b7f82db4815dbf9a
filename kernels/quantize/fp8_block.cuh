// The arithmetic of FP8 quantisation. Every kernel that quantises uses it, so all give equal bits.
#pragma once

#include <cstdint>

#include "kernels/device/convert.cuh"

namespace warpkiln {

// Unlike fmaxf, a NaN wins.
__device__ __forceinline__ float MaxOrNan(float x, float y) {
#ifdef __CUDACC__
  float result;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(x), "f"(y));
  return result;
#else
  return __builtin_elementwise_maximum(x, y);
#endif
}

// NVIDIA compares 16-bit values two at a time.
template <class T, int N>
__device__ __forceinline__ float AbsMax(const Vector<T, N>& vector) {
#ifdef __CUDACC__
  if constexpr (sizeof(T) == 2) {
    using Pair = std::conditional_t<std::is_same_v<T, __half>, __half2, __nv_bfloat162>;
    const auto pairs = BitCast<Vector<Pair, N / 2>>(vector);
    Pair amax = __habs2(pairs.values[0]);
#pragma unroll
    for (int i = 1; i < N / 2; ++i) amax = __hmax2_nan(amax, __habs2(pairs.values[i]));
    return MaxOrNan(__low2float(amax), __high2float(amax));
  } else
#endif
  {
    float amax = 0;
#pragma unroll
    for (float value : vector.values) amax = MaxOrNan(amax, fabsf(value));
    return amax;
  }
}

// Over each aligned group of kLanes lanes. The whole warp calls it.
template <int kLanes>
__device__ __forceinline__ float MaxOverLanes(float value) {
#pragma unroll
  for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    value = MaxOrNan(value, __shfl_xor_sync(~0u, value, distance));
  }
  return value;
}

// `value` is positive and finite, and may be subnormal.
__device__ __forceinline__ float RoundUpToPowerOfTwo(float value) {
  const uint32_t bits = __float_as_uint(value);
  return __uint_as_float(bits < 0x800000 ? 1u << (32 - __clz(bits - 1))
                                         : (bits + 0x7fffff) & 0x7f800000);
}

// A block's scale, and the codes of its values. Both are defined by correctly rounded float32
// quotients: 16-bit inputs often land next to a tie between two codes, where a bare product with
// 1 / scale can fall either way.
class Fp8Scale {
 public:
  __device__ explicit Fp8Scale(float amax, bool pow2 = false)
      : ordinary_(amax == 0 || (amax > 0x1p-50f && amax < 0x1p60f)) {
    constexpr float kMax = 448;
    scale_ = Divide(amax, kMax, 1 / kMax);
    if (__builtin_expect(!ordinary_, 0)) scale_ = isfinite(amax) ? amax / kMax : NAN;
    if (scale_ == 0) scale_ = 1;
    if (pow2 && !isnan(scale_)) scale_ = RoundUpToPowerOfTwo(scale_);
    inverse_ = __frcp_rn(scale_);
  }

  // A scale that was not made from these values, which may then be of any size.
  static __device__ Fp8Scale Given(float value) {
    Fp8Scale scale(0);
    scale.ordinary_ = false, scale.scale_ = value;
    return scale;
  }

  __device__ float value() const { return scale_; }

  template <class T, int N>
  __device__ Vector<uint16_t, N / 2> Quantize(const Vector<T, N>& vector) const {
    float values[N];
    ToFloats(vector, values);
    if (__builtin_expect(ordinary_, 1)) {
#pragma unroll
      for (float& value : values) value = Divide(value, scale_, inverse_);
    } else {
#pragma unroll
      for (float& value : values) value /= scale_;
    }
    Vector<uint16_t, N / 2> codes;
#pragma unroll
    for (int i = 0; i < N / 2; ++i) {
      codes.values[i] =
          __nv_cvt_float2_to_fp8x2({values[2 * i], values[2 * i + 1]}, __NV_SATFINITE, __NV_E4M3);
    }
    return codes;
  }

 private:
  // Far from underflow and overflow the remainder is exact, and one correction is enough.
  static __device__ float Divide(float dividend, float divisor, float inverse) {
    const float guess = __fmul_rn(dividend, inverse);
    return fmaf(-fmaf(guess, divisor, -dividend), inverse, guess);
  }

  bool ordinary_;
  float scale_, inverse_;
};

}  // namespace warpkiln
