// Goes before a HIP source to compile it for the model. It stands in for clang's AMD builtins and
// for kernels/device/amd/language.cuh. All above those, the device libraries too, is the real code.
#pragma once

#include "tests/amd/model/machine.h"

#define __host__
#define __device__
#define __global__ __attribute__((used, retain))
#define __shared__ __attribute__((section("model_lds"))) static
#define __launch_bounds__(...)

#define threadIdx model_indices.thread
#define blockIdx model_indices.block
#define blockDim model_indices.block_size
#define gridDim model_indices.grid_size

namespace warpkiln::amd {
inline void* DynamicLds() { return ModelDynamicLds(); }
}  // namespace warpkiln::amd

namespace model {

template <class T, int N>
using Vector = T __attribute__((ext_vector_type(N)));
template <class T>
using Global = __attribute__((address_space(1))) T*;
template <class T>
using Lds = __attribute__((address_space(3))) T*;

template <class Arguments>
Arguments Run(Instruction instruction, Arguments arguments) {
  ModelExecute(instruction, &arguments);
  return arguments;
}

// Triton passes zero for every modifier, and the model knows no other value.
template <class... Modifiers>
void ExpectZero(Modifiers... modifiers) {
  if ((modifiers || ...)) __builtin_trap();
}

// `rest` fills Multiply from its formats on.
template <class Operand, class Sum, class... Rest>
Sum Product(const char* name, Encoding encoding, const Operand& a, const Operand& b, Sum sum,
            Rest... rest) {
  Run(Instruction::kMultiply, Multiply{name, encoding, &a, &b, &sum, rest...});
  return sum;
}

consteval int GfxOf(const char* name) {
  int number = 0;
  for (name += sizeof("gfx") - 1; *name; ++name) number = 10 * number + *name - '0';
  return number;
}

}  // namespace model

#include "tests/amd/model/conversions.cuh"

// A portable source is compiled once here, and so asks for its chip as it runs.
#define __builtin_amdgcn_processor_is(name) (model_gfx == model::GfxOf(name))

inline void __builtin_amdgcn_fence(int, const char*) { asm volatile("" ::: "memory"); }
inline void __builtin_amdgcn_s_barrier() { ModelBarrier(); }
inline void __builtin_amdgcn_s_sleep(int) { ModelSleep(); }
inline float __builtin_amdgcn_rcpf(float x) { return 1 / x; }

// Each adds the number of lanes below this one in its half of a 64-bit mask of ones.
inline unsigned __builtin_amdgcn_mbcnt_lo(unsigned, unsigned sum) {
  return sum + (model_indices.lane < 32 ? model_indices.lane : 32);
}
inline unsigned __builtin_amdgcn_mbcnt_hi(unsigned, unsigned sum) {
  return sum + (model_indices.lane < 32 ? 0 : model_indices.lane - 32);
}

inline int __builtin_amdgcn_ds_bpermute(int address, int value) {
  return Run(model::Instruction::kPermute, model::Permute{address, value}).result;
}

inline int __builtin_amdgcn_readfirstlane(int value) {
  return __builtin_amdgcn_ds_bpermute(0, value);
}

#define MODEL_MFMA(name, encoding, Operand)                                              \
  inline model::Vector<float, 4> __builtin_amdgcn_##name(                                \
      Operand a, Operand b, model::Vector<float, 4> sum, int cbsz, int abid, int blgp) { \
    model::ExpectZero(cbsz, abid, blgp);                                                 \
    return model::Product(#name, model::Encoding::encoding, a, b, sum);                  \
  }
#define MODEL_WMMA(name, encoding, Operand)                                   \
  inline model::Vector<float, 8> __builtin_amdgcn_##name(                     \
      bool negate_a, Operand a, bool negate_b, Operand b, short sum_modifier, \
      model::Vector<float, 8> sum, bool, bool) {                              \
    model::ExpectZero(negate_a, negate_b, sum_modifier);                      \
    return model::Product(#name, model::Encoding::encoding, a, b, sum);       \
  }
#define MODEL_FP8_WMMA(name)                                                  \
  inline model::Vector<float, 8> __builtin_amdgcn_##name(                     \
      model::Vector<int, 16> a, model::Vector<int, 16> b, short sum_modifier, \
      model::Vector<float, 8> sum, bool, bool) {                              \
    model::ExpectZero(sum_modifier);                                          \
    return model::Product(#name, model::Encoding::kFp8, a, b, sum, 0, 1);     \
  }
#define MODEL_VECTOR(T, N) model::Vector<T, N>

MODEL_MFMA(mfma_f32_16x16x16f16, kFloat16, MODEL_VECTOR(_Float16, 4))
MODEL_MFMA(mfma_f32_16x16x16bf16_1k, kBFloat16, MODEL_VECTOR(short, 4))
MODEL_MFMA(mfma_f32_16x16x32_fp8_fp8, kE4M3Fnuz, long)
MODEL_MFMA(mfma_f32_16x16x32_f16, kFloat16, MODEL_VECTOR(_Float16, 8))
MODEL_MFMA(mfma_f32_16x16x32_bf16, kBFloat16, MODEL_VECTOR(__bf16, 8))
MODEL_WMMA(wmma_f32_16x16x32_f16, kFloat16, MODEL_VECTOR(_Float16, 16))
MODEL_WMMA(wmma_f32_16x16x32_bf16, kBFloat16, MODEL_VECTOR(__bf16, 16))
MODEL_WMMA(wmma_f32_16x16x4_f32, kFloat32, MODEL_VECTOR(float, 2))
MODEL_FP8_WMMA(wmma_f32_16x16x128_fp8_fp8)
MODEL_FP8_WMMA(wmma_f32_16x16x128_fp8_bf8)
MODEL_FP8_WMMA(wmma_f32_16x16x128_bf8_fp8)
MODEL_FP8_WMMA(wmma_f32_16x16x128_bf8_bf8)

inline model::Vector<int, 8> __builtin_amdgcn_wmma_i32_16x16x64_iu8(
    bool a_is_signed, model::Vector<int, 8> a, bool b_is_signed, model::Vector<int, 8> b,
    model::Vector<int, 8> sum, bool, bool) {
  return model::Product("wmma_i32_16x16x64_iu8", model::Encoding::kBytes, a, b, sum, a_is_signed,
                        b_is_signed);
}

inline model::Vector<float, 4> __builtin_amdgcn_mfma_scale_f32_16x16x128_f8f6f4(
    model::Vector<int, 8> a, model::Vector<int, 8> b, model::Vector<float, 4> sum, int a_format,
    int b_format, int a_byte, int a_scales, int b_byte, int b_scales) {
  model::ExpectZero(a_byte, b_byte);
  return model::Product("mfma_scale_f32_16x16x128_f8f6f4", model::Encoding::kMx, a, b, sum,
                        a_format, b_format, uint32_t(a_scales), uint32_t(b_scales));
}

inline model::Vector<float, 8> __builtin_amdgcn_wmma_scale_f32_16x16x128_f8f6f4(
    int a_format, model::Vector<int, 16> a, int b_format, model::Vector<int, 16> b,
    short sum_modifier, model::Vector<float, 8> sum, int a_half, int a_scale_format, int a_scales,
    int b_half, int b_scale_format, int b_scales, bool, bool) {
  model::ExpectZero(sum_modifier, a_scale_format, b_scale_format);
  return model::Product("wmma_scale_f32_16x16x128_f8f6f4", model::Encoding::kMx, a, b, sum,
                        a_format, b_format, uint32_t(a_scales), uint32_t(b_scales), a_half, b_half);
}

#define MODEL_TENSOR_COPY(name, is_store)                                                         \
  inline void __builtin_amdgcn_##name(                                                            \
      model::Vector<uint32_t, 4> addresses, model::Vector<int, 8> shape, model::Vector<int, 4> x, \
      model::Vector<int, 4> y, model::Vector<int, 8> z, int cache) {                              \
    model::ExpectZero(__builtin_reduce_or(x | y), __builtin_reduce_or(z), cache);                 \
    model::TensorCopy copy{.stores = is_store};                                                   \
    for (int i = 0; i < 12; ++i) copy.words[i] = i < 4 ? addresses[i] : shape[i - 4];             \
    Run(model::Instruction::kTensorCopy, copy);                                                   \
  }

MODEL_TENSOR_COPY(tensor_load_to_lds, false)
MODEL_TENSOR_COPY(tensor_store_from_lds, true)

#define MODEL_ASYNC_COPY(suffix, T)                                                           \
  inline void __builtin_amdgcn_global_load_async_to_lds_##suffix(                             \
      model::Global<T> from, model::Lds<T> to, int offset, int cache) {                       \
    model::ExpectZero(offset, cache);                                                         \
    Run(model::Instruction::kAsyncCopy, model::AsyncCopy{(void*)from, (void*)to, sizeof(T)}); \
  }

MODEL_ASYNC_COPY(b32, int)
MODEL_ASYNC_COPY(b64, MODEL_VECTOR(int, 2))
MODEL_ASYNC_COPY(b128, MODEL_VECTOR(int, 4))

inline void __builtin_amdgcn_s_wait_tensorcnt(unsigned short pending) {
  Run(model::Instruction::kWait, model::Wait{model::kTensorCounter, pending});
}

inline void __builtin_amdgcn_s_wait_asynccnt(unsigned short pending) {
  Run(model::Instruction::kWait, model::Wait{model::kAsyncCounter, pending});
}

inline long __builtin_amdgcn_ds_atomic_barrier_arrive_rtn_b64(model::Lds<long> barrier,
                                                              long count) {
  return Run(model::Instruction::kArrive, model::Arrive{(long*)barrier, false, count}).result;
}

inline void __builtin_amdgcn_ds_atomic_async_barrier_arrive_b64(model::Lds<long> barrier) {
  Run(model::Instruction::kArrive, model::Arrive{(long*)barrier, true, 1});
}

struct __amdgpu_buffer_rsrc_t {
  char* data;
  long bytes;

  template <class T>
  T* At(uint32_t offset) const {
    return offset + long{sizeof(T)} <= bytes ? reinterpret_cast<T*>(data + offset) : nullptr;
  }
};

inline __amdgpu_buffer_rsrc_t __builtin_amdgcn_make_buffer_rsrc(void* data, short stride,
                                                                long bytes, int) {
  model::ExpectZero(stride);
  return {static_cast<char*>(data), bytes};
}

#define MODEL_BUFFER(suffix, T)                                                                    \
  inline T __builtin_amdgcn_raw_buffer_load_##suffix(__amdgpu_buffer_rsrc_t buffer, int offset,    \
                                                     int wave_offset, int cache) {                 \
    model::ExpectZero(wave_offset, cache);                                                         \
    const T* const address = buffer.At<T>(offset);                                                 \
    return address ? *address : T{};                                                               \
  }                                                                                                \
  inline void __builtin_amdgcn_raw_buffer_store_##suffix(T value, __amdgpu_buffer_rsrc_t buffer,   \
                                                         int offset, int wave_offset, int cache) { \
    model::ExpectZero(wave_offset, cache);                                                         \
    if (T* const address = buffer.At<T>(offset)) *address = value;                                 \
  }

MODEL_BUFFER(b8, uint8_t)
MODEL_BUFFER(b16, uint16_t)
MODEL_BUFFER(b32, uint32_t)
MODEL_BUFFER(b64, MODEL_VECTOR(uint32_t, 2))
MODEL_BUFFER(b128, MODEL_VECTOR(uint32_t, 4))
