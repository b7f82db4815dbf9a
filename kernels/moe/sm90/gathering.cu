// The up product of FP8 experts. It is the widest tile of fp8_gemm, with both ends changed: a warp
// gathers the tokens' rows, which TMA cannot, and the activation's result leaves as FP8. A quad of
// lanes holds the 128 values that share a scale, so quantising them takes two shuffles.
#include "kernels/common/log.h"
#include "kernels/device/sm80/shared.cuh"
#include "kernels/fp8_gemm/sm90/tile_mainloop.cuh"
#include "kernels/moe/sm90/variants.h"
#include "kernels/quantize/fp8_block.cuh"

namespace warpkiln::moe {

using matmul::OutputTile;

template <bool kGated>
class GatheringLoop : public matmul::fp8::TileMainloop<kGatheringTileRows, kGatheringTileCols,
                                                       kGated, false, true> {
  using Base =
      matmul::fp8::TileMainloop<kGatheringTileRows, kGatheringTileCols, kGated, false, true>;

 public:
  using Base::Base;

  struct Params : Base::Params {
    const int* sources;
    const char* codes;
    uint32_t pitch;  // Of the codes, in whole stages.
    Matrix out_scale;
  };

  // Four lanes take a row, and keep where its token lies. Rows past the tile's end repeat its last
  // one or keep what they had, and their sums are not stored.
  static __device__ void Gather(const Params& own, matmul::Ring& ring, char* stages,
                                OutputTile tile) {
    constexpr int kRowBytes = matmul::kRowBytes, kStageBytes = Base::Shape().stage_bytes(false);
    constexpr int kOwnRows = kGatheringTileRows / 8;
    const int lane = sm90::LaneIndex(), rows = sm90::Uniform(tile.end_row - tile.row);
    uint32_t tokens[kOwnRows];
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i)
      tokens[i] = own.sources[tile.row + min(8 * i + lane / 4, rows - 1)];
    const uint32_t first = cute::cast_smem_ptr_to_uint(stages) +
                           sm90::Swizzle<kRowBytes>(lane / 4 * kRowBytes + lane % 4 * 16);
    const char* from = own.codes + lane % 4 * 16;
#pragma unroll 1
    for (uint32_t k = 0; k < own.pitch; k += kRowBytes, from += kRowBytes, ring.Advance()) {
      const uint32_t to = first + ring.stage() * kStageBytes;
      ring.AwaitEmpty();
#pragma unroll
      for (int i = 0; i < kOwnRows; ++i) {
        if (i % 4 == 0 && 8 * i >= rows) break;
        const char* row = from + uint64_t{tokens[i]} * own.pitch;
        for (int half : {0, 64}) sm80::CopyChunkAsync((to ^ half) + 8 * i * kRowBytes, row + half);
      }
      sm90::ArriveAfterCopies(ring.full(), false);
    }
  }

  class Store {
   public:
    __device__ Store(const Params& own, const matmul::StoreParams& params, char* shared, int warp)
        : own_(own), p_(params), buffer_(shared + warp * Base::Shape().warp_buffer_bytes()) {}

    __device__ void PrefetchBias(OutputTile) const {}
    __device__ void SendMore() const {}
    __device__ void Drain() const {}

    // `tile` has this warp's first row.
    __device__ __forceinline__ void Take(const float (&sum)[kGatheringTileCols / 2],
                                         OutputTile tile) const {
      if (tile.row >= tile.end_row) return;
#pragma unroll
      for (int block = 0; block < (kGated ? 1 : 2); ++block) {
        const int col = kGated ? tile.col / 2 : tile.col + block * kFp8BlockSize;
        if (col >= p_.cols) break;
        Vector<uint32_t, kPairs> rounded[2];
        if constexpr (kGated) {
          p_.epilogue.activation == Activation::kSilu
              ? Round(sum, matmul::epilogues::SiluGate(), rounded)
              : Round(sum, matmul::epilogues::GeluTanhGate(), rounded);
        } else {
          // Columns past the end have sums of whatever the stage held.
          const auto inside = [&](int i) { return col + 8 * i < p_.cols; };
#pragma unroll
          for (int i = 0; i < 2 * kPairs; ++i) {
            const float* sums = sum + block * 4 * kPairs + 2 * i;
            const matmul::epilogues::SquaredRelu function;
            rounded[i % 2].values[i / 2] =
                inside(i / 2) ? PackPair<__nv_bfloat16>(function(sums[0]), function(sums[1])) : 0;
          }
        }
        Send(rounded, tile, col);
      }
    }

   private:
    static constexpr int kPairs = kFp8BlockSize / 8;  // That a thread has of a block of one row.

    template <class Function>
    static __device__ __forceinline__ void Round(const float* sum, Function function,
                                                 Vector<uint32_t, kPairs> (&rounded)[2]) {
#pragma unroll
      for (int i = 0; i < 2 * kPairs; ++i) {
        const float* gates = sum + i / 2 * 8 + i % 2 * 2;
        rounded[i % 2].values[i / 2] =
            PackPair<__nv_bfloat16>(function(gates[0], gates[4]), function(gates[1], gates[5]));
      }
    }

    // The codes cross the warp's buffer, so that they leave in whole rows.
    __device__ __forceinline__ void Send(const Vector<uint32_t, kPairs> (&rounded)[2],
                                         OutputTile tile, int col) const {
      const int lane = matmul::LateLaneIndex();
      const Matrix &out = p_.epilogue.out.first, &scales = own_.out_scale;
      __syncwarp();
#pragma unroll
      for (int below = 0; below < 2; ++below) {
        const int row = lane / 4 + 8 * below;
        const auto values = BitCast<Vector<__nv_bfloat16, 2 * kPairs>>(rounded[below]);
        const Fp8Scale scale(MaxOverLanes<4>(AbsMax(values)));
        const auto codes = scale.Quantize(values);
        const int start = sm90::Swizzle<kFp8BlockSize>(row * kFp8BlockSize + lane % 4 * 2);
#pragma unroll
        for (int i = 0; i < kPairs; ++i) {
          *reinterpret_cast<uint16_t*>(buffer_ + (start ^ i / 2 * 16) + i % 2 * 8) =
              codes.values[i];
        }
        if (lane % 4 == 0 && tile.row + row < tile.end_row) {
          static_cast<float*>(
              scales.data)[(tile.row + row) * scales.row_stride + col / kFp8BlockSize] =
              scale.value();
        }
      }
      __syncwarp();
      col += lane % 8 * 16;
#pragma unroll
      for (int i = 0; i < sm90::kWarpRows; i += 4) {
        const int row = tile.row + i + lane / 8;
        if (row >= tile.end_row || col >= p_.cols) break;
        *reinterpret_cast<uint4*>(static_cast<char*>(out.data) + row * out.row_stride + col) =
            *reinterpret_cast<const uint4*>(
                buffer_ + sm90::Swizzle<kFp8BlockSize>(i * kFp8BlockSize + 16 * lane));
      }
    }

    const Params& own_;
    const matmul::StoreParams& p_;
    char* buffer_;
  };
};

template <bool kGated>
static void LaunchUp(const matmul::Operands& op, const Activations& from, const Activations& to,
                     int blocks, Stream stream) {
  using Loop = GatheringLoop<kGated>;
  const matmul::Schedule schedule{.blocks = blocks, .stages = 4};
  const typename Loop::Params own{{op, schedule},
                                  from.sources,
                                  static_cast<const char*>(from.values.data),
                                  uint32_t(from.values.strides[0]),
                                  Rows(*to.scale).matrix()};
  matmul::LaunchTileWith<Loop>(own, op, schedule, stream);
}

void LaunchGatheringUp(const Layer& layer, const RowTiles& tiles, const Activations& from,
                       const Activations& to, Stream stream) {
  const Problem& problem = layer.problem;
  matmul::Operands op{{.m = tiles.rows,
                       .n = problem.up_rows(),
                       .k = problem.hidden,
                       .experts = problem.experts,
                       .max_group_rows = tiles.rows,
                       .a_format = matmul::kFp8,
                       .b_format = matmul::kFp8,
                       .activation = problem.activation}};
  op.row_tiles = tiles;
  op.a = MatrixStack::Of(from.values), op.a_scale = Rows(*from.scale).matrix();
  op.b = MatrixStack::Of(layer.args.w_up), op.b_scale = MatrixStack::Of(*layer.args.w_up_scale);
  op.epilogue = {.out = MatrixStack::Of(to.values),
                 .activation = op.activation,
                 .order = matmul::RowOrder::Of(op.activation, op.n)};
  const int blocks =
      std::min<int64_t>(int64_t{op.max_row_tiles(tiles.height)} * CeilDiv(op.n, kGatheringTileCols),
                        layer.device.sm_count);
  NoteKernel("moe", "sm90_gathering");
  (matmul::IsGated(op.activation) ? LaunchUp<true> : LaunchUp<false>)(op, from, to, blocks, stream);
}

}  // namespace warpkiln::moe
