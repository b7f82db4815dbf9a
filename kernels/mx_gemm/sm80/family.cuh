// mx_gemm's problems and operands, in the terms of the mma.sync pipeline.
#pragma once

#include "kernels/matmul/sm80/variant.cuh"
#include "kernels/mx_gemm/variant.h"

namespace warpkiln::mx_gemm {

inline sm80::Workload WorkloadOf(const Problem& problem, sm80::Encoding encoding) {
  return {.encoding = encoding,
          .m = problem.m,
          .n = problem.n,
          .k = problem.k,
          .max_group_rows = problem.max_group_rows,
          .experts = problem.experts,
          .planes = problem.planes(),
          .gathers = !problem.b_suits_tma};
}

inline Schedule ScheduleOf(sm80::Shape shape, const sm80::Option& option) {
  return {.cost_us = option.cost_us,
          .tile_rows = shape.tokens,
          .weight_rows = option.tiling.rows,
          .teams = option.tiling.teams,
          .stages = sm80::kStages,
          .blocks = option.blocks};
}

// Codes may have come as plain bytes, and a step finds their format in the dtype.
inline MatrixStack WithFormat(MatrixStack codes, MxFormat format) {
  codes.first.dtype = format == MxFormat::kE2M1   ? DType::kE2M1x2
                      : format == MxFormat::kE4M3 ? DType::kE4M3
                                                  : DType::kE5M2;
  return codes;
}

template <class Step>
void LaunchStep(const Operands& op, const Schedule& schedule, Stream stream) {
  const Problem& problem = op.problem;
  sm80::LaunchPipeline<Step>({.n = problem.n,
                              .k = problem.k,
                              .max_group_rows = problem.max_group_rows,
                              .row_tiles = op.row_tiles,
                              .a = schedule.takes_mx_a ? WithFormat(op.a, problem.a_format) : op.a,
                              .b = WithFormat(op.b, problem.format),
                              .a_scale = op.a_scale,
                              .b_scale = op.b_scale,
                              .bias = op.bias,
                              .acc = {op.acc},
                              .out = {op.out},
                              .planes = problem.planes()},
                             {schedule.weight_rows, schedule.teams}, stream);
}

}  // namespace warpkiln::mx_gemm
