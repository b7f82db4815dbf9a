// Writes a warp's 16 rows of each tile. Each warp has its own buffer, so none waits for another.
//
// A 16-bit result leaves by TMA while the next tile is multiplied. Until then it waits in the
// buffer or, where that would cost a stage and the main loop leaves room, in registers.
#pragma once

#include "kernels/device/sm90/tma.cuh"
#include "kernels/device/sm90/wgmma.cuh"
#include "kernels/matmul/epilogues/finish.cuh"
#include "kernels/matmul/sm90/tile_shape.h"
#include "kernels/runtime/tensor_map.h"

namespace warpkiln::matmul {

struct alignas(16) OutputTile {
  int layer;  // An expert, or a product of a batch.
  int row, end_row;
  int col;  // Its first row of b.
};

struct StoreParams {
  StoreParams(const Operands& op, TileShape shape)
      : epilogue(op.epilogue), n(op.n), cols(shape.gated ? n / 2 : n), is_batch(op.batch > 1) {
    const MatrixStack &out = epilogue.out, &acc = epilogue.acc;
    const bool has_pairs = acc.first.dtype == out.first.dtype && acc.first.RowsAlignedTo(4) &&
                           acc.layer_stride % 2 == 0;
    by_tma = SizeOf(out.first.dtype) == 2 && TmaCanAddress(out) && TmaCanStore(out.first, cols) &&
             (!acc.first.data || has_pairs);
    is_plain = !epilogue.bias.data && !acc.first.data &&
               (shape.gated ? epilogue.activation == Activation::kSilu &&
                                  out.first.dtype == DType::kBFloat16
                            : epilogue.activation == Activation::kNone);
  }

  Epilogue epilogue;
  int n, cols;  // Of b's rows, and of the result's columns.
  bool is_batch, by_tma;
  bool is_plain;  // It is the kernel's usual case: no addend, and for a gate SiLU and bfloat16.
};

template <TileShape kShape>
class TileStore {
 public:
  using Sum = float[kShape.cols / 2];

  __device__ TileStore(const StoreParams& params, const CUtensorMap& map, char* shared, int warp)
      : p_(params), map_(map), buffer_(shared + warp * kShape.warp_buffer_bytes()) {}

  // As a tile starts, so that its end does not wait for L2.
  __device__ void PrefetchBias(OutputTile tile) const {
    const Matrix& bias = p_.epilogue.bias;
    if (!bias.data) return;
    const int row = p_.epilogue.order[min(tile.col + LateLaneIndex() * 8, p_.n - 1)];
    asm volatile("prefetch.global.L1 [%0];" ::"l"(
        static_cast<char*>(bias.data) + bias.Offset(tile.layer, row) * SizeOf(bias.dtype)));
  }

  // `tile` has this warp's first row.
  __device__ __forceinline__ void Take(const Sum& sum, OutputTile tile) {
    SendAll();
    if (!kHolds) AwaitBuffer();
    const Place place{tile.row, tile.col / kInputs, tile.end_row - tile.row};
    const int layer = kHolds && p_.is_batch ? tile.layer : 0;
    if (__builtin_expect(!p_.by_tma, false) && place.rows > 0)
      WriteElements(sum, tile, layer, place);
    // Always, or the last result would stay alive through the main loop.
    const Epilogue& epilogue = p_.epilogue;
    if (__builtin_expect(p_.by_tma && !p_.is_plain, false)) {
      RoundDressed(sum, tile, layer, place);
    } else if constexpr (kShape.gated) {
      RoundGated(sum);
    } else {
      epilogue.out.first.dtype == DType::kBFloat16 ? Round<__nv_bfloat16, kCols / 2>(sum, pairs_)
                                                   : Round<__half, kCols / 2>(sum, pairs_);
    }
    if (!p_.by_tma || place.rows <= 0) return;
    if constexpr (!kHolds) {
#pragma unroll
      for (int box = 0; box < kBoxes; ++box) Stage(box, buffer_ + box * kBoxBytes);
      sm90::FenceForAsyncReads();
      __syncwarp();
      // A whole box would run on into the next group.
      if (place.rows < sm90::kWarpRows) return SendRows(layer, place);
    }
    layer_ = layer, row_ = place.row, col_ = place.col, sent_ = 0;
    if constexpr (!kHolds) SendBoxes<kPaces ? 1 : kBoxes>(buffer_);
  }

  // For each stage of the next tile.
  __device__ __forceinline__ void SendMore() {
    if (!kPaces || sent_ == kBoxes) return;
    if constexpr (!kHolds) return SendBoxes<1>(buffer_ + sent_ * kBoxBytes);
    cute::tma_store_wait<1>();
    __syncwarp();
#pragma unroll
    for (int box = 0; box < kBoxes; ++box) Stage(box, buffer_ + half_, box == sent_);
    sm90::FenceForAsyncReads();
    __syncwarp();
    SendBoxes<1>(buffer_ + half_);
    half_ ^= kBoxBytes;
  }

  __device__ __forceinline__ void Drain() {
    SendAll();
    AwaitBuffer();
  }

 private:
  static constexpr int kCols = kShape.out_cols(), kBoxes = kShape.boxes();
  static constexpr int kBox = kShape.box_cols(), kBoxBytes = sm90::kWarpRows * kBox * 2;
  // Those that hold a result have batches, and no groups into which a box could run on.
  static constexpr bool kHolds = kShape.holds_result;
  // Loads queue behind stores, and the widest tiles have too few stages to ride that out.
  static constexpr bool kPaces = kHolds || kCols > 192;
  static constexpr int kInputs = kShape.cols / kCols;  // Sums for each value of the result.

  static constexpr int FirstColumnOf(int box) { return std::min(box * kBox, kCols - kBox); }

  // Of the tile's row of b at `col`.
  __device__ int64_t BiasOffset(OutputTile tile, int col) const {
    col = min(tile.col + col, p_.n - 1);
    return p_.epilogue.bias.Offset(tile.layer, kShape.gated ? p_.epilogue.order[col] : col);
  }

  template <class T, int N>
  static __device__ __forceinline__ void Round(const float* values, uint32_t* pairs) {
#pragma unroll
    for (int i = 0; i < N / 2; ++i) pairs[i] = PackPair<T>(values[2 * i], values[2 * i + 1]);
  }

  // With no branch, so that the special function units never pause: the tensor cores wait for this.
  __device__ __forceinline__ void RoundGated(const Sum& sum) {
#pragma unroll
    for (int i = 0; i < kCols / 4; ++i) {
      const float* gates = sum + i / 2 * 8 + i % 2 * 2;
      const epilogues::SiluGate gate;
      pairs_[i] = PackPair<__nv_bfloat16>(gate(gates[0], gates[4]), gate(gates[1], gates[5]));
    }
  }

  // Into the registers that the result will take, so that all loads are in flight at once.
  __device__ __forceinline__ void LoadAcc(int layer, Place place) {
    constexpr uint32_t kNothings = 0x80008000;
    const Matrix acc = p_.epilogue.acc[layer];
    const int lane = LateLaneIndex();
#pragma unroll
    for (int below = 0; below < 2; ++below) {
      const int row = lane / 4 + 8 * below;
      const int cols = acc.data && row < place.rows ? p_.cols - place.col : 0;
      const uint32_t* from = static_cast<const uint32_t*>(acc.data) +
                             ((place.row + row) * acc.row_stride + place.col) / 2 + lane % 4;
#pragma unroll
      for (int i = below; i < kCols / 4; i += 2)
        pairs_[i] = i / 2 * 8 < cols ? from[i / 2 * 4] : kNothings;
    }
  }

  // It takes a few columns at a time. To change all sums under a condition would copy them all.
  __device__ __forceinline__ void RoundDressed(const Sum& sum, OutputTile tile, int layer,
                                               Place place) {
    const Epilogue& epilogue = p_.epilogue;
    const int lane = LateLaneIndex();
    LoadAcc(layer, place);
    float bias[CeilDiv(kShape.cols, 32)] = {};  // Of every 32nd column.
    if (epilogue.bias.data) {
      WithFloatType(epilogue.bias.dtype, [&]<class T>(T) {
#pragma unroll
        for (int i = 0; i < CeilDiv(kShape.cols, 32); ++i) {
          bias[i] =
              float(static_cast<const T*>(epilogue.bias.data)[BiasOffset(tile, 32 * i + lane)]);
        }
      });
    }
    constexpr int kChunk = kShape.gated ? 16 : 8;
#pragma unroll
    for (int first = 0; first < kCols / 2; first += kChunk) {
      float sums[kInputs * kChunk], values[kChunk] = {};
#pragma unroll
      for (int i = 0; i < kInputs * kChunk; ++i) sums[i] = sum[kInputs * first + i];
      if (epilogue.bias.data) {
#pragma unroll
        for (int i = 0, at = kInputs * first; i < kInputs * kChunk; ++i, ++at) {
          if (i % 4 >= 2) continue;
          const float own = __shfl_sync(~0u, bias[at / 16], at / 4 % 4 * 8 + lane % 4 * 2 + i % 2);
          sums[i] += own, sums[i + 2] += own;
        }
      }
      if constexpr (kShape.gated) {
        Gate<4>(epilogue, sums, values);
      } else {
#pragma unroll
        for (int i = 0; i < kChunk; ++i) values[i] = sums[i];
        Activate(epilogue.activation, values);
      }
      const auto finish = [&]<class T>(T) {
        uint32_t* pairs = pairs_ + first / 2;
#pragma unroll
        for (int i = 0; i < kChunk; ++i) {
          values[i] += float(BitCast<Vector<T, 2>>(pairs[i / 2]).values[i % 2]);
        }
        Round<T, kChunk>(values, pairs);
      };
      epilogue.out.first.dtype == DType::kBFloat16 ? finish(__nv_bfloat16{}) : finish(__half{});
    }
  }

  // Registers cannot be indexed, so each box has its own instructions.
  __device__ __forceinline__ void Stage(int box, char* to, bool wanted = true) const {
    const int lane = LateLaneIndex();
    const uint32_t row = cute::cast_smem_ptr_to_uint(to) +
                         sm90::Swizzle<2 * kBox>(lane % 16 * 2 * kBox + lane / 16 * 16);
#pragma unroll
    for (int col = 0; col < kBox; col += 16) {
      const uint32_t* pairs = pairs_ + (FirstColumnOf(box) + col) / 4;
      asm volatile(
          "{ .reg .pred p; setp.ne.u32 p, %5, 0;"
          " @p stmatrix.sync.aligned.x4.m8n8.shared.b16 [%0], {%1, %2, %3, %4}; }" ::"r"(row ^
                                                                                         2 * col),
          "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3]), "r"(uint32_t{wanted})
          : "memory");
    }
  }

  // The next kCount boxes, which lie from `from` on.
  template <int kCount>
  __device__ __forceinline__ void SendBoxes(const char* from) {
    if (cute::elect_one_sync()) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        const int col = col_ + min((sent_ + i) * kBox, kCols - kBox);
        sm90::StoreBox(map_, kHolds ? layer_ : 0, row_, col, from + i * kBoxBytes);
      }
      sm90::CommitStores();
    }
    __syncwarp();
    sent_ += kCount;
  }

  __device__ __forceinline__ void SendAll() {
#pragma unroll 1
    while (kPaces && sent_ < kBoxes) SendMore();
  }

  __device__ void AwaitBuffer() const {
    sm90::AwaitStoreReads();
    __syncwarp();
  }

  __device__ void SendRows(int layer, Place place) const {
    const Matrix out = p_.epilogue.out[layer];
    const int col = LateLaneIndex() * 8;
    if (col >= min(kCols, p_.cols - place.col)) return;
    const int box = col / kBox, in_box = col - min(box * kBox, kCols - kBox);
    uint16_t* to = static_cast<uint16_t*>(out.data) + place.row * out.row_stride + place.col + col;
#pragma unroll 2
    for (int row = 0; row < place.rows; ++row, to += out.row_stride) {
      *reinterpret_cast<uint4*>(to) = *reinterpret_cast<const uint4*>(
          buffer_ + box * kBoxBytes + sm90::Swizzle<2 * kBox>((row * kBox + in_box) * 2));
    }
  }

  // For any output and any acc. The values cross the buffer so that a lane has a column.
  // Neighbours swap places: a 64-bit store ties its registers to their banks, and each FP8 sum must
  // end up in the other bank than its product, or the main loop's FFMAs are a sixth slower.
  __device__ __forceinline__ void WriteElements(const Sum& sum, OutputTile tile, int layer,
                                                Place place) const {
    constexpr int kRows = sm90::kWarpRows;
    const Epilogue& epilogue = p_.epilogue;
    const int lane = LateLaneIndex(), cols = min(kCols, p_.cols - place.col);
    const auto cell = [&](int row, int col) {
      return reinterpret_cast<float*>(buffer_) + row * 32 + (col ^ row % 4 * 8);
    };
#pragma unroll 1
    for (int first = 0; first < cols; first += 32) {
      float sums[kInputs * kRows], column[kRows];
#pragma unroll
      for (int input = 0; input < kInputs; ++input) {
#pragma unroll
        for (int i = 0; i < kCols / 2; i += 2) {
          if (i / 16 * 32 != first) continue;
          const float* pair = sum + (i / 4 * kInputs + input) * 4 + i % 4;
          *reinterpret_cast<float2*>(cell(lane / 4 + i % 4 * 4, i % 16 / 4 * 8 + lane % 4 * 2)) = {
              pair[!kHolds], pair[kHolds]};
        }
        const Matrix& bias = epilogue.bias;
        const int col = ((first + lane) / 8 * kInputs + input) * 8 + lane % 8;
        const float own =
            bias.data ? LoadFloat(bias.data, bias.dtype, BiasOffset(tile, col)) : kNothing;
        __syncwarp();
#pragma unroll
        for (int row = 0; row < kRows; ++row) {
          column[row] = sums[input * kRows + row] = *cell(row, lane ^ !kHolds) + own;
        }
        __syncwarp();
      }
      if (first + lane >= cols) continue;
      if constexpr (kShape.gated) Gate<kRows>(epilogue, sums, column);
      Finish<DownColumn>(epilogue, layer, {place.row, place.col + first + lane, place.rows, 1},
                         column);
    }
  }

  const StoreParams& p_;
  const CUtensorMap& map_;
  char* buffer_;
  int layer_ = 0, row_ = 0, col_ = 0;  // Of the result that is leaving.
  int sent_ = kBoxes;
  int half_ = 0;  // Of the buffer, for the next box that was held.
  uint32_t pairs_[kCols / 4];
};

}  // namespace warpkiln::matmul
