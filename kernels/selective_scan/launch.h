// A validated call as the kernels see it.
//
// A CTA keeps some rows of one sequence's state in registers, and walks along the tokens. If that
// would leave SMs idle, each sequence is cut into `splits` + 1 pieces, and there are two passes:
//   1. Piece 0 is computed in full. Pieces 1 to splits - 1 only find the state that they would
//      leave if they started from zeros, which takes about half as long. So piece 0 is half as
//      long.
//   2. Pieces 1 to splits each add up the states of those before, and are computed in full.
//
// A second launch costs more than a short prompt does. So on Hopper, a cluster of CTAs may instead
// share a sequence in one pass, each finding for itself the state at the start of its piece.
#pragma once

#include <string>

#include "kernels/common/fail.h"
#include "kernels/common/math.h"
#include "kernels/ssu/operands.h"

namespace warpkiln::selective_scan {

inline constexpr int kMaxDstate = 512;
inline constexpr int kChunkTokens = 32;  // Pieces start at multiples of it.

struct Operands : ssu::Operands {
  uint32_t rows;  // Of a slot.
  float dt_min, dt_max;
  Strided<1> has_initial_state;
  Strided<2> chunk_slots;  // (sequence, chunk)
  uint32_t chunk_columns;
  Divisor chunk_size;

  // In the workspace, from the first pass to the second.
  float* piece_states;  // (sequence, split, row, dstate)
  float* piece_decays;  // (sequence, split, row). Each kernel has its own measure of decay.
};

struct Schedule {
  float cost_us;
  int rows;        // Of a CTA.
  int splits;      // 1 means one pass.
  int stages = 0;  // Chunks in a tensor-core kernel's shared memory.
  int shared_bytes = 0;
  int cluster = 1;

  std::string Label() const {
    return Concat("rows=", rows, ",splits=", splits, ",stages=", stages, ",cluster=", cluster);
  }
};

// How the portable kernel deals a row of the state to threads.
struct SimtLayout {
  static constexpr int kThreads = 256, kNarrow = 4, kWide = 16;

  static constexpr int UsualColumns(int dstate) { return dstate <= 32 ? kNarrow : kWide; }
  // Every CTA decodes all of B and C, which few rows do not repay. So past this dstate, a thread
  // may take as many columns as its registers hold.
  static constexpr int kLongRow = 128;
  static constexpr int MostColumns(bool decay_per_head) { return decay_per_head ? 64 : 32; }

  constexpr SimtLayout(int dstate, int columns) : columns(columns) {
    while (columns << lane_bits < dstate) ++lane_bits;
  }
  constexpr int rows() const { return kThreads >> lane_bits; }

  int columns;        // Of a thread.
  int lane_bits = 2;  // The logarithm of the threads that share a row.
};

// One stage of the mma.sync kernel, in bytes. Rows are padded against bank conflicts.
struct MmaLayout {
  static constexpr int kWarpRows = 16, kHelperWarps = 4, kMinStages = 3, kMaxStages = 6;

  static constexpr int PaddedDstate(int dstate) {
    return dstate <= 64 ? 64 : dstate <= 128 ? 128 : dstate <= 256 ? 256 : 512;
  }
  // The warps that share a row, since one has registers for only 256 columns.
  static constexpr int RowWarps(int dstate) { return dstate <= 256 ? 1 : 2; }
  // More warps would not have the registers.
  static constexpr int MaxRows(int dstate) { return dstate <= 128 ? 128 : 64 / RowWarps(dstate); }

  constexpr MmaLayout(int dstate, int rows)
      : projection_row(2 * PaddedDstate(dstate) + 16),
        c(b + kChunkTokens * projection_row),
        x(c + kChunkTokens * projection_row),
        x_row(2 * rows + 16),
        sums(x + kChunkTokens * x_row),
        bytes(sums + (RowWarps(dstate) - 1) * rows * kChunkTokens * sizeof(float)) {}

  // Four floats for each token, then three blocks of 16 x 16 weights, then B, C and x, and last
  // what a row's second warp adds to the outputs.
  static constexpr int weights = 4 * 4 * kChunkTokens, b = weights + 3 * 512;
  int projection_row, c, x, x_row, sums, bytes;
};

// The Hopper kernel's shared memory, in bytes. A box is 64 tokens of 64 swizzled values.
struct WgmmaLayout {
  static constexpr int kTokens = 64, kRows = 64, kBoxBytes = 2 * 64 * kTokens;

  constexpr explicit WgmmaLayout(int dstate)
      : boxes(dstate <= 128 ? 2 : 4),
        stages(dstate <= 128 ? 5 : 3),
        c(b + boxes * kBoxBytes),
        stage_bytes(c + boxes * kBoxBytes),
        weights(stages * stage_bytes),
        control(weights + kBoxBytes),
        bytes(control + stages * (3 * 4 * kTokens + 32) + 8) {}

  static constexpr int x = 0, b = kBoxBytes;  // Within a stage, as is `c`.
  int boxes;                                  // Of B, and of C.
  int stages, c, stage_bytes, weights, control, bytes;
};

// Each launches one pass, or both.
void LaunchSimt(const Operands& op, const Schedule& schedule, Stream stream);
void LaunchMma(const Operands& op, const Schedule& schedule, Stream stream);
void LaunchWgmma(const Operands& op, const Schedule& schedule, Stream stream);

}  // namespace warpkiln::selective_scan
