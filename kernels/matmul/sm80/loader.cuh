// Copies an operand's part of a step into a stage. Past the end of K it writes zeros. Rows with no
// outputs it leaves as they are, since an MMA never mixes them with others.
#pragma once

#include "kernels/common/matrix.h"
#include "kernels/copy/unaligned.cuh"
#include "kernels/device/sm80/shared.cuh"

namespace warpkiln::sm80 {

// An operand, with strides in bytes.
struct Source {
  Source(const MatrixStack& stack, int64_t rows, int64_t cols)
      : data(static_cast<const char*>(stack.first.data)),
        layer_stride(stack.layer_stride * SizeOf(stack.first.dtype)),
        row_stride(stack.first.row_stride * SizeOf(stack.first.dtype)),
        col_stride(stack.first.col_stride * SizeOf(stack.first.dtype)),
        end(data + (stack.layers - 1) * layer_stride + (rows - 1) * row_stride +
            (cols - 1) * col_stride + SizeOf(stack.first.dtype)),
        has_word_columns(row_stride == 1 &&
                         (reinterpret_cast<uintptr_t>(data) | col_stride | layer_stride) % 4 == 0),
        half_aligned(stack.first.RowsAlignedTo(kChunkBytes / 2) &&
                     layer_stride % (kChunkBytes / 2) == 0 && row_stride == uint32_t(row_stride)),
        aligned(stack.first.RowsAlignedTo(kChunkBytes) && layer_stride % kChunkBytes == 0 &&
                row_stride == uint32_t(row_stride)) {}

  const char* data;
  int64_t layer_stride, row_stride, col_stride;
  const char* end;
  bool has_word_columns;  // Bytes, in contiguous columns that start at multiples of four.
  bool half_aligned, aligned;
};

// Reads a chunk that is strided, misaligned or cut short. Elements from `count` on are zeros.
template <class Element>
__device__ __forceinline__ void GatherChunk(const char* from, int64_t stride, int count,
                                            uint32_t (&words)[4]) {
  constexpr int kPerWord = 4 / sizeof(Element);
  words[0] = words[1] = words[2] = words[3] = 0;
#pragma unroll
  for (int i = 0; i < 4 * kPerWord; ++i, from += stride) {
    const uint32_t element = i < count ? __ldca(reinterpret_cast<const Element*>(from)) : 0;
    words[i / kPerWord] += element << i % kPerWord * (32 / kPerWord);
    asm volatile("" : "+l"(from));  // One address at a time: a main loop has no registers left.
  }
}

// kThreads threads fill kRows rows of kRowBytes, whose elements are bytes or pairs of bytes.
template <class Element, int kRows, int kRowBytes, int kThreads>
class Loader {
 public:
  static constexpr int kCols = kRowBytes / sizeof(Element);

  // The first tile starts at (layer, row, col).
  __device__ Loader(const Source& source, int layer, int row, int col, int thread)
      : source_(source),
        row_(thread / kChunks),
        col_(thread % kChunks * kPerChunk),
        offset_(Swizzle::Offset(row_, thread % kChunks)),
        first_(source.data + layer * source.layer_stride + (row + row_) * source.row_stride +
               (col + col_) * source.col_stride) {
    // Otherwise they are made again at every step. The largest tiles on sm_80 have room for one.
#if __CUDA_ARCH__ >= 890
    asm volatile("" : "+l"(first_), "+r"(offset_));
#else
    asm volatile("" : "+l"(first_));
#endif
  }

  // Starts to copy the tile that lies `skip` bytes after the first. The source is aligned, or for a
  // lone warp half aligned, and the tile has rows x cols elements, in whole chunks. The rest of it
  // is not written.
  __device__ __forceinline__ void Start(uint32_t tile, int64_t skip, int rows, int cols) const {
    const char* from = first_ + skip;
    const int rows_left = cols == kCols || col_ < cols ? rows - row_ : 0;
    if (kThreads == 32 && !source_.aligned) {
#pragma unroll
      for (int row = 0; row < kRows; row += kPassRows) {
        CopyHalvesAsync(Swizzle::Move(tile + offset_, row, 0),
                        from + uint64_t(row) * uint32_t(source_.row_stride), row < rows_left);
      }
      return;
    }
#pragma unroll
    for (int row = 0; row < kRows; row += kPassRows) {
      CopyChunkAsync(Swizzle::Move(tile + offset_, row, 0),
                     from + uint64_t(row) * uint32_t(source_.row_stride), row < rows_left);
    }
  }

  // Copies any tile of any source. Its first `filled` rows are padded with zeros.
  __device__ __forceinline__ void StartRagged(uint32_t tile, int64_t skip, int rows, int cols,
                                              int filled) const {
    const char* from = first_ + skip;
    if constexpr (kThreads == 32) {
      if (source_.has_word_columns && sizeof(Element) == 1 && cols == kCols && rows % 4 == 0 &&
          rows == filled && __shfl_sync(~0u, reinterpret_cast<uintptr_t>(from) % 4, 0) == 0) {
        return TransposeBytes(tile, from - row_ - col_ * source_.col_stride, rows);
      }
      const char* last = from + max(rows - 1 - row_, 0) * source_.row_stride;
      if (!source_.aligned && source_.col_stride == sizeof(Element) && col_ + kPerChunk <= cols &&
          rows == filled && UnalignedBytes::CanLoad(last, source_.end)) {
        return Realign(tile, from, rows);
      }
    }
#pragma unroll 1
    for (int row = row_; row < filled; row += kPassRows, from += kPassRows * source_.row_stride) {
      const uint32_t to = tile + Swizzle::Offset(row, col_ / kPerChunk);
      const int count = row < rows ? cols - col_ : 0;
      if (count <= 0) {
        StoreChunk(to, {0, 0, 0, 0});
      } else if (source_.aligned && count >= kPerChunk) {
        CopyChunkAsync(to, from);
      } else {
        uint32_t words[4];
        GatherChunk<Element>(from, source_.col_stride, count, words);
        StoreChunk(to, words);
      }
    }
  }

 private:
  using Swizzle = Swizzled<kRowBytes>;
  static constexpr int kChunks = kRowBytes / kChunkBytes, kPerChunk = kChunkBytes / sizeof(Element);
  static constexpr int kPassRows = kThreads / kChunks;
  static_assert(kThreads % kChunks == 0 && kRows % kPassRows == 0);

  // This thread's chunks are whole. A lone warp has registers to keep several in flight.
  __device__ __forceinline__ void Realign(uint32_t tile, const char* from, int rows) const {
    constexpr int kAtOnce = 4;
#pragma unroll 1
    for (int first = row_; first < rows; first += kAtOnce * kPassRows) {
      UnalignedBytes chunks[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        chunks[i].Load(from + (min(first + i * kPassRows, rows - 1) - row_) * source_.row_stride);
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const int row = first + i * kPassRows;
        if (row >= rows) break;
        StoreChunk(tile + Swizzle::Offset(row, col_ / kPerChunk),
                   {chunks[i][0], chunks[i][1], chunks[i][2], chunks[i][3]});
      }
    }
  }

  // The whole warp. A lane takes the same chunk of four rows, as a word of each of 16 columns.
  __device__ __forceinline__ void TransposeBytes(uint32_t tile, const char* corner,
                                                 int rows) const {
    constexpr int kApart = 128 / kRows, kTurns = (kChunks + kApart - 1) / kApart;
    const int row = threadIdx.x % (kRows / 4) * 4, first = threadIdx.x % 32 / (kRows / 4);
    if (row >= rows || first >= kChunks) return;
    uint32_t columns[kTurns][kChunkBytes];  // All in flight at once.
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      const char* from = corner + row + (first + turn * kApart) * kChunkBytes * source_.col_stride;
#pragma unroll
      for (uint32_t& column : columns[turn]) {
        asm volatile("ld.global.L2::256B.b32 %0, [%1];" : "=r"(column) : "l"(from) : "memory");
        from += source_.col_stride;
      }
    }
#pragma unroll
    for (int at = 0; at < 4 * kTurns; ++at) {
      const int turn = at / 4, r = at % 4;
      const auto pair = [&](int i) {
        return __byte_perm(columns[turn][i], columns[turn][i + 1], 0x40 + 0x11 * r);
      };
      const auto word = [&](int i) { return __byte_perm(pair(i), pair(i + 2), 0x5410); };
      StoreChunk(tile + Swizzle::Offset(row + r, first + turn * kApart),
                 {word(0), word(4), word(8), word(12)});
    }
  }

  const Source& source_;
  int row_, col_;  // Of this thread's first chunk.
  uint32_t offset_;
  const char* first_;
};

}  // namespace warpkiln::sm80
