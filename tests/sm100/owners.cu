// Kernels that use the library as a dependent would. The tests read their machine code.
#include "kernels/device/sm100/tensor_memory.cuh"

using namespace warpkiln::sm100;

template <CtaGroup kGroup>
__device__ void RoundTrip(Columns columns, float* data) {
  __shared__ TmemSlot slot;
  const TensorMemory<kGroup> memory(slot, columns);
  const TmemPtr<float> cells = memory.template get<float>();
  auto& values = reinterpret_cast<float (*)[16]>(data)[threadIdx.x];
  Store(cells, values);
  AwaitStores();
  Load(cells, values);
}

extern "C" __global__ void One(float* data) { RoundTrip<CtaGroup::kOne>(Columns::Of<64>(), data); }

extern "C" __global__ void __cluster_dims__(2) Pair(float* data) {
  RoundTrip<CtaGroup::kPair>(Columns::Of<64>(), data);
}

extern "C" __global__ void Checked(int columns, float* data) {
  RoundTrip<CtaGroup::kOne>(Columns::Checked(columns), data);
}
