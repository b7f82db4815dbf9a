// The schedules of a streaming kernel, and what each would cost.
#include "kernels/common/fail.h"
#include "kernels/gemm/sm90/stream_shape.h"
#include "kernels/matmul/sm90/hopper.h"

namespace warpkiln::matmul::halves {
namespace {

double CostUs(const Problem& problem, const DeviceFacts& device, const Schedule& schedule,
              const Fitted& fitted) {
  const auto& fit = fitted.half_stream;
  const StreamLayout layout(problem.b_is_kn, schedule);
  const int tokens = schedule.tile_rows;
  const int blocks_per_sm = CeilDiv(schedule.blocks, UsableSms(schedule.splits, device));
  const int turns = CeilDiv(blocks_per_sm, schedule.room);
  const double steps = CeilDiv(CeilDiv(problem.k, kStep), schedule.splits * schedule.parts);
  const int lines = std::min(problem.m, tokens) + WeightRows(layout.cols, problem.b_is_kn);

  // Each further tile of tokens reads the weights again, partly from L2.
  const double passes = 1 + fit.reread * (CeilDiv(problem.m, tokens) - 1);
  const double elements =
      passes * problem.n * problem.k + double(problem.m) * (problem.k + problem.n);
  const double memory = fit.dram * DramUs(2 * elements * problem.batch, device);
  const double one_sm = blocks_per_sm * steps * lines * fit.sm_fill;
  const double l2 = schedule.blocks * steps * lines * fit.l2;
  const double products =
      blocks_per_sm * steps * layout.consumer_warps() * (fit.product + fit.product_tokens * tokens);
  const double one_warp = turns * steps * (fit.warp + fit.warp_tokens * tokens);
  const double latency = turns * steps / schedule.stages * fit.latency;

  const bool next_kernel_fits = schedule.room / 2 >= blocks_per_sm;
  const double start = fit.start + (next_kernel_fits ? 0 : fit.no_room) + fit.turn * (turns - 1);
  const double outputs = double(blocks_per_sm) * layout.cols * tokens;
  const double finish = schedule.splits > 1 ? fit.split + fit.split_each * schedule.splits +
                                                  outputs * fit.split_output
                                            : outputs * fit.output;
  return start + finish +
         Overlapped({memory, one_sm, l2, products, one_warp, latency}, fit.overlap);
}

std::vector<Schedule> Schedules(int tokens, const Problem& problem, const DeviceFacts& device) {
  const auto complete = [&](Schedule& schedule) {
    const StreamLayout layout(problem.b_is_kn, schedule);
    schedule.room = std::min(device.BlocksThatFit(layout.shared_bytes()),
                             65536 / (layout.threads() * StreamRegisters(tokens)));
    return layout.shared_bytes();
  };
  return StripSchedules(problem, device, {.tile_rows = tokens}, CeilDiv(problem.k, kStep), 1,
                        complete);
}

}  // namespace

Variant StreamVariant(int tokens, LaunchFunction launch) {
  return FittedVariant(Concat("sm90_stream_", tokens), std::bind_front(StripRefusal, tokens),
                       std::bind_front(Schedules, tokens), CostUs, launch);
}

}  // namespace warpkiln::matmul::halves
