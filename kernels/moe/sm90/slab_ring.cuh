// One warp's walk through its slabs of weights, and the copies that run ahead of it.
#pragma once

#include "kernels/device/grid.cuh"
#include "kernels/device/latency.cuh"
#include "kernels/device/sm80/shared.cuh"
#include "kernels/device/sm90/tma.cuh"
#include "kernels/moe/sm90/pair_groups.cuh"

namespace warpkiln::moe {

// One of the layer's two products.
struct StreamProduct {
  Divisor slabs;  // That a block may have of each group.
  int parts, steps;
  int k, row_bytes;
  int scale_shift;                   // From a row of weights to its row of scales.
  int scale_bytes, row_scale_bytes;  // For a step, and for the whole of K.
  int64_t scale_step;                // In bytes.
  bool a_is_float16;
  Matrix a;
  MatrixStack b, b_scale;
  matmul::GlobalScales global_scales;
  matmul::Epilogue epilogue;
};

// What a block multiplies: slabs `first` to `end`, counted through all groups.
struct Share {
  const PairGroup* groups;
  int first, end;
  int first_row, end_row;  // Of a group's slabs, in the epilogue's order.
};

// The warps of a team take the steps of a slab in turn, and the teams take the slabs in turn.
class Cursor {
 public:
  __device__ Cursor(const StreamProduct& p, const Share& share, int team, int part)
      : p_(p),
        share_(share),
        part_(part),
        teams_(kStreamWarps / p.parts),
        slab_(share.first + team),
        step_(part) {}

  __device__ bool done() const { return slab_ >= share_.end; }
  __device__ int step() const { return step_; }
  __device__ bool starts_slab() const { return step_ == part_; }
  __device__ const PairGroup& group() const {
    return share_.groups[p_.slabs.Divide(slab_).quotient];
  }
  __device__ int row() const {
    return share_.first_row + kSlabRows * p_.slabs.Divide(slab_).remainder;
  }
  __device__ int rows() const { return share_.end_row - row(); }

  __device__ void Advance() {
    if ((step_ += p_.parts) >= p_.steps) step_ = part_, slab_ += teams_;
  }

 private:
  const StreamProduct& p_;
  const Share& share_;
  int part_, teams_;
  int slab_, step_;
};

// What a thread multiplies of a step: pieces l % 4 and l % 4 + 4 of rows l / 4 and l / 4 + 8.
struct StepWeights {
  Packet pieces[2][2];    // By half, then by row.
  const char* scales[2];  // In shared memory, until the ring is filled again.
};

// The ring belongs to one warp, so it needs no barrier.
class SlabRing {
 public:
  static constexpr int kStages = 3;
  static constexpr int kWeightBytes = kSlabRows * kStepBytes, kScaleRowBytes = 16;
  static constexpr int kStageBytes = kWeightBytes + kSlabRows * kScaleRowBytes;
  static constexpr int kBytes = kStages * kStageBytes;

  // Fills every stage.
  __device__ SlabRing(const StreamProduct& p, Cursor cursor, char* shared, bool admits)
      : p_(p), ahead_(cursor), shared_(shared), admits_(admits) {
#pragma unroll 1
    for (int i = 0; i < kStages; ++i) Refill();
  }

  __device__ StepWeights Take() const {
    const int lane = sm90::LaneIndex();
    const char* stage = shared_ + stage_;
    sm80::AwaitCopies<kStages - 1>();
    __syncwarp();
    StepWeights weights;
#pragma unroll
    for (int below = 0; below < 2; ++below) {
      const int row = lane / 4 + 8 * below;
      for (int half : {0, 1}) {
        weights.pieces[half][below] =
            *reinterpret_cast<const Packet*>(stage + Offset(row, lane % 4 + 4 * half));
      }
      weights.scales[below] =
          stage + kWeightBytes + row * kScaleRowBytes + (skews_ >> 2 * below & 3);
    }
    return weights;
  }

  // Starts to copy the next step into the stage that was taken last.
  __device__ void Refill() {
    __syncwarp();
    skews_ >>= 4;
    if (!ahead_.done()) {
      if (ahead_.starts_slab()) StartSlab();
      Copy(cute::cast_smem_ptr_to_uint(shared_ + stage_));
      ahead_.Advance();
    } else if (admits_) {
      AdmitNextKernel();
    }
    sm80::CommitCopies();
    stage_ = stage_ == kBytes - kStageBytes ? 0 : stage_ + kStageBytes;
  }

 private:
  // Neither eight pieces of a row nor four of each of two rows have a bank conflict.
  static __device__ int Offset(int row, int piece) {
    return row * kStepBytes + (piece ^ row % 2 * 4) * 16;
  }

  __device__ void StartSlab() {
    const int lane = sm90::LaneIndex(), expert = ahead_.group().expert, row = ahead_.row();
    const matmul::RowOrder& order = p_.epilogue.order;
    const Matrix &b = p_.b.first, &scale = p_.b_scale.first;
    rows_ = ahead_.rows();
    weights_ = static_cast<const char*>(b.data) + expert * p_.b.layer_stride +
               order[row + lane / 8] * b.row_stride + lane % 8 * 16;
#pragma unroll
    for (int below = 0; below < 2; ++below) {
      const int own = order[row + min(lane / 4 + 8 * below, rows_ - 1)] >> p_.scale_shift;
      scales_[below] =
          static_cast<const char*>(scale.data) +
          (expert * p_.b_scale.layer_stride + own * scale.row_stride) * SizeOf(scale.dtype);
    }
  }

  // What lies past the end of K or of the rows becomes zeros.
  __device__ void Copy(uint32_t stage) {
    const int lane = sm90::LaneIndex(), step = ahead_.step();
    const matmul::RowOrder& order = p_.epilogue.order;
    const int rows = step * kStepBytes + lane % 8 * 16 < p_.row_bytes ? rows_ - lane / 8 : 0;
#pragma unroll
    for (int row = 0; row < kSlabRows; row += 4) {
      const char* from = weights_ + step * kStepBytes +
                         (row / 8 * order.eighth + row % 8 * order.next) * p_.b.first.row_stride;
      asm volatile(
          "cp.async.cg.shared.global.L2::cache_hint.L2::256B [%0], [%1], 16, %2, %3;" ::"r"(
              stage + Offset(lane / 8, lane % 8) + row * kStepBytes),
          "l"(from), "r"(row < rows ? 16 : 0), "l"(uint64_t(sm90::CacheHint::EVICT_FIRST))
          : "memory");
    }
    // Scales are too small for a copy, and have any alignment. A quad takes the words around them.
    const int bytes = min(p_.scale_bytes, p_.row_scale_bytes - step * p_.scale_bytes);
#pragma unroll
    for (int below = 0; below < 2; ++below) {
      const char* from = scales_[below] + step * p_.scale_step;
      const int skew = reinterpret_cast<uintptr_t>(from) % 4, word = lane % 4 * 4;
      asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(
                       stage + kWeightBytes + 8 * below * kScaleRowBytes + 4 * lane),
                   "l"(from + (word < skew + bytes ? word - skew : -skew)),
                   "r"(min(max(skew + bytes - word, 0), 4))
                   : "memory");
      skews_ |= skew << (4 * (kStages - 1) + 2 * below);
    }
  }

  const StreamProduct& p_;
  Cursor ahead_;
  char* const shared_;
  const bool admits_;   // The next kernel, once the last copy has started.
  int stage_ = 0;       // In bytes.
  uint32_t skews_ = 0;  // Where each stage's two scales start in their words, the oldest lowest.
  int rows_;
  const char *weights_, *scales_[2];
};

}  // namespace warpkiln::moe
