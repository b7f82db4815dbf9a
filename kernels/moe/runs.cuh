// For the steps that move rows, in which a thread takes one run of one row.
#pragma once

#include "kernels/device/latency.cuh"
#include "kernels/quantize/row_access.cuh"

namespace warpkiln::moe {

template <class To, class From, int N>
__device__ __forceinline__ Vector<To, N> Convert(const Vector<From, N>& from) {
  Vector<To, N> to;
#pragma unroll
  for (int i = 0; i < N; ++i) to.values[i] = To(from.values[i]);
  return to;
}

// `packet` is a run of T.
template <class T>
__device__ __forceinline__ void AddWeighted(float weight, const Packet& packet, Run<float>& sum) {
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
    sum.values[i] = fmaf(weight, float(BitCast<Run<T>>(packet).values[i]), sum.values[i]);
  }
}

// Calls body(T{}, std::bool_constant<vectors>{}).
template <class Body>
void Specialize(DType dtype, bool vectors, Body body) {
  const auto with = [&](auto type) {
    vectors ? body(type, std::true_type{}) : body(type, std::false_type{});
  };
  dtype == DType::kFloat16 ? with(__half{}) : with(__nv_bfloat16{});
}

}  // namespace warpkiln::moe
