// A barrier in LDS that threads, async copies and tensor copies can all arrive at.
#pragma once

#include "kernels/device/gfx1250/address.cuh"

namespace warpkiln::gfx1250 {

// It starts in phase 0. The last of its arrivals flips the phase, and it starts counting again.
class Barrier {
 public:
  static constexpr int kPhaseBit = 29;

  // The arrivals still to come, less one, and above them the value to start again from.
  static constexpr uint64_t InitialState(uint32_t arrivals) {
    return uint64_t{arrivals - 1} << 32 | (arrivals - 1);
  }

  // One thread calls it, before a __syncthreads(). `arrivals` is from 1 to 65536.
  __device__ void Init(uint32_t arrivals) { state_ = InitialState(arrivals); }

  // One arrival for each thread that calls it. Returns the phase that it counted towards.
  __device__ int Arrive() {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    return __builtin_amdgcn_ds_atomic_barrier_arrive_rtn_b64(InLds<long>(&state_), 1) >> kPhaseBit &
           1;
  }

  // The same, but once the wave's async copies so far have landed. It does not wait for them.
  __device__ void ArriveAfterAsyncCopies() {
    __builtin_amdgcn_ds_atomic_async_barrier_arrive_b64(InLds<long>(&state_));
  }

  // Returns once `phase`, 0 or 1, has ended. What came before its arrivals is then visible.
  __device__ void Wait(int phase) const {
    while ((__atomic_load_n(&state_, __ATOMIC_RELAXED) >> kPhaseBit & 1) == phase) {
      __builtin_amdgcn_s_sleep(1);
    }
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
  }

 private:
  long state_;
};

}  // namespace warpkiln::gfx1250
