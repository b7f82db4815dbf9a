// From a thread's sums to the result, on every back end.
//
// A fragment is an array of values, a Place, and a Layout whose At(i) says how far value i lies
// from that place. An activation ends in a product that cannot fuse with the addition of acc, so
// all kernels round alike.
#pragma once

#include "kernels/device/convert.cuh"
#include "kernels/matmul/epilogues/gelu_tanh.cuh"
#include "kernels/matmul/epilogues/gpt_oss.cuh"
#include "kernels/matmul/epilogues/relu2.cuh"
#include "kernels/matmul/epilogues/silu.cuh"
#include "kernels/matmul/product.h"

namespace warpkiln::matmul {

template <class... Functions>
struct Activations {
  // Calls body(function) if one of these is `activation`.
  template <class Body>
  static __device__ __forceinline__ void With(Activation activation, Body body) {
    (void)((activation == Functions::kActivation && (body(Functions{}), true)) || ...);
  }
};

using Gates = Activations<epilogues::SiluGate, epilogues::GeluTanhGate, epilogues::GptOssGate>;
using Ungated = Activations<epilogues::SquaredRelu>;

// Does nothing unless the activation takes one value at a time.
template <int N>
__device__ __forceinline__ void Activate(Activation activation, float (&values)[N]) {
  Ungated::With(activation, [&](auto function) {
#pragma unroll
    for (float& value : values) value = function(value);
  });
}

// Calls body(function) if the activation is gated.
template <class Body>
__device__ __forceinline__ void WithGate(const Epilogue& epilogue, Body body) {
  Gates::With(epilogue.activation, [&]<class Function>(Function function) {
    if constexpr (std::is_base_of_v<GateConstants, Function>) function = {epilogue.gate};
    body(function);
  });
}

// The activation is gated, and `sums` has kRun gates, then their ups, and so on.
template <int kRun, int N>
__device__ __forceinline__ void Gate(const Epilogue& epilogue, const float (&sums)[2 * N],
                                     float (&values)[N]) {
  WithGate(epilogue, [&](auto function) {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const int gate = i / kRun * 2 * kRun + i % kRun;
      values[i] = function(sums[gate], sums[gate + kRun]);
    }
  });
}

// Stands for an addend that is absent. To add +0 would lose the sign of a zero.
inline constexpr float kNothing = -0.f;

struct Place {
  int row, col;
  int rows, cols;  // That exist from there on. Values outside them are dropped.
};

struct Offset {
  int rows, cols;
};

struct DownColumn {
  static constexpr Offset At(int i) { return {i, 0}; }
};

struct AlongRow {
  static constexpr Offset At(int i) { return {0, i}; }
};

// Moves a pointer to global memory. The compiler would otherwise work out all the offsets of a
// fragment ahead of the main loop, and keep them in registers.
template <class T>
__device__ __forceinline__ void Step(T*& pointer, int64_t elements) {
#ifdef __CUDA_ARCH__
  asm volatile("" : "+l"(pointer));
  __builtin_assume(__isGlobal(pointer));
#endif
  pointer += elements;
}

// Likewise, what follows from this is computed only where it is used.
__device__ __forceinline__ int LateLaneIndex() {
  uint32_t thread = threadIdx.x;
#ifdef __CUDA_ARCH__
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(thread));
#endif
  return thread % 32;
}

// Calls body(i, element) for the values that lie inside.
template <class Layout, int N, class Body>
__device__ __forceinline__ void ForEachElement(const Matrix& matrix, Place place, Body body) {
  WithFloatType(matrix.dtype, [&]<class T>(T) {
    T* element = static_cast<T*>(matrix.data) + matrix.Offset(place.row, place.col);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const Offset at = Layout::At(i), last = Layout::At(i ? i - 1 : 0);
      if (i) Step(element, matrix.Offset(at.rows - last.rows, at.cols - last.cols));
      if (at.rows < place.rows && at.cols < place.cols) body(i, *element);
    }
  });
}

// Does nothing if the matrix is absent. All loads are in flight before the first addition.
template <class Layout, int N>
__device__ __forceinline__ void Add(const Matrix& matrix, Place place, float (&values)[N]) {
  if (!matrix.data) return;
  float addends[N] = {};
  ForEachElement<Layout, N>(matrix, place, [&](int i, auto element) { addends[i] = element; });
#pragma unroll
  for (int i = 0; i < N; ++i) values[i] += addends[i];
}

template <class Layout, int N>
__device__ __forceinline__ void Store(const Matrix& matrix, Place place, const float (&values)[N]) {
  ForEachElement<Layout, N>(matrix, place,
                            [&]<class T>(int i, T& element) { element = T(values[i]); });
}

// The bias of a row of b.
__device__ __forceinline__ float BiasAt(const Epilogue& epilogue, int expert, int row) {
  const Matrix& bias = epilogue.bias;
  return bias.data ? LoadFloat(bias.data, bias.dtype, bias.Offset(expert, row)) : kNothing;
}

// Writes values that have their bias and, if there is one, their gate.
template <class Layout, int N>
__device__ __forceinline__ void Finish(const Epilogue& epilogue, int layer, Place place,
                                       float (&values)[N]) {
  Activate(epilogue.activation, values);
  Add<Layout>(epilogue.acc[layer], place, values);
  Store<Layout>(epilogue.out[layer], place, values);
}

}  // namespace warpkiln::matmul
