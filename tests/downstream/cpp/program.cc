// An FP8 product by warpkiln, then row sums by our own kernel. Without --gpu it runs no kernel.
#include <cuda_runtime_api.h>

#include <iostream>
#include <vector>

#include "cpp/row_sums.h"
#include "kernels/fp8_gemm/fp8_gemm.h"

namespace {

using warpkiln::DType;
using warpkiln::TensorView;

constexpr int kM = 48, kN = downstream::kColumns, kK = 384;

// Memory that both the host and the GPU can reach.
template <class T>
T* Allocate(size_t count) {
  void* data = nullptr;
  const cudaError_t status = cudaMallocManaged(&data, count * sizeof(T));
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
  return static_cast<T*>(data);
}

// Row i holds 2^(i % 4) in e4m3, so every result is an exact integer.
TensorView PowersOfTwo(int rows) {
  uint8_t* codes = Allocate<uint8_t>(rows * kK);
  for (int i = 0; i < rows * kK; ++i) codes[i] = 0x38 + 8 * (i / kK % 4);
  return TensorView::Contiguous(codes, DType::kE4M3, {rows, kK});
}

TensorView Scales(int rows, float value) {
  float* scales = Allocate<float>(rows * kK / 128);
  std::fill_n(scales, rows * kK / 128, value);
  return TensorView::Contiguous(scales, DType::kFloat32, {rows, kK / 128});
}

bool MultipliesAndSums() {
  const TensorView a = PowersOfTwo(kM), a_scale = Scales(kM, 0.5f);
  const TensorView b = PowersOfTwo(kN), b_scale = Scales(kN / 128, 3.0f);
  float *product = Allocate<float>(kM * kN), *sums = Allocate<float>(kM);
  const cudaStream_t stream = cudaStreamPerThread;

  const auto out = TensorView::Contiguous(product, DType::kFloat32, {kM, kN});
  warpkiln::Fp8GemmArgs args{.a = a, .b = b, .a_scale = a_scale, .b_scale = b_scale, .out = out};
  args.workspace.allocate = Allocate<char>;
  warpkiln::Fp8Gemm(args, stream);
  downstream::RowSums(product, sums, kM, stream);

  bool right = cudaStreamSynchronize(stream) == cudaSuccess;
  for (int i = 0; i < kM; ++i) right &= sums[i] == 1.5f * kK * (1 << i % 4) * (kN / 4 * 15);
  return right;
}

bool RefusesAWrongDtype() {
  const auto matrix = TensorView::Contiguous(nullptr, DType::kInt8, {0, 0});
  try {
    warpkiln::Fp8Gemm({.a = matrix, .b = matrix, .out = matrix}, nullptr);
  } catch (const warpkiln::TypeError& error) {
    std::cout << "refused: " << error.what() << "\n";
    return true;
  }
  return false;
}

}  // namespace

int main(int argc, char** argv) {
  for (const std::string& name : warpkiln::Fp8GemmKernels()) std::cout << "has " << name << "\n";
  const bool gpu = argc > 1 && std::string_view(argv[1]) == "--gpu";
  const bool right = RefusesAWrongDtype() && (!gpu || MultipliesAndSums());
  std::cout << (!right ? "wrong" : gpu ? "right on the GPU" : "right; --gpu runs kernels") << "\n";
  return !right;
}
