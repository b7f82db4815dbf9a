// One warp's walk through its slabs of weights, and the copies that run ahead of it.
//
// A step is only 2 KB, so whatever can be worked out once for a slab is kept out of it.
#pragma once

#include "kernels/common/divisor.h"
#include "kernels/device/grid.cuh"
#include "kernels/device/latency.cuh"
#include "kernels/device/sm80/shared.cuh"
#include "kernels/device/sm90/tma.cuh"
#include "kernels/moe/sm90/pair_groups.cuh"

namespace warpkiln::moe {

// The weights of one of the layer's products. Strides are in bytes.
struct StreamWeights {
  Divisor slabs;  // Of an expert.
  Divisor parts;
  int teams, steps, row_bytes;
  matmul::RowOrder order;
  const char* data;
  int64_t expert_stride, row_stride;
  int64_t four_rows, eight_rows;  // Of a slab.

  int row_scale_bytes;
  const char* scales;
  int64_t scale_expert_stride, scale_row_stride;

  __device__ const char* Row(int expert, int row) const {
    return data + expert * expert_stride + order[row] * row_stride;
  }
  __device__ const char* Scales(int expert, int row) const {
    return scales + expert * scale_expert_stride + order[row] * scale_row_stride;
  }
};

// Blocks share out the slabs of all groups evenly. A block's teams take its slabs in turn, and the
// warps of a team each take a part of K.
struct Walk {
  __device__ Walk(const StreamWeights& weights, int groups, const Divisor& blocks) {
    const auto [each, rest] = blocks.Divide(groups * weights.slabs.value());
    const auto [own_team, own_part] = weights.parts.Divide(sm90::WarpIndex());
    first = each * blockIdx.x + min(uint32_t(rest), blockIdx.x);
    end = first + each + (blockIdx.x < rest);
    team = own_team, part = own_part;
    first_step = weights.parts.Divide(part * weights.steps).quotient;
    steps = weights.parts.Divide((part + 1) * weights.steps).quotient - first_step;
  }

  int first, end;  // The block's slabs.
  int team, part;
  int first_step, steps;
};

// What a thread multiplies of a step: pieces l % 4 and l % 4 + 4 of rows l / 4 and l / 4 + 8.
struct StepWeights {
  Packet pieces[2][2];  // By half, then by row.
  const char* scales;   // The first row's slot, until the ring is filled again.
};

// The ring belongs to one warp, so it needs no barrier. A step has kScaleBytes for each row.
template <int kScaleBytes>
class SlabRing {
 public:
  __device__ SlabRing(const StreamWeights& weights, const Walk& walk, const PairGroup* groups)
      : w_(weights),
        walk_(walk),
        groups_(groups),
        first_(sm90::WarpIndex() * kRingStages * kStageBytes),
        stage_(first_),
        slab_(walk.first + walk.team) {}

  __device__ __forceinline__ void Start() {
#pragma unroll 1
    for (int i = 0; i < kRingStages; ++i) Refill();
  }

  __device__ __forceinline__ StepWeights Take() const {
    const int lane = sm90::LaneIndex();
    const char* stage = DynamicShared<char>() + stage_;
    sm80::AwaitCopies<kRingStages - 1>();
    __syncwarp();
    StepWeights weights;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      weights.pieces[i / 2][i % 2] = *reinterpret_cast<const Packet*>(
          stage + Offset(lane / 4, lane % 4 + i / 2 * 4) + i % 2 * 8 * kStepBytes);
    }
    weights.scales = stage + kWeightBytes + lane / 4 * kScaleSlotBytes;
    return weights;
  }

  // Starts to copy the next step into the stage that was taken last.
  __device__ __forceinline__ void Refill() {
    __syncwarp();
    if (left_ == 0 && slab_ < walk_.end) StartSlab();
    if (left_ > 0) Copy();
    sm80::CommitCopies();
    stage_ = stage_ == first_ + (kRingStages - 1) * kStageBytes ? first_ : stage_ + kStageBytes;
  }

 private:
  static constexpr int kWeightBytes = kSlabRows * kStepBytes;

  // Neither eight pieces of a row nor four of each of two rows have a bank conflict.
  static __device__ int Offset(int row, int piece) {
    return row * kStepBytes + (piece ^ row % 2 * 4) * 16;
  }

  // Scales have any alignment, so two lanes copy the words around those of a row.
  __device__ __forceinline__ void StartSlab() {
    const auto [group, index] = w_.slabs.Divide(slab_);
    const int lane = sm90::LaneIndex(), expert = groups_[group].expert, row = index * kSlabRows;
    const int start = walk_.first_step * kStepBytes + lane % 8 * 16;
    from_ = w_.Row(expert, row + lane / 8) + start;
    bytes_ = w_.row_bytes - start;
    scales_ = w_.Scales(expert, row + lane / 2) + walk_.first_step * kScaleBytes;
    const int word = lane % 2 * 4 - reinterpret_cast<uintptr_t>(scales_) % 4;
    scales_ += word;
    scale_bytes_ = w_.row_scale_bytes - walk_.first_step * kScaleBytes - word;
    if (word >= kScaleBytes) scale_bytes_ = 0;  // It is the next step's.
    left_ = walk_.steps, slab_ += w_.teams;
  }

  // What lies past the end of K becomes zeros.
  __device__ __forceinline__ void Copy() {
    const int lane = sm90::LaneIndex();
    const uint32_t stage = cute::cast_smem_ptr_to_uint(DynamicShared<char>()) + stage_;
#pragma unroll
    for (int row = 0; row < kSlabRows; row += 4) {
      asm volatile(
          "cp.async.cg.shared.global.L2::cache_hint.L2::256B [%0], [%1], 16, %2, %3;" ::"r"(
              stage + Offset(lane / 8, lane % 8) + row * kStepBytes),
          "l"(from_ + row / 8 * w_.eight_rows + row / 4 % 2 * w_.four_rows),
          "r"(bytes_ > 0 ? 16 : 0), "l"(uint64_t(sm90::CacheHint::EVICT_FIRST))
          : "memory");
    }
#pragma unroll
    for (int at = 0; at < (kScaleBytes > 4 ? 16 : 8); at += 8) {
      asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(
                       stage + kWeightBytes + lane / 2 * kScaleSlotBytes + lane % 2 * 4 + at),
                   "l"(scales_ + at), "r"(min(max(scale_bytes_ - at, 0), 4))
                   : "memory");
    }
    from_ += kStepBytes, bytes_ -= kStepBytes;
    scales_ += kScaleBytes, scale_bytes_ -= kScaleBytes;
    --left_;
  }

  const StreamWeights& w_;
  const Walk walk_;
  const PairGroup* const groups_;
  const int first_;
  int stage_;
  int slab_, left_ = 0;  // The next slab to start, and the steps of this one.
  const char *from_, *scales_;
  int bytes_, scale_bytes_;  // From there to the ends of their rows.
};

}  // namespace warpkiln::moe
