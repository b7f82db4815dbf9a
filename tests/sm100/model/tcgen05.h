// The tcgen05 instructions, as the current thread issues them.
#pragma once

#include <cstdint>

namespace model::tcgen05 {

void Alloc(int ctas, uint32_t slot, uint32_t columns);
void Relinquish(int ctas);
void Dealloc(int ctas, uint32_t address, uint32_t columns);

void FenceBeforeSync();
void FenceAfterSync();

void Load(uint32_t address, uint32_t (&cells)[16]);
void Store(uint32_t address, const uint32_t (&cells)[16]);
void AwaitStores();

enum class Kind { kF16, kF8F6F4, kMxF8F6F4, kMxF4, kNvfp4 };

struct Mma {
  Kind kind;
  uint32_t d;
  uint64_t a, b;
  uint32_t instruction, accumulate;
  uint32_t a_scales = 0, b_scales = 0;
  bool a_is_in_tmem = false;
  int ctas = 1;
};

void Multiply(const Mma& mma);
void CopyScales(uint32_t address, uint64_t source);
void Commit(uint32_t barrier);
void CommitPair(uint32_t barrier, uint16_t ranks);

}  // namespace model::tcgen05
