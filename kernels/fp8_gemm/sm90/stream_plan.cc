// The schedules of a streaming kernel, and what each would cost.
#include "kernels/common/fail.h"
#include "kernels/fp8_gemm/sm90/stream_shape.h"
#include "kernels/matmul/sm90/hopper.h"

namespace warpkiln::matmul::fp8 {
namespace {

double CostUs(StreamShape shape, const Problem& problem, const DeviceFacts& device,
              const Schedule& schedule, const Fitted& fitted) {
  const auto& fit = fitted.fp8_stream;
  const StreamLayout layout(shape, problem, schedule);
  const int sms = UsableSms(schedule.splits, device);
  const int blocks_per_sm = CeilDiv(schedule.blocks, sms),
            turns = CeilDiv(blocks_per_sm, schedule.room);
  const int k_blocks = CeilDiv(problem.k_blocks(), schedule.splits * schedule.parts);
  const double stages_in_turn = double(turns) * CeilDiv(k_blocks, shape.depth);
  const double slices = double(blocks_per_sm) * k_blocks;  // That an SM takes.
  const int quantized = shape.quantizes ? layout.token_rows : 0;

  // Each further tile of tokens reads the weights again, partly from L2. It takes every SM to keep
  // DRAM busy.
  const double passes = 1 + fit.reread * (CeilDiv(problem.m, shape.tokens) - 1);
  const double idle = 1 - double(schedule.blocks) / (blocks_per_sm * device.sm_count);
  const double memory =
      (fit.dram + fit.dram_idle * idle) * DramUs(passes * problem.n * problem.k, device);
  const double arithmetic =
      slices * (layout.consumer_warps / 4 * (fit.product + fit.product_tokens * shape.tokens) +
                fit.quantise * quantized);
  const double one_warp =
      stages_in_turn * (fit.warp + shape.depth * (fit.warp_depth + fit.warp_tokens * shape.tokens) +
                        (shape.quantizes ? fit.warp_quantise : 0));
  const double into_one_sm =
      slices * (schedule.weight_rows + layout.token_rows + quantized) * fit.sm_fill;
  const double laps = stages_in_turn / schedule.stages;
  const double latency = laps * (shape.quantizes ? fit.latency_quantise : fit.latency);
  const double stages =
      Overlapped({memory, arithmetic, one_warp, into_one_sm, latency}, fit.overlap) +
      fit.lap * laps + (k_blocks % shape.depth ? fit.remainder : 0);

  // The share of the next kernel's blocks that find no room beside this one's.
  const double late = std::clamp(2 - double(schedule.room) * sms / schedule.blocks, 0.0, 1.0);
  double start = fit.start + fit.start_warps * layout.consumer_warps + fit.turn * (turns - 1);
  if (problem.m > shape.tokens) start += fit.start_tokens * shape.tokens;
  if (shape.quantizes) start += fit.start_quantise + fit.start_quantised * quantized * shape.depth;
  start += problem.a_format.is_16bit() && !shape.quantizes
               ? fit.quantiser + fit.quantiser_late * late
               : fit.late * late;
  const double outputs = double(blocks_per_sm) * schedule.weight_rows * shape.tokens;
  const double finish = schedule.splits > 1 ? fit.split + fit.split_each * schedule.splits +
                                                  fit.split_output * outputs
                                            : fit.output * outputs;
  return start + stages + finish;
}

std::vector<Schedule> Schedules(StreamShape shape, const Problem& problem,
                                const DeviceFacts& device) {
  // A quarter of an SM has 16,384 registers.
  const int warps = std::min(64, 16384 / (32 * shape.registers()) * 4);
  const auto complete = [&](Schedule& schedule) {
    const StreamLayout layout(shape, problem, schedule);
    schedule.room =
        std::min(warps / (layout.threads() / 32), device.BlocksThatFit(layout.shared_bytes));
    return layout.shared_bytes;
  };
  return StripSchedules(problem, device,
                        {.tile_rows = shape.tokens, .takes_a_as_given = shape.quantizes},
                        problem.k_blocks(), shape.depth, complete);
}

const char* Refusal(StreamShape shape, const Problem& problem, const DeviceFacts& device) {
  if (const char* reason = StripRefusal(shape.tokens, problem, device)) return reason;
  if (shape.quantizes && !(problem.a_format.is_16bit() && problem.a_is_aligned)) {
    return "a must be bfloat16 or float16, with contiguous rows that are 16-byte aligned";
  }
  if (shape.quantizes && problem.a_block != Fp8Block::k1x128)
    return "it quantises a only in blocks";
  return nullptr;
}

}  // namespace

Variant StreamVariant(StreamShape shape, LaunchFunction launch) {
  Variant variant =
      FittedVariant(Concat("sm90_stream_", shape.tokens, "x", shape.depth * kBlockK,
                           shape.quantizes ? "_quantizing" : ""),
                    std::bind_front(Refusal, shape), std::bind_front(Schedules, shape),
                    std::bind_front(CostUs, shape), launch);
  variant.serves_groups = false;
  return variant;
}

}  // namespace warpkiln::matmul::fp8
