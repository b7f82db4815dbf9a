// Shows test_conversions.py the FP8 and FP4 conversions alone, with inputs that no op passes them.
#include <string>

#include "kernels/quantize/e2m1_amd.cuh"
#include "kernels/runtime/launch.h"

namespace warpkiln {

// A thread converts eight values. Their codes take 8 bytes, or 4 in e2m1.
struct Conversion {
  float* values;
  void* codes;
  MxFormat format;
};

__global__ void Encode(const Conversion p) {
  const int thread = blockIdx.x * blockDim.x + threadIdx.x;
  const float* const x = p.values + 8 * thread;
  if (p.format == MxFormat::kE2M1) {
    static_cast<uint32_t*>(p.codes)[thread] = amd::EncodeE2M1Word([&](int i) { return x[i]; });
    return;
  }
  for (int i = 0; i < 4; ++i) {
    static_cast<uint16_t*>(p.codes)[4 * thread + i] =
        __nv_cvt_float2_to_fp8x2({x[2 * i], x[2 * i + 1]}, __NV_SATFINITE,
                                 p.format == MxFormat::kE4M3 ? __NV_E4M3 : __NV_E5M2);
  }
}

__global__ void Decode(const Conversion p) {
  const int thread = blockIdx.x * blockDim.x + threadIdx.x;
  if (p.format == MxFormat::kE2M1) {
    reinterpret_cast<Vector<float, 8>*>(p.values)[thread] =
        amd::DecodeE2M1Word(static_cast<uint32_t*>(p.codes)[thread]);
    return;
  }
  for (int i = 4 * thread; i < 4 * thread + 4; ++i) {
    reinterpret_cast<float2*>(p.values)[i] =
        DecodeFp8Pair(static_cast<uint16_t*>(p.codes)[i], p.format);
  }
}

// `count` values, a multiple of 512.
extern "C" __attribute__((visibility("default"))) void Convert(int device, bool encodes,
                                                               const char* format, float* values,
                                                               void* codes, int count) {
  const std::string name = format;
  const MxFormat mx = name == "e2m1"   ? MxFormat::kE2M1
                      : name == "e4m3" ? MxFormat::kE4M3
                                       : MxFormat::kE5M2;
  const DeviceGuard guard(Device{Device::Kind::kRocm, device});
  const auto launch = encodes ? Launch<Encode, Conversion> : Launch<Decode, Conversion>;
  launch({unsigned(count / 512), 64}, {values, codes, mx}, nullptr);
}

}  // namespace warpkiln
