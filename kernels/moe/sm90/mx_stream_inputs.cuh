// Brings a stage of MX or NVFP4 weights their scales, and the pairs' inputs.
#pragma once

#include "kernels/common/strided.h"
#include "kernels/device/sm80/shared.cuh"
#include "kernels/device/sm90/tma.cuh"
#include "kernels/moe/sm90/stream_block.cuh"

namespace warpkiln::moe {

struct MxScaling {
  // Of the kernel's row `row`.
  __device__ const char* ScalesOf(const StreamParams& p, int expert, int row) const {
    return scale.At(expert, p.product.epilogue.order[row]);
  }

  Strided<3> scale;
  int row_scales;
  matmul::GlobalScales global_scales;
};

template <StreamShape kShape, MxFormat kFormat>
class MxInputs {
 public:
  using Block = StreamBlock<kShape>;
  static constexpr int kStepValues = StepValues(kFormat), kStepScales = StepScales(kFormat);
  static constexpr int kChunks = kStepValues / 8;  // Of a column in a step.
  static constexpr int kSlotBytes = ScaleSlotBytes(kFormat, Block::kDepth);
  using Scales = uint8_t[Block::kRows][kSlotBytes];

  // Where a step keeps a column's chunk. Each lane of a quad reads a quarter of the chunks, and
  // neither those reads nor the loader's writes have a bank conflict.
  static __device__ int Offset(uint32_t column, uint32_t chunk) {
    return (column * kChunks + (chunk ^ (chunk / 8 + column % 2 * kChunks / 8))) * sizeof(Packet);
  }

  __device__ MxInputs(const Block& block, const MxScaling& own, InputRing& ring)
      : block_(block), p_(block.p), own_(own), ring_(ring) {}

  // A lane prepares the very chunks that it has copied, so all its loads are in flight at once.
  __device__ __forceinline__ void Fill(const StreamTile& tile, int step) {
    const int lane = sm90::LaneIndex(), col = step * kStepValues + 8 * lane;
    const char* const row = Early(p_.product.Input(
        block_.runs.Pair(tile.run.first + min(lane, tile.run.count - 1)), step * kStepValues));
    ring_.AwaitEmpty();
    CopyScales(tile, step);
    ring_.AwaitInputs();
    const int count = tile.run.count;
#pragma unroll 1
    for (int member = 0; member < count; ++member) {
      const auto* from =
          reinterpret_cast<const Packet*>(__shfl_sync(~0u, uint64_t(row), member)) + lane;
#pragma unroll
      for (int turn = 0; turn < kTurns; ++turn) {
        // Past the end of K, both the inputs and the weights are zeros.
        sm80::CopyChunkOrZerosAsync(cute::cast_smem_ptr_to_uint(Chunk(member, turn)),
                                    from + 32 * turn, col + 8 * 32 * turn < p_.product.k);
      }
    }
    sm80::CommitCopies();
    sm80::AwaitCopies<0>();
    const bool splits = p_.product.a.dtype == DType::kFloat16;
#pragma unroll 1
    for (int member = 0; member < count && (kArePairsApart || splits); ++member) {
      Packet chunks[kTurns];
#pragma unroll
      for (int turn = 0; turn < kTurns; ++turn) chunks[turn] = InPairs(*Chunk(member, turn));
#pragma unroll
      for (int turn = 0; splits && turn < kTurns; ++turn) {
        Packet rests;
#pragma unroll
        for (int i = 0; i < 4; ++i) Split(chunks[turn].values[i], rests.values[i]);
        *Chunk(member + Block::kColumns / 2, turn) = rests;
      }
#pragma unroll
      for (int turn = 0; turn < kTurns; ++turn) *Chunk(member, turn) = chunks[turn];
    }
  }

 private:
  static constexpr int kTurns = Block::kDepth * kChunks / 32;  // For the warp to move a column.
  static constexpr bool kArePairsApart = ValuesPerByte(kFormat) == 2;

  __device__ Packet* Chunk(int column, int turn) const {
    const uint32_t chunk = 32 * turn + sm90::LaneIndex();
    return reinterpret_cast<Packet*>(block_.shared + Block::Inputs(ring_.stage(), chunk / kChunks) +
                                     Offset(column, chunk % kChunks));
  }

  // A sum does not care about the order of K, so the inputs take that of WidenE2M1Apart.
  static __device__ Packet InPairs(const Packet chunk) {
    if (!kArePairsApart) return chunk;
    const uint32_t* words = chunk.values;
    return {{__byte_perm(words[0], words[2], 0x5410), __byte_perm(words[0], words[2], 0x7632),
             __byte_perm(words[1], words[3], 0x5410), __byte_perm(words[1], words[3], 0x7632)}};
  }

  // Two float16s become their leading bits and the rest, as bfloat16s.
  static __device__ void Split(uint32_t& pair, uint32_t& rest) {
    const float2 values = __half22float2(BitCast<__half2>(pair));
    const float2 leading{float(__float2bfloat16_rz(values.x)),
                         float(__float2bfloat16_rz(values.y))};
    pair = PackPair<__nv_bfloat16>(leading.x, leading.y);
    rest = PackPair<__nv_bfloat16>(isfinite(values.x) ? values.x - leading.x : 0,
                                   isfinite(values.y) ? values.y - leading.y : 0);
  }

  // Two lanes copy the chunks around a row's scales. Past the row's end they are zeros, not NaN.
  // L2 fetches their neighbours too, or each stage would cost DRAM many small reads.
  __device__ __forceinline__ void CopyScales(const StreamTile& tile, int step) const {
    constexpr int kBytes = Block::kDepth * kStepScales;
    const int lane = sm90::LaneIndex(), left = own_.row_scales - step * kStepScales;
    const char* from = own_.ScalesOf(p_, tile.run.expert, tile.row + lane / 2) + step * kStepScales;
    uint32_t to =
        cute::cast_smem_ptr_to_uint(block_.template ScalesOf<Scales>(ring_.stage())[lane / 2]);
#pragma unroll 1
    for (int rows = min(p_.rows - tile.row, Block::kRows); rows > 0; rows -= 16) {
      const int before = reinterpret_cast<uintptr_t>(from) % 16;
#pragma unroll
      for (int first = 0; first < kSlotBytes; first += 32) {
        const int at = first + lane % 2 * 16;
        if (at >= before + kBytes) break;
        sm80::CopyPartAsync<16, 256>(to + at, from - before + at,
                                     min(max(left + before - at, 0), 16));
      }
      from += p_.product.epilogue.order[16] * own_.scale.strides[1], to += 16 * kSlotBytes;
    }
  }

  const Block& block_;
  const StreamParams& p_;
  const MxScaling& own_;
  InputRing& ring_;
};

}  // namespace warpkiln::moe
