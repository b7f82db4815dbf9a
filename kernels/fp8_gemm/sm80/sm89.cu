#include "kernels/fp8_gemm/sm80/family.cuh"

namespace warpkiln::fp8_gemm {

void AddSm89Variants(std::vector<Variant>& table) {
  table.push_back(sm80::MakeVariant<Variant, Fp8Family<CodeStep<sm80::MediumTile, false>>>("sm89"));
#ifndef WARPKILN_FAST_BUILD
  table.push_back(
      sm80::MakeVariant<Variant, Fp8Family<CodeStep<sm80::StreamingTile, false>>>("sm89"));
  table.push_back(sm80::MakeVariant<Variant, Fp8Family<CodeStep<sm80::ByteTile, false>>>("sm89"));
#endif
}

}  // namespace warpkiln::fp8_gemm
