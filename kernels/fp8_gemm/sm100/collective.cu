#include <cuda.h>
#include <cuda_runtime_api.h>

// CUTLASS calls this one function of the driver directly, and we never link the driver.
#define cuDriverGetVersion(version) CUresult(cudaDriverGetVersion(version))

// clang-format off: CUTLASS's headers need this order.
#include "cute/tensor.hpp"
#include "cutlass/epilogue/collective/collective_builder.hpp"
#include "cutlass/gemm/collective/collective_builder.hpp"
#include "cutlass/gemm/kernel/gemm_universal.hpp"
// clang-format on

#include "kernels/common/fail.h"
#include "kernels/common/math.h"
#include "kernels/fp8_gemm/sm100/collective.h"
#include "kernels/runtime/launch.h"

namespace warpkiln::matmul::fp8 {
namespace collective {

using cute::_0, cute::_1, cute::_2, cute::_128, cute::Int, cute::Shape, cute::Stride;
using cutlass::arch::OpClassTensorOp, cutlass::arch::Sm100;
using cutlass::layout::ColumnMajor, cutlass::layout::RowMajor;
using E4M3 = cutlass::float_e4m3_t;
using BFloat16 = cutlass::bfloat16_t;

using TileShape = Shape<Int<Collective::kRows>, Int<Collective::kCols>, _128>;
using ClusterShape = Shape<_2, _1, _1>;

// CUTLASS's own layouts of scales fix one stride at 1. Given none that is, the collective copies
// single values, so one kernel takes scales in either memory order.
template <int kBlockRows>
using ScaleLayout = cute::Layout<Shape<Shape<Int<kBlockRows>, int>, Shape<_128, int>, int>,
                                 Stride<Stride<_0, int64_t>, Stride<_0, int64_t>, int64_t>>;

template <int kBlockRows>
ScaleLayout<kBlockRows> LayoutOf(const Matrix& scales, int rows, int k) {
  return cute::make_layout(
      cute::make_shape(cute::make_shape(Int<kBlockRows>{}, CeilDiv(rows, kBlockRows)),
                       cute::make_shape(_128{}, CeilDiv(k, 128)), 1),
      cute::make_stride(cute::make_stride(_0{}, scales.row_stride),
                        cute::make_stride(_0{}, scales.col_stride), int64_t{0}));
}

using Epilogue = cutlass::epilogue::collective::CollectiveBuilder<
    Sm100, OpClassTensorOp, TileShape, ClusterShape,
    cutlass::epilogue::collective::EpilogueTileAuto, float, float, void, RowMajor, 8, BFloat16,
    RowMajor, 8, cutlass::epilogue::TmaWarpSpecialized2Sm>::CollectiveOp;

using Mainloop = cutlass::gemm::collective::CollectiveBuilder<
    Sm100, OpClassTensorOp, E4M3, cute::tuple<RowMajor, ScaleLayout<1>>, 16, E4M3,
    cute::tuple<ColumnMajor, ScaleLayout<128>>, 16, float, TileShape, ClusterShape,
    cutlass::gemm::collective::StageCountAutoCarveout<int(sizeof(Epilogue::SharedStorage))>,
    cutlass::gemm::KernelTmaWarpSpecializedBlockwise2SmSm100>::CollectiveOp;

// A struct of ours, which keeps the kernel's mangled name short.
struct Gemm : cutlass::gemm::kernel::GemmUniversal<Shape<int, int, int, int>, Mainloop, Epilogue> {
};
struct Params {
  Gemm::Params gemm;
};
static_assert(Gemm::SharedStorageSize <= Collective::kSharedBytes);
static_assert(Mainloop::CopyAlignmentSFA == 1 && Mainloop::CopyAlignmentSFB == 1);

__global__ void __launch_bounds__(Gemm::MaxThreadsPerBlock, 1)
    CollectiveKernel(const __grid_constant__ Params params) {
  extern __shared__ __align__(1024) char shared[];
  // The next kernel does not start early, since this one has yet to take its tensor memory.
  cudaGridDependencySynchronize();
  Gemm{}(params.gemm, shared);
}

auto StrideOf(const Matrix& matrix) {
  return cute::make_stride(matrix.row_stride, _1{}, int64_t{0});
}

}  // namespace collective

void Collective::Launch(Stream stream) const {
  using namespace collective;
  Gemm::Arguments arguments{
      cutlass::gemm::GemmUniversalMode::kGemm,
      {m, n, k, 1},
      {static_cast<const E4M3*>(a.data), StrideOf(a), static_cast<const E4M3*>(b.data), StrideOf(b),
       static_cast<const float*>(a_scale.data), LayoutOf<1>(a_scale, m, k),
       static_cast<const float*>(b_scale.data), LayoutOf<128>(b_scale, n, k)},
      {{}, nullptr, StrideOf(out), static_cast<BFloat16*>(out.data), StrideOf(out)},
  };
  if (!Gemm::can_implement(arguments) || Gemm::get_workspace_size(arguments) > 0) {
    FailInternally(Concat("CUTLASS refused a product of ", m, " x ", n, " x ", k));
  }
  const Params params{Gemm::to_underlying_arguments(arguments, nullptr)};
  warpkiln::Launch<CollectiveKernel>({Gemm::get_grid_shape(params.gemm), Gemm::MaxThreadsPerBlock,
                                      Gemm::SharedStorageSize, cute::size(ClusterShape{})},
                                     params, stream);
}

}  // namespace warpkiln::matmul::fp8
