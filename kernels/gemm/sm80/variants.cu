#include "kernels/gemm/sm80/step.cuh"
#include "kernels/gemm/sm80/variants.h"
#include "kernels/matmul/sm80/variant.cuh"

namespace warpkiln::gemm {

template <class Tile>
struct HalfFamily {
  using TileT = Tile;
  using Nk = HalfStep<Tile, false>;
  using Kn = HalfStep<Tile, true>;

  // Weights that are read about once are not worth a copy.
  static bool Gathers(const Problem& problem) {
    return Tile::shape().streams() && !problem.b_is_aligned;
  }

  static const char* Refusal(const Problem&, const DeviceFacts&) { return nullptr; }

  static sm80::Workload Describe(const Problem& problem) {
    return {.encoding = problem.b_is_kn ? Kn::encoding() : Nk::encoding(),
            .m = problem.m,
            .n = problem.n,
            .k = problem.k,
            .max_group_rows = problem.m,
            .batch = problem.batch,
            .gathers = Gathers(problem)};
  }

  static Schedule ToSchedule(const sm80::Option& option, const Problem& problem,
                             const DeviceFacts&) {
    return {.cost_us = option.cost_us,
            .needs = Gathers(problem) ? Needs::kNothing : Needs::kAligned,
            .blocks = option.blocks,
            .stages = sm80::kStages,
            .tile_cols = option.tiling.rows,
            .splits = option.tiling.teams};
  }

  static void Launch(const Operands& op, const Schedule& schedule, Stream stream) {
    const sm80::Product product{.n = op.n,
                                .k = op.k,
                                .max_group_rows = op.m,
                                .row_tiles = {op.m, Tile::shape().tokens},
                                .a = op.a,
                                .b = op.b,
                                .acc = op.acc,
                                .out = op.out,
                                .batch = op.batch};
    const auto launch = op.b_is_kn ? sm80::LaunchPipeline<Kn> : sm80::LaunchPipeline<Nk>;
    launch(product, {schedule.tile_cols, schedule.splits}, stream);
  }
};

void AddSm80Variants(std::vector<Variant>& table) {
  table.push_back(sm80::MakeVariant<Variant, HalfFamily<sm80::MediumTile>>("sm80"));
#ifndef WARPKILN_FAST_BUILD
  table.push_back(sm80::MakeVariant<Variant, HalfFamily<sm80::StreamingTile>>("sm80"));
  table.push_back(sm80::MakeVariant<Variant, HalfFamily<sm80::Tile<128, 128, 64, 64, 1>>>("sm80"));
#endif
}

}  // namespace warpkiln::gemm
