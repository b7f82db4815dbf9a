// Uses the C++ interface with no Python or torch: the checks alone, or with --gpu a whole product.
#include <cuda_runtime_api.h>

#include <cstdlib>
#include <iostream>
#include <vector>

#include "kernels/fp8_gemm/fp8_gemm.h"
#include "kernels/quantize/quantize.h"

namespace {

using warpkiln::DType;
using warpkiln::TensorView;

constexpr int kM = 200, kN = 192, kK = 256;

void Require(bool holds, const char* what) {
  if (holds) return;
  std::cerr << "failed: " << what << "\n";
  std::exit(1);
}

template <class Error, class Call>
void RequireError(Call call, const char* message) {
  try {
    call();
  } catch (const Error& error) {
    return Require(std::string_view(error.what()).starts_with(message), error.what());
  }
  Require(false, message);
}

void CheckWithoutGpu() {
  std::vector<float> memory(3 * kM * kK);
  const auto view = [&](int slot, DType dtype, warpkiln::Dims shape) {
    return TensorView::Contiguous(&memory[slot * kM * kK], dtype, shape,
                                  {warpkiln::Device::Kind::kCpu});
  };
  warpkiln::Fp8GemmArgs args{.a = view(0, DType::kBFloat16, {kM, kK}),
                             .b = view(1, DType::kBFloat16, {kN, kK}),
                             .out = view(2, DType::kFloat32, {kM, kN})};
  Validate(args);
  RequireError<warpkiln::ValueError>([&] { Fp8Gemm(args, nullptr); }, "a is on cpu");
  args.a.strides[0] = -kK;
  RequireError<warpkiln::ValueError>([&] { Validate(args); }, "a has shape (200, 256) and strides");
  args.b.dtype = DType::kInt8;
  RequireError<warpkiln::TypeError>([&] { Validate(args); }, "b has dtype int8");
}

void* Allocate(size_t bytes) {
  void* data = nullptr;
  Require(cudaMalloc(&data, bytes) == cudaSuccess, "cudaMalloc");
  return data;
}

template <class T>
TensorView Upload(const std::vector<T>& values, DType dtype, warpkiln::Dims shape) {
  void* data = Allocate(values.size() * sizeof(T));
  cudaMemcpy(data, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice);
  return TensorView::Contiguous(data, dtype, shape);
}

// All of a and b is 3.5, which quantises exactly.
void MultiplyOnGpu() {
  constexpr uint16_t kBFloat16Value = 0x4060;
  const warpkiln::QuantizeFp8Args weights{
      Upload(std::vector<float>(kN * kK, 3.5f), DType::kFloat32, {kN, kK}),
      TensorView::Contiguous(Allocate(kN * kK), DType::kE4M3, {kN, kK}),
      TensorView::Contiguous(Allocate(16), DType::kFloat32, {2, 2}), warpkiln::Fp8Block::k128x128};
  QuantizeFp8(weights, nullptr);

  std::vector<float> out(kM * kN);
  warpkiln::Fp8GemmArgs args{
      .a = Upload(std::vector<uint16_t>(kM * kK, kBFloat16Value), DType::kBFloat16, {kM, kK}),
      .b = weights.q,
      .b_scale = weights.scale,
      .out = Upload(out, DType::kFloat32, {kM, kN}),
      .kernel = "simt"};
  RequireError<warpkiln::ValueError>([&] { Fp8Gemm(args, nullptr); }, "workspace has 0 bytes");
  args.kernel = {};
  const size_t bytes = Fp8GemmWorkspaceBytes(args);
  args.workspace = {Allocate(bytes), bytes};
  Fp8Gemm(args, nullptr);
  cudaMemcpy(out.data(), args.out.data, out.size() * sizeof(float), cudaMemcpyDeviceToHost);
  for (const float value : out) Require(value == 3.5f * 3.5f * kK, "the product");
}

}  // namespace

int main(int argc, char** argv) {
  argc > 1 && std::string_view(argv[1]) == "--gpu" ? MultiplyOnGpu() : CheckWithoutGpu();
}
