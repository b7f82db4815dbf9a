// The tensor data mover (TDM), which copies a box of a matrix between global memory and LDS.
#pragma once

#include <bit>

#include "kernels/device/amd/tile.cuh"
#include "kernels/device/gfx1250/barrier.cuh"

namespace warpkiln::gfx1250 {

// A matrix from a box's first element on. What the box has beyond `rows` and `cols` is loaded as
// zeros, and is not stored.
template <class Data>
struct WindowOf {
  Data* data;
  int64_t row_stride;  // In elements, and below 2^48.
  uint32_t rows, cols;
};

using TensorWindow = WindowOf<const void>;
using WritableTensorWindow = WindowOf<void>;

struct TensorDescriptor {
  uint32_t addresses[4];
  uint32_t shape[8];
};

// kRows x kCols elements of kElementBytes. In LDS, kPadBytes are skipped after each row.
template <int kElementBytes, int kRows, int kCols, int kPadBytes = 0>
  requires(std::has_single_bit(unsigned(kElementBytes)) && kElementBytes <= 8 && kRows > 0 &&
           kRows < 65536 && kCols > 0 && kCols < 65536 &&
           (kPadBytes == 0 ||
            (kPadBytes % 4 == 0 && kPadBytes <= 512 && std::has_single_bit(unsigned(kCols)) &&
             kCols * kElementBytes >= 8 && kCols * kElementBytes <= 1024)))
struct TensorBox {
  static constexpr int kPitch = kCols * kElementBytes + kPadBytes;
  static constexpr uint32_t kNoBarrier = ~0u;

  static constexpr TensorDescriptor Describe(uint64_t global, int64_t row_stride, uint32_t rows,
                                             uint32_t cols, uint32_t lds, uint32_t barrier) {
    constexpr uint32_t kValid = 1, kImageType = 2u << 30, kSignals = 1 << 18, kPads = 1 << 20;
    constexpr uint32_t kSize = std::countr_zero(unsigned(kElementBytes)) << 16;
    constexpr uint32_t kInterval = std::countr_zero(unsigned(kCols * kElementBytes / 8)) << 22;
    constexpr uint32_t kPadding = kPadBytes ? kPads | kInterval | (kPadBytes / 4u - 1) << 25 : 0;
    const bool signals = barrier != kNoBarrier;
    return {{kValid, lds, uint32_t(global), uint32_t(global >> 32) | kImageType},
            {kSize | kPadding | (signals ? kSignals : 0),
             (signals ? barrier / 8 & 0xffff : 0) | cols << 16, cols >> 16 | rows << 16,
             rows >> 16 | uint32_t{kCols} << 16, kRows, uint32_t(row_stride),
             uint32_t(row_stride >> 32) & 0xffff, 0}};
  }

  // A store does not skip padding. So the padding counts as columns of the box, beyond the window.
  static constexpr TensorDescriptor DescribeStore(uint64_t global, int64_t row_stride,
                                                  uint32_t rows, uint32_t cols, uint32_t lds,
                                                  uint32_t barrier)
    requires(kPadBytes % kElementBytes == 0)
  {
    if (kPadBytes && cols > kCols) cols = kCols;
    TensorDescriptor descriptor = Describe(global, row_stride, rows, cols, lds, barrier);
    descriptor.shape[3] += kPadBytes / kElementBytes << 16;
    return descriptor;
  }

  // Starts one copy for the wave, whose lanes all pass the same arguments. When it has landed,
  // `barrier` gets one arrival.
  static __device__ __forceinline__ void Load(void* lds, const TensorWindow& from,
                                              Barrier* barrier = nullptr) {
    using amd::Registers;
    const TensorDescriptor descriptor =
        Describe(reinterpret_cast<uint64_t>(from.data), from.row_stride, from.rows, from.cols,
                 LdsAddress(lds), barrier ? LdsAddress(barrier) : kNoBarrier);
    PinLdsAccesses();
    __builtin_amdgcn_tensor_load_to_lds(
        __builtin_bit_cast(Registers<uint32_t, 4>, descriptor.addresses),
        __builtin_bit_cast(Registers<int, 8>, descriptor.shape), Registers<int, 4>{},
        Registers<int, 4>{}, Registers<int, 8>{}, 0);
  }

  // Likewise, from LDS. A __syncthreads() comes between the threads' writes and this call, and the
  // box must then stay as it is until the copy has landed.
  static __device__ __forceinline__ void Store(const WritableTensorWindow& to, const void* lds,
                                               Barrier* barrier = nullptr)
    requires(kPadBytes % kElementBytes == 0)
  {
    using amd::Registers;
    const TensorDescriptor descriptor =
        DescribeStore(reinterpret_cast<uint64_t>(to.data), to.row_stride, to.rows, to.cols,
                      LdsAddress(lds), barrier ? LdsAddress(barrier) : kNoBarrier);
    PinLdsAccesses();
    __builtin_amdgcn_tensor_store_from_lds(
        __builtin_bit_cast(Registers<uint32_t, 4>, descriptor.addresses),
        __builtin_bit_cast(Registers<int, 8>, descriptor.shape), Registers<int, 4>{},
        Registers<int, 4>{}, Registers<int, 8>{}, 0);
  }
};

// Returns once all but the wave's latest kPending loads and stores have landed. After a barrier,
// other waves may read what was loaded, and overwrite what was stored.
template <int kPending = 0>
__device__ __forceinline__ void WaitForTensorCopies() {
  __builtin_amdgcn_s_wait_tensorcnt(kPending);
  PinLdsAccesses();
}

// The same, for a wave that only loads.
template <int kPending = 0>
__device__ __forceinline__ void WaitForTensorLoads() {
  WaitForTensorCopies<kPending>();
}

}  // namespace warpkiln::gfx1250
