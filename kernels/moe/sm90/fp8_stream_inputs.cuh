// Brings a stage of FP8 weights the pairs' inputs, and both sides' scales.
#pragma once

#include "kernels/common/strided.h"
#include "kernels/device/sm80/shared.cuh"
#include "kernels/device/sm90/tma.cuh"
#include "kernels/moe/runs.cuh"
#include "kernels/moe/sm90/stream_block.cuh"
#include "kernels/quantize/fp8_block.cuh"

namespace warpkiln::moe {

struct Fp8Scaling {
  int scale_shift;  // From a row of weights to its row of scales.
  Strided<3> b_scale;
  const float* a_scale;  // If the inputs come quantised, with one for each step of a row.
};

template <int kColumns>
class Fp8Inputs {
 public:
  using Block = StreamBlock<Fp8StreamShape(kColumns)>;

  struct Scales {
    float a[Block::kDepth][kColumns];
    float b[Block::kDepth][Block::kRows];
  };

  __device__ Fp8Inputs(const Block& block, const Fp8Scaling& own, InputRing& ring)
      : block_(block), p_(block.p), own_(own), ring_(ring) {}

  __device__ __forceinline__ void Fill(const StreamTile& tile, int k_block) {
    const FetchedScales scales = FetchScales(tile, k_block);
    if constexpr (kColumns == kFewFp8Columns) {
      Quantize(tile.run, k_block);
    } else {
      Copy(tile.run, k_block);
    }
    StoreScales(scales);
  }

 private:
  static constexpr int kDepth = Block::kDepth;
  // Eight lanes take a block of K, sixteen a pair, and so a turn takes two pairs.
  static constexpr int kLanes = 8, kPairLanes = kDepth * kLanes, kTurns = kColumns / 2;
  using FetchedScales = Vector<uint32_t, 2 * kDepth>;

  // This lane's sixteen columns, and where their codes go.
  static __device__ int Col(int k_block) {
    return k_block * kFp8BlockSize + sm90::LaneIndex() % kPairLanes * 16;
  }
  static __device__ int OwnDepth() { return sm90::LaneIndex() / kLanes % kDepth; }
  __device__ char* CodesOf(int member) const {
    const int offset = member * kStepBytes + sm90::LaneIndex() % kLanes * 16;
    return block_.shared + Block::Inputs(ring_.stage(), OwnDepth()) +
           sm90::Swizzle<kStepBytes>(offset);
  }

  // The weights' scales are float32, bfloat16 or e8m0.
  __device__ __forceinline__ uint32_t FetchScale(const char* address) const {
    const DType dtype = own_.b_scale.dtype;
    return dtype == DType::kE8M0 ? uint8_t(*address) : FetchFloat(address, dtype);
  }
  __device__ __forceinline__ float DecodeScale(uint32_t bits) const {
    const DType dtype = own_.b_scale.dtype;
    if (dtype == DType::kFloat32) return __uint_as_float(bits);
    return dtype == DType::kE8M0 ? DecodeE8M0(bits) : __uint_as_float(bits << 16);
  }

  // A lane takes two rows' scales in each block of K.
  __device__ __forceinline__ FetchedScales FetchScales(const StreamTile& tile, int k_block) const {
    const int64_t further = k_block + 1 < p_.steps ? own_.b_scale.strides[2] : 0;
    FetchedScales fetched;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int row = min(tile.row + 32 * i + sm90::LaneIndex(), p_.rows - 1);
      const uint32_t scale_row = p_.product.epilogue.order[row] >> own_.scale_shift;
      const char* scale = own_.b_scale.At(tile.run.expert, scale_row, k_block);
      fetched.values[i] = FetchScale(scale);
      fetched.values[2 + i] = FetchScale(scale + further);
    }
    return fetched;
  }

  __device__ __forceinline__ void StoreScales(const FetchedScales& fetched) const {
#pragma unroll
    for (int i = 0; i < 2 * kDepth; ++i) {
      block_.template ScalesOf<Scales>(ring_.stage()).b[i / 2][i % 2 * 32 + sm90::LaneIndex()] =
          DecodeScale(fetched.values[i]);
    }
  }

  // The loads are in flight while the stage is still in use.
  __device__ __forceinline__ void Quantize(ExpertRun run, int k_block) {
    const int first = sm90::LaneIndex() / kPairLanes, col = Col(k_block);
    const char* from[kTurns];
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      const int pair = block_.runs.Pair(run.first + min(first + 2 * turn, run.count - 1));
      from[turn] = Early(p_.product.Input(pair, col));
    }
    ring_.AwaitInputs();
    Vector<Packet, 2> inputs[kTurns] = {};
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      if (first + 2 * turn >= run.count || col >= p_.product.k) break;
      for (int i : {0, 1}) inputs[turn].values[i] = reinterpret_cast<const Packet*>(from[turn])[i];
    }
    ring_.AwaitEmpty();
#pragma unroll 1
    for (int done = 0; done < run.count; done += 2) {
      const auto values = p_.product.a.dtype == DType::kFloat16
                              ? Convert<float>(BitCast<Vector<__half, 16>>(inputs[0]))
                              : Convert<float>(BitCast<Vector<__nv_bfloat16, 16>>(inputs[0]));
      const Fp8Scale scale(MaxOverLanes<kLanes>(AbsMax(values)));
      *reinterpret_cast<Packet*>(CodesOf(done + first)) = BitCast<Packet>(scale.Quantize(values));
      if (sm90::LaneIndex() % kLanes == 0) {
        block_.template ScalesOf<Scales>(ring_.stage()).a[OwnDepth()][done + first] = scale.value();
      }
      // To unroll this loop instead would make four copies of the quantiser.
#pragma unroll
      for (int turn = 1; turn < kTurns; ++turn) inputs[turn - 1] = inputs[turn];
    }
  }

  // Past the end of K the codes are zeros.
  __device__ __forceinline__ void Copy(ExpertRun run, int k_block) {
    static_assert(kColumns == 32);
    const int lane = sm90::LaneIndex(), col = Col(k_block);
    const int row = p_.product.RowOf(block_.runs.Pair(run.first + min(lane, run.count - 1)));
    const bool is_inside = col < p_.product.k;
    const char* codes = static_cast<const char*>(p_.product.a.data) + (is_inside ? col : 0);
    const uint32_t pitch = p_.product.a.row_stride;
    ring_.AwaitInputs();
    const float* scales = own_.a_scale + row * p_.steps + k_block;
    const float a_scales[] = {scales[0], scales[k_block + 1 < p_.steps]};
    ring_.AwaitEmpty();
#pragma unroll 2
    for (int done = 0; done < run.count; done += 2) {
      const int member = done + lane / kPairLanes;
      const char* from = codes + uint64_t{pitch} * uint32_t(__shfl_sync(~0u, row, member));
      sm80::CopyChunkOrZerosAsync(cute::cast_smem_ptr_to_uint(CodesOf(member)), from, is_inside);
    }
    sm80::CommitCopies();
    for (int d = 0; d < kDepth; ++d)
      block_.template ScalesOf<Scales>(ring_.stage()).a[d][lane] = a_scales[d];
    sm80::AwaitCopies<0>();
  }

  const Block& block_;
  const StreamParams& p_;
  const Fp8Scaling& own_;
  InputRing& ring_;
};

}  // namespace warpkiln::moe
