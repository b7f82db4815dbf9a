// The qualifiers, indices and C library functions of device code, on clang's builtins.
#pragma once

#define __host__ __attribute__((host))
#define __device__ __attribute__((device))
#define __global__ __attribute__((global))
#define __shared__ __attribute__((shared))
#define __launch_bounds__(threads, ...) __attribute__((amdgpu_flat_work_group_size(1, threads)))

// These come before the C library's headers, whose declarations are for the host.
__device__ inline float copysignf(float x, float y) { return __builtin_copysignf(x, y); }
__device__ inline float exp2f(float x) { return __builtin_exp2f(x); }
__device__ inline float expf(float x) { return __builtin_expf(x); }
__device__ inline float fabsf(float x) { return __builtin_fabsf(x); }
__device__ inline float fmaf(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
__device__ inline float fmaxf(float x, float y) { return __builtin_fmaxf(x, y); }
__device__ inline float fminf(float x, float y) { return __builtin_fminf(x, y); }
__device__ inline void* memcpy(void* to, const void* from, __SIZE_TYPE__ bytes) {
  return __builtin_memcpy(to, from, bytes);
}

struct dim3 {
  unsigned x = 1, y = 1, z = 1;
};

#define WARPKILN_AMD_XYZ(name)                                        \
  (dim3{__builtin_amdgcn_##name##_x(), __builtin_amdgcn_##name##_y(), \
        __builtin_amdgcn_##name##_z()})
#define threadIdx WARPKILN_AMD_XYZ(workitem_id)
#define blockIdx WARPKILN_AMD_XYZ(workgroup_id)
#define blockDim WARPKILN_AMD_XYZ(workgroup_size)
#define gridDim (warpkiln::amd::GridBlocks())

namespace warpkiln::amd {

__device__ inline dim3 GridBlocks() {
  const dim3 threads = WARPKILN_AMD_XYZ(grid_size);
  return {threads.x / blockDim.x, threads.y / blockDim.y, threads.z / blockDim.z};
}

// The local data share (LDS) is AMD's shared memory.
__device__ inline void* DynamicLds() {
  extern __shared__ __attribute__((aligned(16))) char dynamic_lds[];
  return dynamic_lds;
}

}  // namespace warpkiln::amd

// clang gives each kernel a host stub that calls these. Launch() goes round the stubs.
extern "C" int hipLaunchKernel(const void*, dim3, dim3, void**, __SIZE_TYPE__, void*);
#ifndef __HIP_DEVICE_COMPILE__
asm(".weak hipLaunchKernel, __hipPopCallConfiguration");
#endif
