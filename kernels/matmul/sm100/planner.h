// The schedules of a product on tensor memory. Their costs follow from data sheets: none has been
// fitted to a measurement.
#pragma once

#include "kernels/matmul/product.h"
#include "kernels/matmul/sm100/layout.h"

namespace warpkiln::sm100 {

using matmul::Operands, matmul::Problem, matmul::Schedule;

// Why no kernel on tensor memory can serve, or null.
const char* Refusal(SpanShape shape, const Problem& problem, const DeviceFacts& device);

// The time of a product in which the busiest SM works for `cycles`.
float CostUs(SpanShape shape, const Problem& problem, const DeviceFacts& device, double cycles);

// The cycles in which an SM takes in that many bytes from L2.
constexpr float LoadCycles(int bytes) { return bytes / 64.f; }

std::vector<Schedule> Schedules(SpanShape shape, const Problem& problem, const DeviceFacts& device);

// For a kernel on pairs of blocks. `weight_rows` are those of a whole cluster: one pair, or two.
std::vector<Schedule> PairSchedules(SpanShape shape, const Problem& problem,
                                    const DeviceFacts& device);

}  // namespace warpkiln::sm100
