#include "kernels/fp8_gemm/sm80/step.cuh"
#include "kernels/matmul/sm80/variant.cuh"

namespace warpkiln::matmul::fp8 {

// An sm_89 chip runs sm_80 code too, so the build may have only that for it.
static const char* Refusal(const Problem&, const DeviceFacts& device) {
  if (device.arch < 89) return "it needs an sm_89 GPU or a later one";
  const int oldest = std::min({__CUDA_ARCH_LIST__}) / 10;
  return device.arch < oldest ? "this build has no code of it for the GPU" : nullptr;
}

template <class Tile>
static void Add(Table& table) {
  table.push_back(Refusing(Refusal, sm80::MakeVariant<sm80::Only<CodeStep<Tile, false>>>("sm89")));
}

void AddSm89Variants(Table& table) {
  Add<sm80::MediumTile>(table);
#ifndef WARPKILN_FAST_BUILD
  Add<sm80::StreamingTile>(table);
  Add<sm80::ByteTile>(table);
#endif
}

}  // namespace warpkiln::matmul::fp8
