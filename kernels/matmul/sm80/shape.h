// The geometry of the mma.sync pipeline, which its kernels and its planner share.
//
// Operands swap places: rows of b, the weights, are the 16 rows of an MMA, and rows of a, the
// tokens, are its 8 columns. A team of warps computes a whole tile, a step of K at a time, from
// stages of its own. A block's teams take the steps in turn, and add up at the end.
#pragma once

#include "kernels/matmul/product.h"

namespace warpkiln::sm80 {

using matmul::Operands, matmul::Problem, matmul::Schedule, matmul::Variant;

// More were no faster on an H100: further teams and blocks keep as many bytes in flight.
inline constexpr int kStages = 2;

struct Shape {
  int tokens, rows;            // A tile.
  int warp_tokens, warp_rows;  // One warp's part of it.
  int max_teams;

  constexpr int warps() const { return tokens / warp_tokens * (rows / warp_rows); }
  constexpr int team_threads() const { return 32 * warps(); }
  // A team of one warp needs no block-wide barrier, and skips the parts of a tile that are empty.
  constexpr bool streams() const { return warps() == 1; }
  // Floats between the tokens of a team's sums. It keeps their stores free of bank conflicts.
  constexpr int sum_pitch() const { return rows + 4; }
};

// How the operands are stored, and what multiplying them takes.
struct Encoding {
  int depth;                    // Values along K in a step.
  int token_bits, weight_bits;  // Of a value.
  int mma_depth;
  int token_work = 0, weight_work = 0;  // Instructions that make a register of an MMA's operand.
  bool transposed = false;              // b is (K, N).
  bool has_planes = false;              // a may be the sum of two matrices.
  int token_padding = 1;  // The rows of a are padded with zeros to a multiple of this.

  constexpr int token_bytes() const { return depth * token_bits / 8; }
  constexpr int weight_bytes() const { return depth * weight_bits / 8; }
};

// What is decided at run time.
struct Tiling {
  int rows;  // Of b for each block: the shape's, or fewer if it streams.
  int teams;
};

// A block's shared memory. A team's sums reuse its stages.
struct Layout {
  static constexpr int kAlignment = 512;

  constexpr Layout(Shape shape, Encoding encoding, Tiling tiling, int max_group_rows) {
    const int tokens =
        shape.streams() ? RoundUp(std::min(max_group_rows, shape.tokens), 8) : shape.tokens;
    const int rows = encoding.transposed ? shape.rows : RoundUp(tiling.rows, 16);
    tokens_offset = rows * encoding.weight_bytes();
    stage_bytes = tokens_offset + tokens * encoding.token_bytes();
    team_bytes =
        RoundUp(std::max(kStages * stage_bytes, tokens * shape.sum_pitch() * 4), kAlignment);
    shared_bytes = tiling.teams * team_bytes;
  }

  int tokens_offset;  // In a stage, after the weights.
  int stage_bytes, team_bytes, shared_bytes;
};

// Named PREFIX_TOKENSxROWS.
Variant PipelineVariant(const char* prefix, Shape shape, Encoding (*encoding_of)(const Problem&),
                        matmul::LaunchFunction launch);

// What a kernel that moves that many bytes adds to a schedule's cost.
float PassUs(float bytes, const DeviceFacts& device);

// Multiplies the cost of a kernel that should serve only what a chip's own kernels refuse. It is
// large enough that the family never depends on M, which batch invariance needs.
inline constexpr float kStandIn = 1000;

}  // namespace warpkiln::sm80
