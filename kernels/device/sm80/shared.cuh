// Into and out of shared memory, by 32-bit address: cp.async and ldmatrix.
#pragma once

#include <cstdint>

namespace warpkiln::sm80 {

inline constexpr int kChunkBytes = 16;  // What a thread moves at once.

// Starts to copy a chunk, if `wanted`.
__device__ __forceinline__ void CopyChunkAsync(uint32_t to, const char* from, bool wanted = true) {
  asm volatile(
      "{ .reg .pred wanted; setp.ne.u32 wanted, %2, 0;"
      " @wanted cp.async.cg.shared.global.L2::128B [%0], [%1], 16; }" ::"r"(to),
      "l"(from), "r"(uint32_t{wanted})
      : "memory");
}

// The same from an address that is a multiple of only 8.
__device__ __forceinline__ void CopyHalvesAsync(uint32_t to, const char* from, bool wanted) {
  asm volatile(
      "{ .reg .pred wanted; setp.ne.u32 wanted, %2, 0;"
      " @wanted cp.async.ca.shared.global.L2::128B [%0], [%1], 8;"
      " @wanted cp.async.ca.shared.global.L2::128B [%0 + 8], [%1 + 8], 8; }" ::"r"(to),
      "l"(from), "r"(uint32_t{wanted})
      : "memory");
}

// Starts to copy a chunk if it exists, and otherwise to write zeros. L2 is asked to fetch the
// kFetchBytes around it, if that is not 0.
template <int kFetchBytes = 0>
__device__ __forceinline__ void CopyChunkOrZerosAsync(uint32_t to, const void* from, bool exists) {
  const int bytes = exists ? kChunkBytes : 0;
  if constexpr (kFetchBytes == 0) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(bytes)
                 : "memory");
  } else {
    asm volatile("cp.async.cg.shared.global.L2::%3B [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
                 "r"(bytes), "n"(kFetchBytes)
                 : "memory");
  }
}

// Starts to copy the first `bytes` of kSize, and to write zeros in place of the rest.
template <int kSize, int kFetchBytes = 0>
__device__ __forceinline__ void CopyPartAsync(uint32_t to, const void* from, int bytes) {
  if constexpr (kFetchBytes == 0) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %3, %2;" ::"r"(to), "l"(from), "r"(bytes),
                 "n"(kSize)
                 : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global.L2::%4B [%0], [%1], %3, %2;" ::"r"(to), "l"(from),
                 "r"(bytes), "n"(kSize), "n"(kFetchBytes)
                 : "memory");
  }
}

// Makes a group of the copies that this thread has started since the last one. It may be empty.
__device__ __forceinline__ void CommitCopies() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

// Returns once at most kPending of this thread's groups are unfinished.
template <int kPending>
__device__ __forceinline__ void AwaitCopies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

__device__ __forceinline__ void StoreChunk(uint32_t to, const uint32_t (&words)[4]) {
  asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(to), "r"(words[0]), "r"(words[1]),
               "r"(words[2]), "r"(words[3])
               : "memory");
}

__device__ __forceinline__ void LoadWords(uint32_t from, uint32_t (&words)[2]) {
  asm volatile("ld.shared.v2.b32 {%0, %1}, [%2];" : "=r"(words[0]), "=r"(words[1]) : "r"(from));
}

__device__ __forceinline__ void LoadWords(uint32_t from, uint32_t (&words)[4]) {
  asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(from));
}

// Lane 8i + r names the chunk that is row r of matrix i. Lane 4r + w gets word w of that chunk in
// words[i]; or, transposed, 16-bit element r of rows 2w and 2w + 1.
template <bool kTransposed = false>
__device__ __forceinline__ void LoadMatrices(uint32_t chunk, uint32_t (&words)[4]) {
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(chunk));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(chunk));
  }
}

// A tile whose chunks are permuted within each row, so that no load of ours has a bank conflict:
// neither one chunk of eight rows, nor the same chunk of each quarter of two rows.
template <int kRowBytes>
struct Swizzled {
  static_assert(kRowBytes == 64 || kRowBytes == 128 || kRowBytes == 256 || kRowBytes == 512);

  static constexpr uint32_t Offset(uint32_t row, uint32_t chunk) {
    const uint32_t flips = kRowBytes == 64 ? row / 2 % 4 : (row % 8) ^ (chunk / 8 % 2 * 2);
    return row * kRowBytes + (chunk ^ flips) * kChunkBytes;
  }

  // From the address of (r, c) to that of (r + rows, c + chunks), where neither sum has a carry
  // within its low three bits, or `chunks` at all. The tile starts at a multiple of kRowBytes.
  static constexpr uint32_t Move(uint32_t address, uint32_t rows, uint32_t chunks) {
    return (address ^ Offset(rows, chunks) % kRowBytes) + rows * kRowBytes;
  }
};

}  // namespace warpkiln::sm80
