// A validated call as the kernels see it.
#pragma once

#include <cstdint>

#include "kernels/common/divisor.h"
#include "kernels/common/matrix.h"
#include "kernels/common/strided.h"

namespace warpkiln::rms_norm {

inline constexpr int kBlock = 128;  // The columns of an FP8 block.
inline constexpr int kShare = 16;   // The columns that a thread takes at once.
inline constexpr int kMaxThreads = 1024;
inline constexpr int kMaxGroups = 8192;  // A row's factors fit in shared memory.

struct Group {
  uint32_t size;
  uint32_t lanes;  // The threads that hold it: an aligned part of a warp, or whole warps.
  float inverse_size, eps;
  bool scale_per_row;
};

// An argument that is absent has null data.
struct GeneralOperands {
  Group group;
  uint32_t rows, cols, groups;
  Matrix weight;
  Rows x, residual, gate, out, scale;
};

// A unit is one group of one row. Its inner index is its group, or with only one group its place
// along the dimension before the last, so heads that are sliced from a wider tensor need no copy.
struct ResidentOperands {
  Group group;
  uint32_t units;
  Divisor inner;
  bool adds;  // Whether `other` is the residual, and not the gate.
  // (outer, inner, column), where a column of `scale` is a block. Values are 16-byte aligned.
  Strided<3> x, other, weight, out, scale;
};

void LaunchResident(const ResidentOperands& op, Stream stream);
void LaunchGeneral(const GeneralOperands& op, Stream stream);

}  // namespace warpkiln::rms_norm
