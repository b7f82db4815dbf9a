// fp8_gemm on the mma.sync pipeline.
#pragma once

#include "kernels/fp8_gemm/sm80/step.cuh"
#include "kernels/fp8_gemm/sm80/variants.h"
#include "kernels/matmul/sm80/variant.cuh"

namespace warpkiln::fp8_gemm {

template <class Step>
struct Fp8Family {
  using TileT = Step::TileT;
  static constexpr bool kWidens = Step::encoding().mma_depth == 16;

  // An sm_89 chip runs sm_80 code too, so either family may be the only one with code for it.
  static const char* Refusal(const Problem&, const DeviceFacts& device) {
    if (kWidens) return device.arch > 90 ? "it needs a GPU from sm_80 to sm_90" : nullptr;
    if (device.arch < 89) return "it needs an sm_89 GPU or a later one";
    const int oldest = std::min({__CUDA_ARCH_LIST__}) / 10;
    return device.arch < oldest ? "this build has no code of it for the GPU" : nullptr;
  }

  static sm80::Workload Describe(const Problem& problem) {
    return {.encoding = Step::encoding(),
            .m = problem.m,
            .n = problem.n,
            .k = problem.k,
            .max_group_rows = problem.max_group_rows,
            .experts = problem.experts,
            .gathers = !problem.b_suits_tma,
            .one_team = problem.batch_invariant};
  }

  static Schedule ToSchedule(const sm80::Option& option, const Problem&,
                             const DeviceFacts& device) {
    return {.cost_us = option.cost_us * (kWidens && device.arch >= 89 ? sm80::kStandIn : 1),
            .blocks = option.blocks,
            .stages = sm80::kStages,
            .tile_rows = TileT::shape().tokens,
            .weight_rows = option.tiling.rows,
            .splits = option.tiling.teams};
  }

  static void Launch(const Operands& op, const Schedule& schedule, Stream stream) {
    sm80::LaunchPipeline<Step>({.n = op.n,
                                .k = op.k,
                                .max_group_rows = op.max_group_rows,
                                .row_tiles = op.row_tiles,
                                .a = {op.a},
                                .b = op.b,
                                .a_scale = op.a_scale,
                                .b_scale = op.b_scale,
                                .bias = op.bias,
                                .out = {op.out},
                                .b_scale_shift = op.b_scale_shift},
                               {schedule.weight_rows, schedule.splits}, stream);
  }
};

}  // namespace warpkiln::fp8_gemm
