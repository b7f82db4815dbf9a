// One step's part of an operand in LDS, and the two ways in which it gets there.
#pragma once

#include "kernels/common/math.h"
#include "kernels/device/amd/tile.cuh"
#include "kernels/device/gfx1250/tensor_mover.cuh"
#include "kernels/device/gfx9/mfma.cuh"
#include "kernels/matmul/amd/shape.h"

namespace warpkiln::amd {

template <Format kFormatValue, int kRowsValue, int kCols>
struct Panel {
  static constexpr Format kFormat = kFormatValue;
  static constexpr int kRows = kRowsValue, kRowBytes = kCols * BitsOf(kFormat) / 8;
  static constexpr int kPadBytes = 16;  // It moves each row on by four banks.
  static constexpr int kPitch = kRowBytes + kPadBytes;

  __device__ const char* At(int row, int col) const {
    return bytes + row * kPitch + col * BitsOf(kFormat) / 8;
  }

  alignas(16) char bytes[kRows * kPitch];
};

// What a matrix has of a panel; the rest becomes zeros. Rows start at multiples of 16 bytes.
struct Window {
  const char* data;
  int64_t row_stride;  // In bytes.
  int rows, row_bytes;
};

// Each wave has the tensor data mover copy its share of the rows.
template <class Panel>
struct TensorMover {
  static constexpr int kWaveRows = Panel::kRows / (kTileThreads / 32);
  static_assert(kWaveRows * (kTileThreads / 32) == Panel::kRows);
  using Box = gfx1250::TensorBox<1, kWaveRows, Panel::kRowBytes, Panel::kPadBytes>;

  __device__ void Start(const Window& from, Panel& to) {
    const int first = __builtin_amdgcn_readfirstlane(threadIdx.x / 32) * kWaveRows;
    Box::Load(to.bytes + first * Panel::kPitch,
              {from.data + first * from.row_stride, from.row_stride,
               uint32_t(max(from.rows - first, 0)), uint32_t(from.row_bytes)});
  }

  __device__ void Finish(Panel&) {}
};

// The data waits in registers from Start to Finish, while the wave multiplies another stage.
template <class Panel, bool kToFnuz>
class RegisterMover {
  static constexpr int kChunksPerRow = Panel::kRowBytes / 16;
  static constexpr int kPanelChunks = Panel::kRows * kChunksPerRow;
  static constexpr int kChunks = CeilDiv(kPanelChunks, kTileThreads);
  static_assert(kChunks == 1 || kPanelChunks % kTileThreads == 0);
  using Chunk = Registers<uint32_t, 4>;

 public:
  __device__ void Start(const Window& from, Panel&) {
    bytes_left_ = from.row_bytes - Offset();
#pragma unroll
    for (int i = 0; i < kChunks; ++i) {
      chunks_[i] = Chunk{};
      // A row's last chunk may reach past its end, but being aligned stays in the same page.
      if (Row(i) < from.rows && bytes_left_ > 0) {
        chunks_[i] =
            *reinterpret_cast<const Chunk*>(from.data + Row(i) * from.row_stride + Offset());
      }
    }
  }

  __device__ void Finish(Panel& to) {
    if (kPanelChunks < kTileThreads && threadIdx.x >= kPanelChunks) return;
    Chunk inside;
#pragma unroll
    for (int word = 0; word < 4; ++word) {
      inside[word] = (uint64_t{1} << 8 * min(max(bytes_left_ - 4 * word, 0), 4)) - 1;
    }
#pragma unroll
    for (int i = 0; i < kChunks; ++i) {
      Chunk chunk = chunks_[i] & inside;
#pragma unroll
      for (int word = 0; kToFnuz && word < 4; ++word)
        chunk[word] = gfx942::HalveToFnuz(chunk[word]);
      *reinterpret_cast<Chunk*>(to.bytes + Row(i) * Panel::kPitch + Offset()) = chunk;
    }
  }

 private:
  static __device__ int Row(int i) { return (i * kTileThreads + threadIdx.x) / kChunksPerRow; }
  static __device__ int Offset() { return threadIdx.x % kChunksPerRow * 16; }

  Chunk chunks_[kChunks];
  int bytes_left_;
};

}  // namespace warpkiln::amd
