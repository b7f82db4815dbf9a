// What the planner tells a kernel, and the limits that both must agree on.
#pragma once

#include <string>

#include "kernels/common/fail.h"
#include "kernels/ssu/tiling.h"

namespace warpkiln::ssu {

inline constexpr int kMaxThreads = 256;  // Not counting a producer warp.
inline constexpr int kVerticalThreadRows = 4;
inline constexpr int kStreamedLaneRows = 4;
inline constexpr int kStripBytes = 128;  // Of each row, in one stage of the horizontal kernel.
inline constexpr int kStageBarrierBytes = 16;

// A thread's part of the state in the direct kernel. Mamba-1's rows are short, so in float32 they
// are spread over twice the lanes, whose loads then cover a whole row at once.
struct DirectPart {
  int rows, columns;

  constexpr DirectPart(bool decay_per_head, int state_bytes)
      : rows(decay_per_head || state_bytes == 4 ? 4 : 2),
        columns(decay_per_head || state_bytes == 2 ? kLaneColumns : kLaneColumns / 2) {}
};

struct Schedule {
  float cost_us = 0;
  int rows = 0;         // Of a block.
  int threads = 0;      // Not counting a producer warp.
  int thread_rows = 0;  // The tiled kernel's.
  int stages = 0;
  bool all_modes = false;
  bool prefetch = false;  // Warm the caches while the previous kernel runs.
  StageLayout layout{};
  int shared_bytes = 0;

  std::string Label() const {
    return Concat("rows=", rows, ",threads=", threads, ",stages=", stages, ",prefetch=", prefetch);
  }
};

void LaunchStrided(const Operands& op, const Schedule& schedule, Stream stream);
void LaunchStreamed(const Operands& op, const Schedule& schedule, Stream stream);
void LaunchDirect(const Operands& op, const Schedule& schedule, Stream stream);
void LaunchTiled(const Operands& op, const Schedule& schedule, Stream stream);
void LaunchVertical(const Operands& op, const Schedule& schedule, Stream stream);
void LaunchHorizontal(const Operands& op, const Schedule& schedule, Stream stream);

// The workspace for MakeOffsetsRise, or 0 if the batch is too small to be worth its launch.
inline size_t RisingOffsetsBytes(const Operands& op) {
  return op.cu_seqlens && op.sequences > 512 ? (size_t{op.sequences} + 1) * sizeof(int) : 0;
}

// Launches a kernel that writes the running maximum of cu_seqlens, and points `op` at it.
void MakeOffsetsRise(Operands& op, void* workspace, Stream stream);

}  // namespace warpkiln::ssu
